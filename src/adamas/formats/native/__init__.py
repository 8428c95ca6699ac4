"""Adamas's own model file."""
