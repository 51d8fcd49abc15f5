"""What all triggers share: grouping arrivals, naming Runs, parameters and deadlines."""
