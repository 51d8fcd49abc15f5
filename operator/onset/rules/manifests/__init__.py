"""The objects that Onset creates."""
