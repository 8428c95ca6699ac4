"""How long one `predict` takes: `python -m benchmarks.latency`."""
