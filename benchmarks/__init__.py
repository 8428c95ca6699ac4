"""Commands that measure Adamas. Run them from the repository's root: `python -m benchmarks.race`."""
