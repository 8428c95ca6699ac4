"""A pipeline's arithmetic round the network, in float64. Columns that are treated alike share their nodes."""

import json
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from adamas.formats.onnx.writer.builder import DOUBLE, FLOAT, INT64, ML, STRING, Array, Builder, Port
from adamas.formats.pipeline import operations as steps
from adamas.formats.pipeline.operations import REFUSED, ExportedPipeline, Feature, Source
from adamas.graph.value import ROWS, Shape

_ZERO, _ONE, _NAN = np.float64(0), np.float64(1), np.float64("nan")


def _doubles(operations: Sequence[Any], field: str) -> Array:
    return np.array([getattr(each, field) for each in operations], np.float64)


def _likeness(place: int, feature: Feature) -> Hashable:
    kinds = tuple(map(type, feature.operations))
    return place if feature.source.shape or feature.source.is_text or steps.Lookup in kinds else kinds


class Raw:
    """The inputs of a file that takes raw columns, and the way from them to the network's and back."""

    def __init__(self, op: Builder, described: ExportedPipeline) -> None:
        self.ports: list[Port] = []
        self.metadata: dict[str, str] = {}
        self._op, self._described = op, described
        self._places: dict[Source, tuple[str, int]] = {}
        self._faults: list[str] = []
        """Booleans of (rows, any), true where a row is refused."""
        for name, kind in (("numbers", DOUBLE), ("texts", STRING)):
            if own := [s for s in described.sources if not s.shape and s.is_text == (kind == STRING)]:
                self.ports.append(Port(op.name(name), kind, (ROWS, len(own))))
                self.metadata[name] = json.dumps([source.name for source in own])
                self._places |= {source: (name, place) for place, source in enumerate(own)}
        for source in described.sources:
            if source.shape:
                kind = FLOAT if source.is_pixels else DOUBLE
                self.ports.append(Port(op.name(source.name), kind, (ROWS, *source.shape)))
                self._places[source] = self.ports[-1].name, 0

    @property
    def checks_rows(self) -> bool:
        """Whether `output` gives NaN for bad rows. It does not if pixels go straight to the network."""
        return bool(self._faults)

    def inputs(self) -> list[str]:
        """Those of the network. A refused row is zeros, so that it cannot stop an embedding."""
        op, described = self._op, self._described
        match list(described.inputs.items()):
            case [(name, (Feature(source, ()),))] if (
                source.is_pixels and source.shape == described.shapes[name]
            ):
                return [self._places[source][0]]
        flat = [self._assembled(features) for features in described.inputs.values()]
        worst = op("ReduceMax", op("Cast", op.joined(self._faults, 1), to=FLOAT), axes=[1])
        self._faults = [op("Greater", worst, 0)]
        return [
            op("Reshape", op("Where", self._faults[0], 0, x), [ROWS, *shape])
            for x, shape in zip(flat, described.shapes.values(), strict=True)
        ]

    def output(self, y: str, shape: Shape) -> tuple[str, int]:
        """What the file gives for the network's output, and its type."""
        op, targets = self._op, self._described.targets
        if self._faults:
            y = op("Where", op("Reshape", self._faults[0], [ROWS, *[1] * (len(shape) - 1)]), math.nan, y)
        if not targets:
            return y, FLOAT
        flat, start, parts = op("Cast", op("Flatten", y), to=DOUBLE), 0, []
        for target in targets:
            part = op("Slice", flat, [start], [start := start + target.width], [1])
            for each in target.undone:
                if isinstance(each, steps.Scale):
                    part = op("Add", op("Mul", part, np.float64(each.spread)), np.float64(each.centre))
                else:
                    part = op("Sub", op("Exp", part), np.float64(each.offset))
            parts.append(part)
        return op("Reshape", op.joined(parts, 1), op("Shape", y)), DOUBLE

    def _assembled(self, features: Sequence[Feature]) -> str:
        op, groups = self._op, dict[Hashable, list[int]]()
        for place, feature in enumerate(features):
            groups.setdefault(_likeness(place, feature), []).append(place)
        parts = [self._computed([features[place] for place in group]) for group in groups.values()]
        x = op("Cast", op.joined(parts, 1), to=FLOAT)
        if (order := [place for group in groups.values() for place in group]) != sorted(order):
            owners = np.repeat(order, [features[place].width for place in order])
            x = op("Gather", x, np.argsort(owners, kind="stable").astype(np.int64), axis=1)
        self._faults.append(op("Not", op("Less", op("Abs", x), math.inf)))
        return x

    def _computed(self, alike: Sequence[Feature]) -> str:
        op, source = self._op, alike[0].source
        x = self._places[source][0]
        if source.shape:
            x = op("Flatten", op("Cast", x, to=DOUBLE) if source.is_pixels else x)
        else:
            x = op("Gather", x, [self._places[feature.source][1] for feature in alike], axis=1)
        for operations in zip(*(feature.operations for feature in alike), strict=True):
            x = self._applied(operations, x)
        return x

    def _applied(self, alike: Sequence[Any], x: str) -> str:
        """Operations of one kind, each to its own column. Older runtimes have no IsNaN of doubles."""
        op = self._op
        match alike[0]:
            case steps.Mark():
                for turn in range(max(len(each.markers) for each in alike)):
                    markers = np.array([each.markers[turn % len(each.markers)] for each in alike])
                    x = op("Where", op("Equal", x, markers), _NAN, x)
            case steps.Fill():
                x = op("Where", op("Equal", x, x), x, _doubles(alike, "value"))
            case steps.IsMissing():
                x = op("Cast", op("Not", op("Equal", x, x)), to=DOUBLE)
            case steps.Scale():
                x = op("Mul", op("Sub", x, _doubles(alike, "centre")), 1 / _doubles(alike, "spread"))
            case steps.SoftClip():
                z = self._applied([each.scale for each in alike], x)
                z = op("Min", op("Max", z, _doubles(alike, "least")), _doubles(alike, "most"))
                root = op("Sqrt", op("Add", op("Mul", op("Mul", z, z), _doubles(alike, "curvature")), _ONE))
                x = op("Where", op("Less", op("Abs", x), np.float64("inf")), op("Div", z, root), x)
            case steps.Brightness():
                below, above = op("Neg", op("Log", op("Sub", _ONE, x))), op("Add", op("Log", x), _ONE)
                x = op("Where", op("Less", x, _ZERO), below, op("Where", op("Greater", x, _ONE), above, x))
                x = op("Mul", x, np.float64(255))
            case steps.Logarithm():
                x = op("Add", x, _doubles(alike, "offset"))
                self._faults.append(op("LessOrEqual", x, _ZERO))
                x = op("Log", x)
            case steps.Whole():
                held = op("Min", op("Max", x, _doubles(alike, "least")), _doubles(alike, "most"))
                whole = op("Cast", op("Cast", held, to=INT64), to=DOUBLE)
                self._faults.append(op("And", op("Equal", x, x), op("Not", op("Equal", whole, x))))
            case steps.Lookup(keys, codes, otherwise):
                x = _of_numbers(op, x, keys, codes, REFUSED if otherwise is None else otherwise)
                self._faults += [op("Less", x, _ZERO)] if otherwise is None else []
            case steps.TextLookup(exact, otherwise=otherwise):
                texts, codes = zip(*exact, strict=True)
                x = _of_text(op, x, texts, codes, otherwise)
                self._faults += [op("Less", x, _ZERO)] if REFUSED in (otherwise, *codes) else []
            case steps.OneHot(count):
                x = op("Cast", op("Equal", x, np.arange(1.0, count + 1)), to=DOUBLE)
        return x


def _of_text(op: Builder, x: str, keys: Sequence[Any], codes: Sequence[int], otherwise: int) -> str:
    found = op("LabelEncoder", x, domain=ML, keys_strings=keys, values_int64s=codes, default_int64=otherwise)
    return op("Cast", found, to=DOUBLE)


def _of_numbers(op: Builder, x: str, keys: Sequence[Any], codes: Sequence[int], otherwise: int) -> str:
    """A binary search, since LabelEncoder would round its keys to float32."""
    halvings = max(len(keys) - 1, 1).bit_length()
    spare = 2**halvings - len(keys)
    rising, place = op.named(np.array([*keys, *[math.inf] * spare])), op.named(np.int64(0))
    for power in reversed(range(halvings)):
        later = op("Add", place, np.int64(2**power))
        place = op("Where", op("Less", x, op("Gather", rising, later)), place, later)
    code = op("Gather", np.array([*codes, *[otherwise] * spare], np.float64), place)
    found = op("Where", op("Equal", op("Gather", rising, place), x), code, np.float64(otherwise))
    return op("Where", op("Equal", x, x), found, _ZERO)
