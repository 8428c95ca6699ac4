"""Choosing the rows that are held out for validation or testing."""
