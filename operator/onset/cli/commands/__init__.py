"""The arguments and help of each command. The work is imported only when a command runs, so that all start quickly."""
