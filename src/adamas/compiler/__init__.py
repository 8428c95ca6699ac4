"""From a graph to a plan: fuse ops into kernels, order them in stages, and place their buffers."""
