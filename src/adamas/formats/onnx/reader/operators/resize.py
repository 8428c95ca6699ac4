"""Resize, and its forerunner Upsample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.symbolic_lengths import Length
from adamas.formats.onnx.reader.tensors import Dynamic, Tensor, as_lengths, require_constant
from adamas.graph.spatial.resize import resize as resize_value
from adamas.graph.spatial.sampling import Sampling

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]


def _resized(
    x: Dynamic, axes: Sequence[int], sampling: Sampling, sizes: Sequence[Length], scales: Sequence[float]
) -> Dynamic:
    """Resize those of `axes` that change. Either `sizes` or `scales` may be empty."""
    if {len(sizes), len(scales)} - {0} != {len(axes)}:
        raise AdamasError(f"it needs a size or a scale for each of {len(axes)} axes.")
    changing = [i for i, axis in enumerate(axes) if (scales[i] != 1 if scales else sizes[i] != x.shape[axis])]
    if not changing:
        return x
    x, value_axes = x.with_rows().for_op_along([axes[i] for i in changing])
    lengths = [
        n if isinstance(n, int) else x.shapes.positions(n) for n in (sizes[i] for i in changing if sizes)
    ]
    y = resize_value(
        x.value, value_axes, sampling, sizes=lengths, scales=[scales[i] for i in changing if scales]
    )
    return x.with_value(y)


def _numbers(scales: Tensor | None) -> list[float]:
    return list(require_constant(scales, "scales").array.ravel().tolist())


@operator("Upsample")
def upsample(
    x: Dynamic,
    given: Tensor | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    scales: Sequence[float] = (),
) -> Dynamic:
    scales = scales or _numbers(given)
    if min(scales, default=1) < 1:
        raise AdamasError("it shrinks an axis, which is supported from opset 11. Export it with a later one.")
    return _resized(x, range(x.ndim), Sampling(mode, "asymmetric", "floor"), (), scales)


# `region` and the ignored attribute affect only a mode that is refused.
@operator("Resize", ignored=["extrapolation_value"])
def resize(
    builder: NetworkBuilder,
    x: Dynamic,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Dynamic:
    if builder.opset < 11:  # Its second input is then the scales.
        return upsample(x, region, mode="nearest" if mode == "nearest" else "linear")
    sampling = Sampling(mode, coordinate_transformation_mode, nearest_mode, bool(antialias), cubic_coeff_a)
    sampling = replace(sampling, excludes_outside=bool(exclude_outside))
    chosen = range(x.ndim) if axes is None else x.axes(axes)
    if sizes is None:
        return _resized(x, chosen, sampling, (), _numbers(scales))
    lengths = as_lengths(sizes, "sizes")
    if keep_aspect_ratio_policy == "stretch":
        return _resized(x, chosen, sampling, lengths, ())
    old = np.array([int(x.shape[axis]) for axis in chosen], np.float32)
    ratios = np.array([int(n) for n in lengths], np.float32) / old
    scale = ratios.min() if keep_aspect_ratio_policy == "not_larger" else ratios.max()
    return _resized(x, chosen, sampling, [int(n + 0.5) for n in scale * old], [float(scale)] * len(chosen))
