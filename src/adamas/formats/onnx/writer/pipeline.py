"""An exported pipeline as ONNX nodes, in float64. Columns that are treated alike share their nodes."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from adamas.data.pipeline.operations import Fill, IsMissing, Logarithm, Mark, Scale, SoftClip
from adamas.formats.onnx.writer.arithmetic import blanked
from adamas.formats.onnx.writer.builder import (
    DOUBLE,
    FLOAT,
    INT64,
    ML,
    STRING,
    Array,
    GraphBuilder,
    TensorInfo,
    element_type,
)
from adamas.formats.pipeline import operations as exported
from adamas.formats.pipeline.operations import REFUSED, ExportedPipeline, Feature, RawColumn
from adamas.graph.value import ROWS, Shape

_ZERO, _ONE, _NAN = np.float64(0), np.float64(1), np.float64("nan")


class PipelineNodes:
    """Builds the inputs of a file that takes raw columns, and the nodes before and after its network."""

    def __init__(self, op: GraphBuilder, pipeline: ExportedPipeline) -> None:
        self.ports: list[TensorInfo] = []
        self.metadata: dict[str, str] = {}
        self._op = op
        self._pipeline = pipeline
        self._locations: dict[RawColumn, tuple[str, int]] = {}
        """The input that holds each raw column, and the column's index in it."""
        self._refusals: list[str] = []
        """Boolean tensors of shape (rows, any), which are true where a row is refused."""
        for name, dtype, sources in (
            ("numbers", DOUBLE, pipeline.numbers),
            ("texts", STRING, pipeline.texts),
        ):
            scalars = [source for source in sources if not source.shape]
            if scalars:
                self.ports.append(TensorInfo(op.name(name), dtype, (ROWS, len(scalars))))
                self.metadata[name] = json.dumps([source.name for source in scalars])
                self._locations |= {source: (name, index) for index, source in enumerate(scalars)}
        for source in pipeline.sources:
            if source.shape:
                dtype = FLOAT if source.is_pixels else DOUBLE
                self.ports.append(TensorInfo(op.name(source.name), dtype, (ROWS, *source.shape)))
                self._locations[source] = self.ports[-1].name, 0

    @property
    def checks_rows(self) -> bool:
        """Whether `output` gives NaN for bad rows. It does not if pixels go straight to the network."""
        return bool(self._refusals)

    def inputs(self) -> list[str]:
        """Add the network's inputs. A refused row becomes zeros, so that it cannot fail in an embedding."""
        op, pipeline = self._op, self._pipeline
        match list(pipeline.inputs.items()):
            case [(name, (Feature(source, ()),))] if (
                source.is_pixels and source.shape == pipeline.shapes[name]
            ):
                return [self._locations[source][0]]
        flat_inputs = [self._assemble(features) for features in pipeline.inputs.values()]
        any_refusal = op("ReduceMax", op("Cast", op.joined(self._refusals, 1), to=FLOAT), axes=[1])
        is_refused = op("Greater", any_refusal, 0)
        self._refusals = [is_refused]
        return [
            op("Reshape", op("Where", is_refused, 0, x), [ROWS, *shape])
            for x, shape in zip(flat_inputs, pipeline.shapes.values(), strict=True)
        ]

    def output(self, y: str, shape: Shape, dtype: str) -> tuple[str, int]:
        """Add the file's output, given the network's, and return it with its element type."""
        op = self._op
        if self._pipeline.targets and dtype != "float32":
            y, dtype = op("Cast", y, to=FLOAT), "float32"
        if self._refusals:
            y = blanked(op, op("Reshape", self._refusals[0], [ROWS, *[1] * (len(shape) - 1)]), y, dtype)
        if not self._pipeline.targets:
            return y, element_type(dtype)
        flat = op("Cast", op("Flatten", y), to=DOUBLE)
        start = 0
        parts = []
        for target in self._pipeline.targets:
            part = op("Slice", flat, [start], [start + target.width], [1])
            start += target.width
            for operation in target.scalings:
                if isinstance(operation, Scale):
                    part = op("Mul", part, np.float64(operation.spread))
                    part = op("Add", part, np.float64(operation.centre))
                else:
                    part = op("Sub", op("Exp", part), np.float64(operation.offset))
            parts.append(part)
        return op("Reshape", op.joined(parts, 1), op("Shape", y)), DOUBLE

    def _assemble(self, features: Sequence[Feature]) -> str:
        """Compute the features in groups, and return them side by side in their own order, as float32."""
        op = self._op
        groups = defaultdict(list)
        for index, feature in enumerate(features):
            groups[_group_key(index, feature)].append(index)
        parts = [self._compute([features[index] for index in group]) for group in groups.values()]
        x = op("Cast", op.joined(parts, 1), to=FLOAT)
        order = [index for group in groups.values() for index in group]
        if order != sorted(order):
            feature_of_element = np.repeat(order, [features[index].width for index in order])
            x = op("Gather", x, np.argsort(feature_of_element, kind="stable").astype(np.int64), axis=1)
        self._refusals.append(op("Not", op("Less", op("Abs", x), math.inf)))
        return x

    def _compute(self, group: Sequence[Feature]) -> str:
        op, source = self._op, group[0].source
        x = self._locations[source][0]
        if source.shape:
            x = op("Flatten", op("Cast", x, to=DOUBLE) if source.is_pixels else x)
        else:
            x = op("Gather", x, [self._locations[feature.source][1] for feature in group], axis=1)
        for operations in zip(*(feature.operations for feature in group), strict=True):
            x = self._apply(operations, x)
        return x

    def _apply(self, operations: Sequence[Any], x: str) -> str:
        """Apply operations of one type, each to its own column of `x`.

        NaN is found by comparing `x` with itself, since older runtimes have no IsNaN of doubles.
        """
        op = self._op

        def each(field: str) -> Array:
            return np.array([getattr(operation, field) for operation in operations], np.float64)

        match operations[0]:
            case Mark():
                for index in range(max(len(mark.markers) for mark in operations)):
                    markers = np.array([mark.markers[index % len(mark.markers)] for mark in operations])
                    x = op("Where", op("Equal", x, markers), _NAN, x)
            case Fill():
                x = op("Where", op("Equal", x, x), x, each("value"))
            case IsMissing():
                x = op("Cast", op("Not", op("Equal", x, x)), to=DOUBLE)
            case Scale():
                x = op("Mul", op("Sub", x, each("centre")), 1 / each("spread"))
            case SoftClip():
                z = self._apply([clip.scale for clip in operations], x)
                z = op("Min", op("Max", z, each("least")), each("most"))
                root = op("Sqrt", op("Add", op("Mul", op("Mul", z, z), each("curvature")), _ONE))
                x = op("Where", op("Less", op("Abs", x), np.float64("inf")), op("Div", z, root), x)
            case exported.Brightness():
                below, above = op("Neg", op("Log", op("Sub", _ONE, x))), op("Add", op("Log", x), _ONE)
                x = op("Where", op("Less", x, _ZERO), below, op("Where", op("Greater", x, _ONE), above, x))
                x = op("Mul", x, np.float64(255))
            case Logarithm():
                x = op("Add", x, each("offset"))
                self._refusals.append(op("LessOrEqual", x, _ZERO))
                x = op("Log", x)
            case exported.CheckInteger():
                clamped = op("Min", op("Max", x, each("least")), each("most"))
                truncated = op("Cast", op("Cast", clamped, to=INT64), to=DOUBLE)
                self._refusals.append(op("And", op("Equal", x, x), op("Not", op("Equal", truncated, x))))
            case exported.NumberLookup() as lookup:
                x = _look_up_numbers(op, x, lookup)
                if lookup.otherwise == REFUSED:
                    self._refusals.append(op("Less", x, _ZERO))
            case exported.TextLookup(exact, otherwise=otherwise):
                texts, codes = zip(*exact, strict=True)
                table: dict[str, Any] = {"keys_strings": texts, "values_int64s": codes}
                x = op("Cast", op("LabelEncoder", x, domain=ML, default_int64=otherwise, **table), to=DOUBLE)
                if REFUSED in (otherwise, *codes):
                    self._refusals.append(op("Less", x, _ZERO))
            case exported.OneHot(count):
                x = op("Cast", op("Equal", x, np.arange(1.0, count + 1)), to=DOUBLE)
        return x


def _group_key(index: int, feature: Feature) -> Hashable:
    """Return a key that is equal for scalar numbers with the same types of operations, and no lookup."""
    types = tuple(map(type, feature.operations))
    return (
        index if feature.source.shape or feature.source.is_text or exported.NumberLookup in types else types
    )


def _look_up_numbers(op: GraphBuilder, x: str, lookup: exported.NumberLookup) -> str:
    """Add a binary search, since LabelEncoder would round the keys to float32."""
    halvings = max(len(lookup.keys) - 1, 1).bit_length()
    padding = 2**halvings - len(lookup.keys)
    keys = op.named(np.array([*lookup.keys, *[math.inf] * padding]))
    index = op.named(np.int64(0))
    for power in reversed(range(halvings)):
        later = op("Add", index, np.int64(2**power))
        index = op("Where", op("Less", x, op("Gather", keys, later)), index, later)
    code = op("Gather", np.array([*lookup.codes, *[lookup.otherwise] * padding], np.float64), index)
    code = op("Where", op("Equal", op("Gather", keys, index), x), code, np.float64(lookup.otherwise))
    return op("Where", op("Equal", x, x), code, _ZERO)
