"""The CPU's kernels for reading and preparing data."""
