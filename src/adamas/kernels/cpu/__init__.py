"""The CPU's kernels.

`target` chooses a kernel family for each op, and `families` maps each to its generator. Generators start from
a `frame`, and know only the `chip`. The products (`matmul`, `small_products`, `lookups` and `convolution/`)
are built on the register `tiles` and on `sparse`. `eager/` has tensors' kernels, `data/` has the readers',
and `runtime/` has the native code that runs a plan.
"""
