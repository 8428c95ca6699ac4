"""`fit(step=)`: a user's own function as the fit loop's step.

- `step` is what the loop runs, and `validation` scores the same function with its updates left out.
- Both use `runner`, which keeps a `traced` program for each size of batch.
- To make one, `function` calls the user's code on the values of a `batch_trace`.
- `variables` lists the weights and trainers that it uses, for snapshots, checkpoints, callbacks and ranks.
"""
