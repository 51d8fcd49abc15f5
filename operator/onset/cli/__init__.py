"""The onset command."""
