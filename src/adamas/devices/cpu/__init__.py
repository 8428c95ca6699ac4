"""The CPU device: kernels compiled by LLVM, run by a pool of threads."""
