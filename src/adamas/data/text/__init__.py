"""Text files as tables, and splitting text into words."""
