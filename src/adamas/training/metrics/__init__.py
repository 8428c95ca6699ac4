"""Accumulating losses and metrics over the rows of an epoch."""
