"""Text: `reader` reads text files as tables, and `words` defines how text is split into words."""
