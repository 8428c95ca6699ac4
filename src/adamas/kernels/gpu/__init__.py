"""The kernels for GPUs, which render to both OpenCL C and CUDA C.

`target` cuts ops up to fill a device with given `limits`, and `families` maps each op to its generator.
Generators start from a `frame`. All `products` are one kernel, in `tiles`. `source` wraps generated bodies in
a launch's signature. `transfer` has the kernels that a step adds.
"""
