"""Kernel generators, and the small language in which they are written.

A generator writes statements into a `language.Builder`, with `index` for its integer arithmetic. `llvm`
renders the result for CPUs, and `c` for OpenCL, CUDA and exported C. Every generator of a plan's kernel
starts from a `frame`, and uses `fused` for the elementwise ops round its anchor, whose code is in
`functions`, `integers` and `trigonometry`. The generators in `maps`, `indexing`, `sorting`, `resample`,
`pooling` and `grouped` serve all devices, as does the addressing of matrices in `stacks`. The others are in
`cpu/`, `gpu/` and `plain/`.
"""
