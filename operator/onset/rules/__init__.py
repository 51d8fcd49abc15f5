"""Pure decisions. Nothing here reads a clock or does I/O."""
