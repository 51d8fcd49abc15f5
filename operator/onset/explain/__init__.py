"""What is going on and why, as data. Nothing here prints, so any front end can use it."""
