"""The operator: one reconciler for each kind."""
