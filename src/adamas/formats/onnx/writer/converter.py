"""Mapping each value of a graph to an ONNX tensor, in either of two layouts.

ONNX's convolutions and pools are channels-first. Their results stay so through every op that can work in that
layout, and are transposed only when an op needs the other. Values that depend only on weights become
constants.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from adamas.formats.onnx.writer.builder import Array, GraphBuilder
from adamas.graph import draws
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import Value
from adamas.graph.walk import topological


@dataclass(frozen=True)
class ChannelsFirst:
    """The name of a tensor that has its value's last axis in second place."""

    name: str


Converted = str | ChannelsFirst | Value
"""What a rule returns: a tensor's name, a channels-first one, or an equal value to convert instead."""
Rule = Callable[["GraphConverter", Value], Converted]


def nchw_axes(rank: int) -> list[int]:
    """Return the axes of a value in the order that they have in a channels-first tensor."""
    return [0, rank - 1, *range(1, rank - 1)]


class GraphConverter(GraphBuilder):
    """Adds to `graph` the nodes that compute values from the tensors of the weights and the inputs."""

    def __init__(
        self,
        graph: GraphBuilder,
        rules: Mapping[str, Rule],
        weights: Mapping[Value, str],
        inputs: Mapping[Value, str],
    ) -> None:
        super().__init__(graph)
        self.rules = rules
        self.loop_results: dict[object, list[str]] = {}
        """The outputs of each loop over time, which several values share."""
        self._weight_arrays = {value.attrs["name"]: self.constants[name] for value, name in weights.items()}
        self._inputs = list(inputs)
        self._folded = set(weights)
        self._tensors = {**weights, **inputs}
        self._transposed: dict[Value, str] = {}
        self._computed_channels_first: set[Value] = set()

    def convert(self, outputs: Iterable[Value]) -> None:
        """Add the nodes that compute these values."""
        for value in topological(outputs, self._is_converted):
            if self._is_converted(value):
                continue
            is_source = value.op == "parameter" or value.op in draws.OPS
            if value.has_rows or is_source or not self._folded.issuperset(value.inputs):
                self._record(value, self.rules[value.op](self, value))
            else:
                self._folded.add(value)

    def _is_converted(self, value: Value) -> bool:
        return value in self._tensors or value in self._transposed or value in self._folded

    def _record(self, value: Value, result: Converted) -> None:
        if isinstance(result, Value):
            self.convert([result])
            is_channels_first = self.is_channels_first(result)
            result = ChannelsFirst(self.channels_first(result)) if is_channels_first else self.tensor(result)
        if isinstance(result, ChannelsFirst):
            self._transposed[value] = result.name
            self._computed_channels_first.add(value)
        else:
            self._tensors[value] = result

    def rows(self) -> str:
        """Return the number of rows at run time, as a vector of one element."""
        return self.length(self.tensor(self._inputs[0]), 0)

    def is_channels_first(self, value: Value) -> bool:
        """Return whether a value was computed channels-first, so that the other layout costs a transpose."""
        return value in self._computed_channels_first

    def tensor(self, value: Value) -> str:
        """Return the tensor of a converted value, with the axes in the value's own order."""
        if value in self._tensors:
            return self._tensors[value]
        if value in self._folded:
            (array,) = interpret(expand([value], training=False), self._weight_arrays)
            with np.errstate(over="ignore"):
                name = self.named(array.astype(value.dtype))
        else:
            name = self.transposed(self._transposed[value], [0, *range(2, value.ndim), 1])
        self._tensors[value] = name
        return name

    def channels_first(self, value: Value, rank: int = 0) -> str:
        """Return the channels-first tensor of a value, ready to broadcast against one of this `rank`."""
        if not value.ndim:
            return self.tensor(value)
        if value.ndim < rank:
            new_axes = tuple(range(rank - value.ndim))
            array = self.constant_array(value)
            if array is None:
                expanded = self("Unsqueeze", self.tensor(value), new_axes)
                return self.transposed(expanded, nchw_axes(rank))
            return self.named(np.expand_dims(array, new_axes).transpose(nchw_axes(rank)))
        if value not in self._transposed:
            name = self.transposed(self.tensor(value), nchw_axes(value.ndim))
            self._transposed[value] = name
        return self._transposed[value]

    def constant_array(self, value: Value) -> Array | None:
        """Return the elements of a value that depends only on weights, or None for any other."""
        return self.constants.get(self.tensor(value))

    def in_any_layout(self, value: Value, emit: Callable[[list[str], list[int]], str]) -> Converted:
        """Convert an op that works in both layouts, in the one that saves a transpose.

        `emit` gets the op's input tensors, and the order that the value's axes have in them.
        """
        if any(self.is_channels_first(source) for source in value.inputs):
            inputs = [self.channels_first(source, value.ndim) for source in value.inputs]
            return ChannelsFirst(emit(inputs, nchw_axes(value.ndim)))
        return emit([self.tensor(source) for source in value.inputs], list(range(value.ndim)))
