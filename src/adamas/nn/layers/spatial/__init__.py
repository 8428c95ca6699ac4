"""The layers that work along the axes of sequences, images and volumes, which have their channels last.

- `convolution`, `separable`, `transposed` and `pooling` slide the `windows` that they share.
- `borders` pads and crops, and `resizing` changes sizes by interpolation.
- `augmentation` changes images at random, and moves their pixels with a `sampler`.
"""
