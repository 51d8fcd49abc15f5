"""curl, as the judge of which bytes a web server publishes."""

import subprocess

from tests.servers.process import program


def curl(url, *options):
    """What curl saves, or None if it fails."""
    command = [program("curl"), "--disable", "--silent", "--fail", "--location", "--max-time", "20", *options, url]
    result = subprocess.run(command, capture_output=True, check=False)
    return None if result.returncode else result.stdout
