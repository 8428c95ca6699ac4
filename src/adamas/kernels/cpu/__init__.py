"""Kernels for CPUs. One generator serves every vector width, from a `Chip`."""
