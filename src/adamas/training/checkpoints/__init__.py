"""Writing a fit's state to a file, and resuming from it."""
