"""How a command gives up."""


class Failure(Exception):
    """Printed as an error, with exit code 1. Further arguments are lines of advice."""
