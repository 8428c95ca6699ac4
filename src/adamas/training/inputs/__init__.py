"""Checking the data that a user passes, and feeding it to a compiled step.

Start at `opening`, whose functions turn the arguments of `fit` and `evaluate` into feeds. A feed (`feed`,
`shard_feed`, `iterable_feed`) yields `Examples`: rows that have passed every check.

- `source_kinds` tells arrays, tables, shards and iterables apart. A table is transformed into shards.
- `examples` checks one batch, with `targets`, `ports`, `array_checks`, `indices` and `weighting`.
- `ragged` takes lists of sequences that differ in length, and `sized` pads their batches to buckets.
- `columns` and `pipelines` match a frame's columns, or a pipeline, to the network.
- `holdout` splits off validation rows, and keeps them out of a pipeline's statistics.
- `coordination` has the steps that the ranks of an MPI job would take together.
"""
