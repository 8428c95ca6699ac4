"""Kernel generators, and the small language in which they are written.

A generator writes statements into a `language.Builder`, with `index` for its integer arithmetic. `llvm`
renders the result for CPUs, and `c` for OpenCL, CUDA and exported C. Every generator of a plan's kernel
starts from a `frame`, and uses `fused` and `functions` for the elementwise ops round its anchor. `maps`,
`pooling` and `grouped` serve all devices; the other generators are in `cpu/`, `gpu/` and `plain/`.
"""
