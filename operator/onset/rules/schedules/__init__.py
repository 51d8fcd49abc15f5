"""Which of a Schedule's times get a Run."""
