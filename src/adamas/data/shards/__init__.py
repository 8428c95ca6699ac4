"""Rows that were transformed once, in memory-mapped files."""
