"""Inferring types."""
