"""Running ops outside a network: compiled from a trace, or at once on tensors.

`trace`, `counters` and `step` make the compiled step that `jit`, `grad`, `fit` and `predict` share. `trees`
flattens a traced function's arguments, and `captures` notices changes in what else it reads. `recorder`
supplies its arrays and draws, `random_keys` seeds those, and `requirements` makes its assignments all or
nothing. `recompiling` warns of a function that meets many shapes. `tensors` has the public `Tensor`, and
describes the remaining files, which run its ops eagerly.
"""
