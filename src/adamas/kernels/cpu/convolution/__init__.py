"""The CPU's convolution kernels.

`direct` takes any geometry. `winograd`, with its transforms and its correction, is faster for small filters
with many channels. `pooled` computes the gradients under a max pool. They share `images`, for padding.
"""
