"""An exported pipeline in NumPy, which makes the raw rows of a self-test and gives their right answers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.data.pipeline.operations import Fill, IsMissing, Logarithm, Mark, Scale, SoftClip, undoing_slope
from adamas.formats.pipeline import operations as exported
from adamas.formats.pipeline.operations import (
    REFUSED,
    ExportedOperation,
    ExportedPipeline,
    Feature,
    RawColumn,
)

Array = NDArray[Any]


def plausible_row(
    pipeline: ExportedPipeline, x: Sequence[Array], random: np.random.Generator
) -> dict[RawColumn, Array]:
    """Return a raw row that gives the network roughly the inputs `x`, and so is like its training rows."""
    row = {source: np.ones(source.size) for source in pipeline.sources}
    for features, elements in zip(pipeline.inputs.values(), x, strict=True):
        parts = _split(elements.astype(float), [feature.width for feature in features])
        for feature, part in zip(features, parts, strict=True):
            if IsMissing() not in feature.operations:
                values = part[: feature.source.size]
                for operation in reversed(feature.operations):
                    values = _plausible_input(operation, values, random)
                row[feature.source] = values
    return row


def _plausible_input(operation: ExportedOperation, y: Array, random: np.random.Generator) -> Array:
    match operation:
        case Scale() | Logarithm():
            return operation.undo(y)
        case SoftClip(scale):
            return scale.undo(y)
        case exported.CheckInteger(least, most):
            return np.asarray(np.round(y).clip(least, most))
        case exported.NumberLookup(keys) if keys:
            return random.choice(np.asarray(keys, float), len(y))
        case exported.TextLookup(exact):
            usable = [text for text, code in exact if code != REFUSED and "\0" not in text]
            return np.array([usable[random.integers(len(usable))] if usable else ""], object)
    return y


def network_inputs(pipeline: ExportedPipeline, row: Mapping[RawColumn, Array]) -> list[Array]:
    """Return each of the network's inputs for a raw row, flattened. A feature that is refused is NaN."""
    with np.errstate(over="ignore"):
        return [
            np.concatenate([_evaluate(feature, row[feature.source]) for feature in features]).astype(
                np.float32
            )
            for features in pipeline.inputs.values()
        ]


def _evaluate(feature: Feature, x: Array) -> Array:
    is_refused = False
    with np.errstate(all="ignore"):
        for operation in feature.operations:
            match operation:
                case Mark() | Fill() | IsMissing() | Scale() | SoftClip():
                    x = np.array([operation.apply(value) for value in x.tolist()])
                case exported.Brightness():
                    x = 255 * np.where(x < 0, -np.log(1 - x), np.where(x > 1, 1 + np.log(x), x))
                case Logarithm(offset):
                    is_refused |= bool((x + offset <= 0).any())
                    x = np.log(x + offset)
                case exported.CheckInteger(least, most):
                    is_refused |= bool(((x < least) | (x > most) | (np.floor(x) < x)).any())
                case exported.NumberLookup(keys, codes, otherwise):
                    known = dict(zip(keys, codes, strict=True))
                    x = np.array([0 if math.isnan(v) else known.get(v, otherwise) for v in x.tolist()], float)
                    is_refused |= REFUSED in x
                case exported.TextLookup(exact, otherwise=otherwise):
                    x = np.array([dict(exact).get(x[0], otherwise)], float)
                    is_refused |= REFUSED in x
                case exported.OneHot(count):
                    x = (x[:, None] == np.arange(1, count + 1)).astype(float).ravel()
        return np.where(is_refused, np.nan, x)


def slopes(feature: Feature, x: Array) -> Array:
    """Return the derivative of each element of a smooth feature by its raw value."""
    slope = np.ones(len(x))
    with np.errstate(all="ignore"):
        for operation in feature.operations:
            outer = operation.slope(x)  # type: ignore[union-attr]
            slope = np.where(outer == 0, 0, outer * slope)
            x = _evaluate(Feature(feature.source, (operation,)), x)
    return slope


def output_slopes(pipeline: ExportedPipeline, y: Array) -> Array:
    """Return the derivative of each element of `unscaled_output`."""
    slopes = np.ones(len(y))
    widths = [target.width for target in pipeline.targets]
    for target, part, slope in zip(pipeline.targets, _split(y, widths), _split(slopes, widths), strict=False):
        slope[:] = undoing_slope(target.scalings, part)
    return slopes


def unscaled_output(pipeline: ExportedPipeline, y: Array) -> Array:
    """Return the network's flattened output in the targets' own units."""
    parts = _split(y, [target.width for target in pipeline.targets])
    for index, target in enumerate(pipeline.targets):
        for operation in target.scalings:
            parts[index] = operation.undo(parts[index])
    return np.concatenate(parts)


def _split(array: Array, widths: Sequence[int]) -> list[Array]:
    return np.split(array, np.cumsum(widths)[:-1])
