"""Checking the data that a user passes, and feeding it to a step."""
