"""Seeded rows for the self-test, and what the float64 interpreter answers to them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.formats.c.folding import lookups
from adamas.formats.c.functions import Function
from adamas.formats.pipeline import operations as steps
from adamas.formats.pipeline.operations import REFUSED, ExportedPipeline, Feature, Source
from adamas.graph.interpreter import interpret
from adamas.nn.network import Network

Array = NDArray[Any]

CASES = 3


def cases(function: Function, weights: dict[str, Array]) -> list[tuple[list[Array], list[Array]]]:
    """The inputs and the outputs of each call. A step's calls are one sequence, and the state comes last."""
    network, preprocessing, random = function.network, function.preprocessing, np.random.default_rng(0)
    state, found = [np.zeros(each.size) for each in function.state], []
    for number in range(CASES):
        given = x = _drawn(network, random, is_signed=number > 0)[: len(network.inputs) - len(state)]
        if preprocessing:
            raw = _raw(preprocessing, x, random)
            arguments = preprocessing.numbers, preprocessing.texts
            given = [np.concatenate([raw[source] for source in own]) for own in arguments if own]
            x = [
                np.concatenate([_made(f, raw[f.source]) for f in own])
                for own in preprocessing.inputs.values()
            ]
        y = interpret(function.results, weights | _named(network, [*x, *state]))
        y, bad_indices = y[: len(network.outputs)], y[len(network.outputs) :]
        if np.any(bad_indices) or not all(np.isfinite(each).all() for each in (*x, *state)):
            y = [np.full_like(each, np.nan) for each in y]
        if preprocessing and preprocessing.targets:
            y = [_restored(preprocessing, y[0].ravel()), *y[1:]]
        state = y[len(y) - len(state) :]
        found.append((given, y))
    return found


def _named(network: Network, x: list[Array]) -> dict[str, Array]:
    return {
        port.value.attrs["name"]: array.reshape(1, *port.value.shape[1:])
        for port, array in zip(network.inputs, x, strict=True)
    }


def _drawn(network: Network, random: np.random.Generator, *, is_signed: bool) -> list[Array]:
    """The first case is positive, for networks that take logarithms or roots of their inputs."""
    ends = np.cumsum([port.value.size for port in network.inputs])
    places, limits = _named(network, np.split(np.arange(ends[-1]), ends[:-1])), np.full(ends[-1], np.inf)
    for table, indices in (embedding.inputs for embedding in lookups(network)):
        own = interpret([indices], places)[0].astype(np.intp)
        limits[own] = np.minimum(limits[own], table.shape[0])
    x = random.uniform(-2 if is_signed else 0.1, 2, ends[-1]).astype(np.float32)
    x[limits < np.inf] = random.integers(limits[limits < np.inf].astype(int))
    return np.split(x, ends[:-1])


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


def _restored(preprocessing: ExportedPipeline, y: Array) -> Array:
    parts = np.split(y, np.cumsum([target.width for target in preprocessing.targets])[:-1])
    for number, target in enumerate(preprocessing.targets):
        for operation in target.undone:
            parts[number] = _undone(operation, parts[number])
    return np.concatenate(parts)
