"""Declared steps from a raw table to the arrays that a network takes."""
