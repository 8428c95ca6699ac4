"""The parts of Keras's image layers that could not be traced, or only into a huge graph.

Inside a `tf.data` pipeline these layers run on TensorFlow, so each function returns None for its tensors.
"""

from typing import Any

from adamas.graph import ops, primitives
from adamas.graph.indexing import scatter
from adamas.graph.value import constant
from keras_adamas.src.operands import is_tensor, value_of, wrap
from keras_adamas.src.ops import slicing
from keras_adamas.src.tensor import Tensor


def is_traced(_: Any, choice: Any) -> bool | None:
    """Tell AugMix that it cannot choose its layers in Python."""
    return not choice.is_known if is_tensor(choice) else None


def random_crop(
    layer: Any, images: Any, transformation: Any, interpolation: str = "bilinear"
) -> Tensor | None:
    """Crop at a corner that is traced. RandomCrop draws one only if its size fits in the images."""
    if not all(is_tensor(start) and not start.is_known for start in transformation):
        return None
    starts, sizes = [0] * images.ndim, list(images.shape)
    starts[layer.height_axis], starts[layer.width_axis] = transformation
    sizes[layer.height_axis], sizes[layer.width_axis] = layer.height, layer.width
    return slicing.slice(images, starts, sizes)


def histogram(_: Any, values: Any, value_range: tuple[float, float], nbins: int) -> Tensor | None:
    """Count Equalization's bins in one pass over each image, where Keras takes a pass for each bin."""
    if not is_tensor(values):
        return None
    (low, high), x = value_range, value_of(values, "float32")
    bins = ops.clip(((x - low) * (nbins - 1) / (high - low)).astype("int32"), 0, nbins - 1)
    bins = ops.reshape(bins, (x.shape[0], -1))
    zeros = primitives.broadcast(constant(0, "int32"), (x.shape[0], nbins))
    counts = scatter(zeros, bins, primitives.broadcast(constant(1, "int32"), bins.shape), 1, "sum")
    return wrap(ops.sum(counts, 0), "int32")
