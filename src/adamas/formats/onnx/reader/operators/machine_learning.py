"""The operators of the domain ai.onnx.ml that scikit-learn's exporter puts around a neural network."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from adamas.formats.onnx.reader.broadcasting import apply_elementwise
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, NUMBERS
from adamas.formats.onnx.reader.operators.indexing import gather
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.symbolic_lengths import product
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor
from adamas.graph import ops


@operator("Scaler", NUMBERS)
def scaler(
    builder: NetworkBuilder, x: Dynamic, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Dynamic:
    statistics = [Constant(np.array(numbers, np.float32)) for numbers in (offset, scale)]
    return apply_elementwise(builder, lambda v, a, b: (v - a) * b, [x, *statistics], dtype="float32")


@operator("Normalizer", NUMBERS)
def normalizer(x: Dynamic, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Dynamic:
    x, axes = x.for_op_along([x.ndim - 1])
    value = ops.cast(x.value, "float32")
    if norm == "MAX":
        size = ops.max(value, axes, keepdims=True)
    else:
        total = ops.sum(abs(value) if norm == "L1" else value * value, axes, keepdims=True)
        size = total if norm == "L1" else ops.sqrt(total)
    return x.with_value(value / ops.where(ops.equal(size, 0), 1, size), "float32")


@operator("Binarizer", NUMBERS)
def binarizer(x: Dynamic, *, threshold: float = 0.0) -> Dynamic:
    return x.with_value(x.value > threshold)


@operator("ArrayFeatureExtractor", ANY_DTYPE, takes_constants=True)
def array_feature_extractor(builder: NetworkBuilder, x: Tensor, indices: Tensor) -> Tensor:
    y = gather(builder, x, indices.reshaped([product(indices.shape)]), axis=-1)
    return y.unsqueezed([0]) if x.ndim == 1 else y
