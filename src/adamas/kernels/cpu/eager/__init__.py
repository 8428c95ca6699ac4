"""The CPU's kernels for tensors, which take their sizes and strides at run time.

Each is a task function for the scheduler. `any_map` does elementwise ops and reductions, and `any_matmul`
does matrix products. `matmul_entry` is the builtin through which Python starts a product.
"""
