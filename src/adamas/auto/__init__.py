"""The choices that `adamas train` makes for a table or for images: each column's role, and the pipeline."""
