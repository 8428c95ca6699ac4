"""Running a model without changing it.

`predictor` predicts from arrays. `predictions` builds on it for shards, iterables and raw tables, and
`result_tables` turns its outputs into a table of labels and probabilities. `evaluate` scores labelled rows,
and `classifier_plots` draws those scores. `one_step` advances a sequence model by one time step, and
`raw_step` prepares raw rows for that.
"""
