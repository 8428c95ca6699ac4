"""The kernel language, its renderer, and the families of kernels written in it."""
