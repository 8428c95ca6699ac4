"""The CPU's kernels for tensors, which take their sizes and strides at run time."""
