"""The `resize` op, which keeps its settings until the image's size is known, and how it expands."""

from collections.abc import Sequence

import numpy as np

from adamas.arguments import number, one_of, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops, views
from adamas.graph.primitives import positions
from adamas.graph.spatial.bands import Band, resample
from adamas.graph.spatial.sampling import MAX_WEIGHTS, Sampling
from adamas.graph.value import UNKNOWN, Shape, Value, as_float, describe

_FITS = ("stretch", "crop", "pad", "centre")


def resize(
    x: Value,
    axes: Sequence[int],
    sampling: Sampling,
    *,
    sizes: Sequence[int | Value] = (),
    scales: Sequence[float] = (),
    fit: str = "stretch",
    fill: float = 0,
) -> Value:
    """Resize some axes of `x`, to `sizes`, or by `scales` and rounding down.

    Given both, the scales place the new pixels, and the sizes say how many there are. A size may be a
    ruler, as in `open_lengths`.

    `fit` says what to do first if two axes do not have the aspect ratio of `sizes`: nothing ("stretch"),
    "crop" them to it, or "pad" them with `fill`. "centre" crops them to `sizes` itself where both are long
    enough, and is "crop" otherwise.
    """
    axes = tuple(views.checked_axis(x, axis, "resize") for axis in axes)
    rulers = [n for n in sizes if isinstance(n, Value) and n.shape == (UNKNOWN,)]
    lengths = tuple(map(_length, sizes))
    scales = tuple(
        float(np.float32(number("a scale", scale, 1 / MAX_WEIGHTS, MAX_WEIGHTS))) for scale in scales
    )
    fit, fill = one_of("fit", fit, {each: each for each in _FITS}), number("the fill value", fill)
    if {len(sizes), len(scales)} - {0} != {len(axes)} or len(set(axes)) != len(axes):
        raise AdamasError(f"Resizing the axes {axes} takes a size or a scale for each.")
    if not x.has_rows or (fit != "stretch" and len(sizes) != 2):
        raise AdamasError(f"Cannot resize {describe(x.shape)} with fit={fit!r}.")
    x = as_float(x)
    is_known = not rulers and UNKNOWN not in (x.shape[axis] for axis in axes)
    if is_known:
        x, fit, fill = x if fit == "stretch" else _fitted(x, axes, lengths, fit, fill), "stretch", 0.0
    shape = list(x.shape)
    for i, axis in enumerate(axes):
        old = x.shape[axis]
        shape[axis] = new = lengths[i] if sizes else _scaled(old, scales[i])
        if new < 1:
            raise AdamasError(f"A scale of {scales[i]} leaves nothing of axis {axis} of {describe(x.shape)}.")
        if UNKNOWN not in (old, new):
            if scales and abs(old * scales[i] - new) > 2:
                raise AdamasError(f"A scale of {scales[i]} does not take a length of {old} to {new}.")
            sampling.check_size(old, new, scales[i] if scales else new / old)
    if is_known and tuple(shape) == x.shape:
        return x  # As in ONNX Runtime, whatever the scales.
    attrs = {
        "resized": axes,
        "sampling": sampling,
        "sizes": lengths,
        "scales": scales,
        "fit": fit,
        "fill": fill,
    }
    return Value("resize", (x, *rulers), tuple(shape), "float32", **attrs)


def _length(size: int | Value) -> int:
    if isinstance(size, Value) and size.ndim == 1 and not size.has_rows:
        return size.shape[0]
    if size is UNKNOWN or (length := whole_number("a size", size)) > MAX_WEIGHTS:
        raise AdamasError(f"A size must be at most {MAX_WEIGHTS:,}, but is {size}.")
    return length


def _scaled(length: int, scale: float) -> int:
    if length is UNKNOWN or scale.is_integer():
        return length * int(scale)
    return int(np.float32(scale) * np.float32(length))


def _fitted(x: Value, axes: Shape, sizes: Shape, fit: str, fill: float) -> Value:
    """Crop or pad two axes evenly on both sides, with Keras's rounding."""
    lengths = [x.shape[axis] for axis in axes]
    is_large = all(length >= size for length, size in zip(lengths, sizes, strict=True))
    for i, axis in enumerate(axes):
        wanted = (
            sizes[i] if fit == "centre" and is_large else max(lengths[1 - i] * sizes[i] // sizes[1 - i], 1)
        )
        margin = abs(lengths[i] - wanted) // 2
        if fit != "pad" and wanted < lengths[i]:
            x = views.sliced(x, axis, (margin, margin + wanted, 1))
        elif fit == "pad" and wanted > lengths[i] and margin:
            x = views.padded(x, axis, margin, margin)
            if fill:
                places = ops.reshape(as_float(positions(x.shape[axis])), (-1, *(1,) * (x.ndim - axis - 1)))
                x = ops.where((places >= margin) & (places < margin + lengths[i]), x, fill)
    return x


def bands(value: Value) -> list[tuple[int, Band]]:
    """Return each axis that a `resize` changes with its matrix, in the order that is quickest to apply.

    Outer axes have longer vectors, so they get the large side: they shrink first, and grow last.
    """
    (x,), scales = value.inputs, value.attrs["scales"]
    axes, found = value.attrs["resized"], []
    shrinking = sorted(axis for axis in axes if value.shape[axis] < x.shape[axis])
    for axis in (*shrinking, *sorted(set(axes) - set(shrinking), reverse=True)):
        old, new = x.shape[axis], value.shape[axis]
        scale = scales[axes.index(axis)] if scales else float(np.float32(new) / np.float32(old))
        if scale != 1 or new != old:
            found.append((axis, value.attrs["sampling"].band(old, new, scale)))
    return found


def expanded(value: Value) -> Value:
    """Return a `resize` of known lengths in primitives."""
    (x,) = value.inputs
    for axis, band in bands(value):
        x = resample(x, axis, band)
    return x
