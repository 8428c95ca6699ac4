"""What `fit` can be given by name or as an object: `losses`, `metrics`, `optimizers` and `schedules`."""
