"""Running a model without changing it.

- `predictor` predicts from arrays, and `predictions` builds on it for shards, iterables and raw tables.
- `result_tables` turns outputs into a table of labels and probabilities.
- `evaluate` scores labelled rows, and `classifier_plots` draws such scores.
- `one_step` advances a sequence model by one time step, and `raw_step` prepares raw rows for that.
- `jacobian` differentiates the outputs by the inputs, and `raw_jacobian` by a table's raw columns.
  `traced_jacobian` does so inside a traced function.
- `calling` applies a model inside a traced function, and `profiling` times its kernels.
"""
