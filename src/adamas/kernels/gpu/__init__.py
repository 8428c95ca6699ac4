"""Kernels for GPUs, which render to both OpenCL C and CUDA C."""
