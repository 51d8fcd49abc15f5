"""What people can ask for: run, rerun, backfill and dismiss. Nothing here prints."""
