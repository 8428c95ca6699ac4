"""The ONNX tensor of each value of a graph, in either of two layouts.

ONNX's convolutions and pools are channels-first. Their results stay so through every op that can work in that
layout, and are transposed only when an op asks for the other. Values of weights alone become constants.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from adamas.formats.onnx.writer.builder import Array, Builder
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import Value
from adamas.graph.walk import topological


@dataclass(frozen=True)
class ChannelsFirst:
    """A tensor that has its value's last axis in second place."""

    name: str


Result = str | ChannelsFirst | Value
"""A value is one that computes the same, in other ops."""
Rule = Callable[["Tensors", Value], Result]


def channels_first(rank: int) -> list[int]:
    """The axes of a value, in the order of that layout."""
    return [0, rank - 1, *range(1, rank - 1)]


class Tensors:
    def __init__(
        self, op: Builder, rules: Mapping[str, Rule], weights: Mapping[Value, str], given: Mapping[Value, str]
    ) -> None:
        self.op, self.rules = op, rules
        self.integers: dict[Value, str] = {}
        """Inputs that come as int64, before their cast."""
        self.loops: dict[object, list[str]] = {}
        """The results of each loop over time, which several values share."""
        self._weights = {value.attrs["name"]: op.constants[name] for value, name in weights.items()}
        self._given, self._fixed = list(given), set(weights)
        self._last, self._first = {**weights, **given}, dict[Value, str]()
        self._made_first: set[Value] = set()

    def add(self, outputs: Iterable[Value]) -> None:
        for value in topological(outputs, self._has):
            if self._has(value):
                continue
            if not value.has_rows and value.op != "parameter" and self._fixed.issuperset(value.inputs):
                self._fixed.add(value)
            else:
                self._keep(value, self.rules[value.op](self, value))

    def _has(self, value: Value) -> bool:
        return value in self._last or value in self._first or value in self._fixed

    def _keep(self, value: Value, result: Result) -> None:
        if isinstance(result, Value):
            self.add([result])
            result = ChannelsFirst(self.first(result)) if self.is_first(result) else self.last(result)
        if isinstance(result, ChannelsFirst):
            self._first[value] = result.name
            self._made_first.add(value)
        else:
            self._last[value] = result

    def rows(self) -> str:
        return self.op.length(self.last(self._given[0]), 0)

    def is_first(self, value: Value) -> bool:
        """Whether it was made channels-first."""
        return value in self._made_first

    def last(self, value: Value) -> str:
        """In the value's own layout."""
        if value in self._last:
            return self._last[value]
        if value in self._fixed:
            (array,) = interpret(expand([value], training=False), self._weights)
            with np.errstate(over="ignore"):
                self._last[value] = self.op.named(array.astype(value.dtype))
        else:
            self._last[value] = self.op.transposed(self._first[value], [0, *range(2, len(value.shape)), 1])
        return self._last[value]

    def first(self, value: Value, rank: int = 0) -> str:
        """Channels-first. With a `rank`, it is ready to broadcast against such a tensor."""
        if not (own := len(value.shape)):
            return self.last(value)
        if own < rank:
            name, added = self.last(value), tuple(range(rank - own))
            if (array := self.array(value)) is None:
                return self.op.transposed(self.op("Unsqueeze", name, added), channels_first(rank))
            return self.op.named(np.expand_dims(array, added).transpose(channels_first(rank)))
        if value not in self._first:
            self._first[value] = self.op.transposed(self.last(value), channels_first(own))
        return self._first[value]

    def array(self, value: Value) -> Array | None:
        """Its numbers, if they are known now."""
        return self.op.constants.get(self.last(value))

    def in_any_layout(self, value: Value, make: Callable[[list[str], list[int]], str]) -> Result:
        """`make` gets the inputs in whichever layout spares a transpose, and the order of axes in it."""
        rank = len(value.shape)
        if any(self.is_first(source) for source in value.inputs):
            return ChannelsFirst(make([self.first(x, rank) for x in value.inputs], channels_first(rank)))
        return make([self.last(source) for source in value.inputs], list(range(rank)))
