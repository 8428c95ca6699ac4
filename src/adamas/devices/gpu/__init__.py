"""Everything that OpenCL and CUDA devices share, which is all but the driver calls that a `runtime` makes.

`device` plans a computation, and `program` runs it: `commands` turns its kernels into launches, with tiles
chosen by `tuning`; `records` and `rings` carry each step's inputs and outputs; and `exchanges` cuts a step
where ranks add up their sums. `memory` has the arrays, and `eager` runs tensors' ops.
"""
