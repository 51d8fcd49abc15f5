"""`onset why`: gather the statuses, diagnose without I/O, and print."""
