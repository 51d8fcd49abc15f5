"""Mistakes in specs."""
