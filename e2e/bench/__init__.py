"""`make bench`. Each figure is a median, and stands beside a baseline from the same run on the same cluster."""
