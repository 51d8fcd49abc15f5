"""A Run's life: admission, the gate, its outcome and pruning."""
