"""Laying out the state of one step, and building its network."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.recurrence.cells import GATES, recurrent
from adamas.graph.spatial import windows
from adamas.graph.value import ROWS, Shape, Value, cast, constant
from adamas.nn.network import Network, Port, input_value
from adamas.nn.one_step.analysis import (
    DIFFERS_BY_TIME,
    TimeAnalysis,
    history_length,
    is_last_slice,
    is_open_table,
)
from adamas.nn.one_step.positions import NotStepwiseError, Steps

_STARTED = "started"
"""The key of a flag in the state, which is 0 until the first step has used a layer's `initial_state`."""
_POSITION = "position"


def one_step(network: Network) -> Network:
    """Return the network of one step, for a caller that can neither grow a cache nor count positions."""
    builder = StepBuilder(network)
    if builder.has_position:
        raise AdamasError(
            "A step with attention or positions runs only in Python, where its state can grow. Use predict."
        )
    return builder.network()


class StepBuilder:
    """Lays out the state of a network that can run one step at a time, and builds the step.

    The step's inputs and outputs lose their time axes, and gain a last "state". The input has `state_size`
    numbers and then `capacity` entries of `entry_size`. The output has just one entry.
    """

    def __init__(self, network: Network, capacity: int = 2) -> None:
        self.analysis = TimeAnalysis(network, capacity)
        self.original, self.reader = network, self.analysis.reader
        self.order, self.sequences = self.analysis.order, self.analysis.sequences

        self.has_position = any(
            value.op == "position" or self.analysis.tables_of(value) for value in self.order
        )
        self.state_shapes: dict[object, Shape] = {_POSITION: (1,)} if self.has_position else {}
        for value in self.order:
            if value.op in GATES:
                units = value.inputs[2].shape[:1]
                for name in value.attrs["how"].results[1:]:
                    self.state_shapes[self._state_key(value, name)] = units
            elif history_length(value):
                self.state_shapes[value] = history_length(value), value.inputs[0].shape[2]
            elif value.op == "cumsum" and value.attrs["axis"] == 1 and value in self.sequences:
                self.state_shapes[value] = (1, *value.shape[2:])
        if not self.state_shapes:
            raise AdamasError(
                "step is for models with a recurrent layer, a causal Conv1D or causal attention. Use predict."
            )
        if any("state" in value.attrs["given"] for value in self.order if value.op in GATES):
            self.state_shapes[_STARTED] = (1,)
        self.entry_shapes = {value: value.shape[3:] for value in self.order if value.op == "cached"}
        self.state_size, self.entry_size = (
            sum(map(math.prod, shapes.values())) for shapes in (self.state_shapes, self.entry_shapes)
        )
        self.old_state: dict[object, Value] = {}
        self.new_state: dict[object, Value] = {}

    @staticmethod
    def _state_key(value: Value, name: str) -> object:
        """A recurrent layer has a node for each of its results, and those nodes share its state."""
        return value.inputs, value.attrs["how"], name

    def network(self) -> Network:
        new: dict[Value, Value] = {}
        inputs = []
        for number, port in enumerate(self.original.inputs):
            step = input_value(number, self.analysis.step_shape(port.value))
            inputs.append(Port(port.name, step))
            new[port.value] = step[:, None] if port.value in self.sequences else step
        state = input_value(len(inputs), (self.state_size + self.reader.capacity * self.entry_size,))
        self._unpack(state, self.state_shapes)
        if self.entry_shapes:
            cache = ops.reshape(state[:, self.state_size :], (ROWS, 1, -1, self.entry_size))
            self._unpack(cache, self.entry_shapes)
        if self.has_position:
            self.new_state[_POSITION] = self.old_state[_POSITION] + 1
        if _STARTED in self.state_shapes:
            self.new_state[_STARTED] = primitives.broadcast(constant(1), (ROWS, 1))

        for value in self.order:
            if value not in new and not is_open_table(value):
                tables = {
                    table: self._table_at_step(value, table) for table in self.analysis.tables_of(value)
                }
                known = [source for source in value.inputs if source in tables or source in new]
                new[value] = self._step_of(value, [tables[v] if v in tables else new[v] for v in known])
        outputs = [
            Port(port.name, new[value][:, 0] if value in self.sequences else new[value])
            for port, value in zip(self.original.outputs, self.analysis.outputs, strict=True)
        ]
        parts = [
            ops.reshape(self.new_state[key], (ROWS, -1)) for key in (*self.state_shapes, *self.entry_shapes)
        ]
        inputs.append(Port("state", state))
        outputs.append(Port("state", ops.concatenate(parts, 1)))
        return Network(tuple(inputs), tuple(outputs), self.original.weights, ())

    def _unpack(self, packed: Value, shapes: Mapping[Any, Shape]) -> None:
        """Cut the last axis of a part of the state into the old values of these keys."""
        start = 0
        for key, shape in shapes.items():
            part = packed[..., start : (start := start + math.prod(shape))]
            self.old_state[key] = primitives.reshape(part, (*packed.shape[:-1], *shape))

    def _table_at_step(self, reader: Value, table: Value) -> Value:
        """Return what an op reads from one of `tables_of` it."""
        if reader.op == "take":
            self.reader.limit = min(self.reader.limit, table.inputs[0].shape[0])
            return table.inputs[0]
        try:
            entry = self.reader.at(
                table, {table.ndim + 1 - reader.ndim: Steps.PRESENT}, self.old_state[_POSITION]
            )
        except NotStepwiseError:
            self.analysis.refuse(reader, DIFFERS_BY_TIME)
        return primitives.reshape(entry, (ROWS, *entry.shape[1 - reader.ndim :]))

    def _step_of(self, value: Value, inputs: list[Value]) -> Value:
        """Return the op `value` on `inputs`, whose sequences are one step long."""
        if value.op in GATES:
            return self._recurrent(value, inputs)
        if value.op == "position":
            return self.old_state[_POSITION]
        if value.op == "cached":
            self.new_state[value] = inputs[0]
            return self.old_state[value]
        if value.op == "cumsum" and value in self.state_shapes:
            self.new_state[value] = self.old_state[value] + inputs[0]
            return cast(self.new_state[value], value.dtype)
        if value.op == "causal":
            line = inputs[0]
            window = replace(value.attrs["window"], before=(0, 0))
            if history_length(value):
                line = ops.concatenate([self.old_state[value], line], 1)
                self.new_state[value] = line[:, 1:]
            return windows.conv(line[:, None], inputs[1], window)[:, 0]
        if is_last_slice(value) and value.inputs[0] in self.sequences:
            return inputs[0]
        shape = (ROWS, 1, *value.shape[2:]) if value in self.sequences else value.shape
        if value.op in ("reshape", "reshape_to"):
            return primitives.reshape(inputs[0], shape)
        if value.op in ("broadcast", "broadcast_to"):
            return primitives.broadcast(inputs[0], shape)
        return Value(value.op, inputs, shape, value.dtype, **value.attrs)

    def _recurrent(self, value: Value, inputs: list[Value]) -> Value:
        recurrence = value.attrs["how"]
        optional = dict(zip(value.attrs["given"], inputs[3:], strict=True))
        for name in recurrence.results[1:]:
            previous = self.old_state[self._state_key(value, name)]
            if name in optional:  # The layer has an initial state.
                previous = ops.where(self.old_state[_STARTED] > 0, previous, optional[name])
            optional[name] = previous
        for name in recurrence.results[1:]:
            self.new_state[self._state_key(value, name)] = recurrent(recurrence, name, inputs[:3], optional)
        return recurrent(recurrence, value.attrs["result"], inputs[:3], optional)
