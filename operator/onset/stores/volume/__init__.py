"""The volume store."""
