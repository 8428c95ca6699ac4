"""The built-in layers, with a file for each family."""
