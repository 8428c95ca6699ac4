"""The CPU's convolution kernels."""
