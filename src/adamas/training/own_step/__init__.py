"""`fit(step=)`: a user's own function as the fit loop's step.

`step` is what the loop runs, and `validation` scores the same function with its updates left out. Both have
`traced` compile it for each size of batch, after `function` has worked out how to call it. `variables` lists
the weights and optimizers that it uses, for snapshots, checkpoints, callbacks and ranks.
"""
