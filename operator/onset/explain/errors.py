"""The error that ends a command."""


class CommandError(Exception):
    """Printed as an error, with exit code 1. Further arguments are lines of advice."""
