"""Raw rows for the self-test of an exported pipeline, and a NumPy reference of what the pipeline does."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.formats.pipeline import operations as steps
from adamas.formats.pipeline.operations import REFUSED, ExportedPipeline, Feature, Source

Array = NDArray[Any]


def raw_case(
    preprocessing: ExportedPipeline, x: list[Array], random: np.random.Generator
) -> tuple[list[Array], list[Array]]:
    """Return the C function's arguments for a raw row that gives about `x`, and the inputs that it gives."""
    raw = _raw(preprocessing, x, random)
    arguments = [
        np.concatenate([raw[source] for source in sources])
        for sources in (preprocessing.numbers, preprocessing.texts)
        if sources
    ]
    inputs = [
        np.concatenate([_made(feature, raw[feature.source]) for feature in features])
        for features in preprocessing.inputs.values()
    ]
    return arguments, inputs


def _undone(operation: object, x: Array) -> Array:
    match operation:
        case steps.Scale(centre, spread):
            return x * spread + centre
        case steps.SoftClip(scale):  # Roughly, which is enough to choose test rows.
            return _undone(scale, x)
        case steps.Logarithm(offset):
            with np.errstate(over="ignore"):
                return np.asarray(np.exp(x) - offset)
        case steps.Whole(least, most):
            return np.asarray(np.round(x).clip(least, most))
    return x


def _raw(preprocessing: ExportedPipeline, x: list[Array], random: np.random.Generator) -> dict[Source, Array]:
    """Columns that give the network about these inputs, and so are like those that it was trained on."""
    raw = {source: np.ones(math.prod(source.shape)) for source in preprocessing.sources}
    for features, row in zip(preprocessing.inputs.values(), x, strict=True):
        parts = np.split(row.astype(float), np.cumsum([feature.width for feature in features])[:-1])
        for feature, part in zip(features, parts, strict=True):
            if steps.IsMissing() in feature.operations:
                continue
            values = part[: len(raw[feature.source])]
            for operation in reversed(feature.operations):
                if isinstance(operation, steps.Lookup) and operation.keys:
                    values = random.choice(np.asarray(operation.keys, float), len(values))
                elif isinstance(operation, steps.TextLookup):
                    usable = [text for text, code in operation.exact if code != REFUSED and "\0" not in text]
                    values = np.array([usable[random.integers(len(usable))] if usable else ""], object)
                values = _undone(operation, values)
            raw[feature.source] = values
    return raw


def _made(feature: Feature, x: Array) -> Array:
    """All NaN if it is refused."""
    is_refused = False
    with np.errstate(all="ignore"):
        for operation in feature.operations:
            match operation:
                case steps.Mark(markers):
                    x = np.where(np.isin(x, markers), np.nan, x)
                case steps.Fill(value):
                    x = np.where(np.isnan(x), value, x)
                case steps.IsMissing():
                    x = np.isnan(x).astype(float)
                case steps.Scale(centre, spread):
                    x = (x - centre) * (1 / spread)
                case steps.SoftClip(steps.Scale(centre, spread), least, most, curvature):
                    z = ((x - centre) * (1 / spread)).clip(least, most)
                    x = np.where(np.isfinite(x), z / np.sqrt(z * z * curvature + 1), x)
                case steps.Brightness():
                    x = 255 * np.where(x < 0, -np.log(1 - x), np.where(x > 1, 1 + np.log(x), x))
                case steps.Logarithm(offset):
                    is_refused |= bool((x + offset <= 0).any())
                    x = np.log(x + offset)
                case steps.Whole(least, most):
                    is_refused |= bool(((x < least) | (x > most) | (np.floor(x) < x)).any())
                case steps.Lookup(keys, codes, otherwise):
                    known = dict(zip(keys, codes, strict=True))
                    x = np.array([0 if math.isnan(v) else known.get(v, otherwise) for v in x.tolist()], float)
                    is_refused |= bool(np.isnan(x).any())
                case steps.TextLookup(exact, otherwise=otherwise):
                    x = np.array([dict(exact).get(x[0], otherwise)], float)
                    is_refused |= bool(x[0] == REFUSED)
                case steps.OneHot(count):
                    x = (x[:, None] == np.arange(1, count + 1)).astype(float).ravel()
        return np.where(is_refused, np.nan, x).astype(np.float32)


def restored(preprocessing: ExportedPipeline, y: Array) -> Array:
    parts = np.split(y, np.cumsum([target.width for target in preprocessing.targets])[:-1])
    for number, target in enumerate(preprocessing.targets):
        for operation in target.undone:
            parts[number] = _undone(operation, parts[number])
    return np.concatenate(parts)
