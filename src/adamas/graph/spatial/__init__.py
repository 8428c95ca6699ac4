"""The ops on images and volumes.

- `windows` has the convolutions and the pools.
- `volumes` turns a 3-D convolution or pool into 2-D ones, so that it runs on the same kernels.
- `transposed` turns a transposed convolution into the gradient of an ordinary one.
- `resize` is the one op behind every layer and importer that changes an image's size. `sampling` works out
  which pixels it blends, and `bands` has the primitive that blends them.
"""
