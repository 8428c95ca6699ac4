"""The race of steps that users write themselves. Each `with_*` module writes them in one library."""
