"""Rewriting a network over sequences as one that takes a single time step and a state, for `model.step`.

A step's outputs equal the last outputs of the whole network on the sequence so far. So no op between the
inputs and the outputs may mix time steps, except forward recurrent layers and causal convolutions. What those
remember of earlier steps is concatenated into one state vector.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NoReturn

from adamas.errors import AdamasError
from adamas.graph import draws, ops, primitives, views, windows
from adamas.graph.composites import expand
from adamas.graph.recurrent import GATES, recurrent
from adamas.graph.value import ELEMENTWISE, ROWS, UNKNOWN, Shape, Value, constant, describe
from adamas.graph.walk import dependents, rewrite, topological
from adamas.nn.network import Network, Port, input_value

_BROADCASTING = ELEMENTWISE | draws.OPS | {"broadcast", "dropout", "if_training"}
_ALONG_LAST_AXIS = frozenset({"softmax", "matmul", "batch_norm"})

_STARTED = "started"
"""The key of a flag in the state, which is 0 until the first step has used a layer's `initial_state`."""


def one_step(network: Network) -> Network:
    """Return the network of one step.

    Its inputs and outputs lose their time axes, and gain a last "state".
    """
    return _StepBuilder(network).network()


def _simplify(value: Value) -> Value:
    """Replace noise by its inference value, and a convolution that reads no later step by a `causal` op."""
    if value.op == "uniform":
        return expand([value], training=False)[0]
    if value.op == "reshape":
        return primitives.reshape(value.inputs[0], value.shape)
    if value.op in ("conv", "grouped_conv") and value.inputs[0].shape[1] == 1:
        line, kernel = value.inputs
        window = value.attrs["window"]
        if (window.before, window.after, window.strides) == ((0, window.span(1) - 1), (0, 0), (1, 1)):
            inputs = primitives.reshape(line, (ROWS, *line.shape[2:])), kernel
            causal = Value("causal", inputs, (ROWS, *value.shape[2:]), "float32", window=window)
            return primitives.reshape(causal, value.shape)
    return value


def _history_length(value: Value) -> int:
    """Return how many earlier steps a `causal` op reads, or 0 for any other op."""
    return int(value.attrs["window"].before[1]) if value.op == "causal" else 0


def _scanned_inputs(value: Value) -> list[Value]:
    """Return the sequences that a recurrent layer or a causal convolution runs along, if it is one."""
    if value.op in GATES and "mask" in value.attrs["given"]:
        return [value.inputs[0], value.inputs[3 + value.attrs["given"].index("mask")]]
    return [value.inputs[0]] if value.op in GATES or _history_length(value) else []


def _time_aligned_inputs(value: Value) -> list[Value]:
    """Return the inputs whose axis 1 is also `value`'s, such that no step of `value` reads a later one."""
    op, rank = value.op, len(value.shape)
    if op in GATES:
        return _scanned_inputs(value) if rank == 3 else []
    if op == "batched_matmul":  # Unless time is an axis of the stacks, it can only be the left one's lines.
        sources = [source for source in value.inputs[: 1 + (rank > 3)] if len(source.shape) == rank]
    elif op in _BROADCASTING or (op in _ALONG_LAST_AXIS and rank > 2):
        sources = [source for source in value.inputs if len(source.shape) == rank]
    elif op == "causal":
        sources = [value.inputs[0]]
    elif op == "embedding":
        sources = [value.inputs[1]]
    else:
        axis = value.attrs.get("axis", value.attrs.get("start", 0))
        keeps_axis_1 = op == "reshape" or value.attrs.get("axes", ())[1:2] == (1,) or axis > 1
        sources = list(value.inputs) if keeps_axis_1 else []
    return [v for v in sources if rank > 1 and v.has_rows and v.shape[:2] == value.shape[:2]]


def _is_last_slice(value: Value) -> bool:
    """Return whether `value` is `x[:, -1:]`."""
    if value.op != "slice" or value.attrs["axis"] != 1:
        return False
    return list(views.picked(value)[:2]) == [int(value.inputs[0].shape[1]) - 1]


class _StepBuilder:
    """Checks that a network can run one step at a time, lays out its state, and builds the step."""

    def __init__(self, network: Network) -> None:
        self.original = network
        self.outputs = rewrite((port.value for port in network.outputs), _simplify)
        self.order = topological(self.outputs)
        self.sequences = self._find_sequences()
        self._check()

        # A recurrent layer has a node for each of its results, and those nodes share its state.
        self.state_shapes: dict[object, Shape] = {}
        for value in self.order:
            if value.op in GATES:
                units = value.inputs[2].shape[:1]
                for name in value.attrs["how"].results[1:]:
                    self.state_shapes[self._state_key(value, name)] = units
            elif _history_length(value):
                self.state_shapes[value] = _history_length(value), value.inputs[0].shape[2]
        if not self.state_shapes:
            raise AdamasError("step is for models with a recurrent layer or a causal Conv1D. Use predict.")
        if any("state" in value.attrs["given"] for value in self.order if value.op in GATES):
            self.state_shapes[_STARTED] = (1,)
        self.old_state: dict[object, Value] = {}
        self.new_state: dict[object, Value] = {}

    @staticmethod
    def _state_key(value: Value, name: str) -> object:
        return value.inputs, value.attrs["how"], name

    def _find_sequences(self) -> set[Value]:
        """Return the values whose axis 1 is time: those that are aligned with a scanned input."""
        neighbours = defaultdict(list)
        for value in self.order:
            for source in _time_aligned_inputs(value):
                neighbours[value].append(source)
                neighbours[source].append(value)
        sequences = set()
        pending = [source for value in self.order for source in _scanned_inputs(value)]
        while pending:
            if (value := pending.pop()) not in sequences:
                sequences.add(value)
                pending += neighbours[value]
        return sequences

    def _check(self) -> None:
        """Raise unless each output of a step can be computed from that step's inputs and the state."""
        summaries = []
        for value in self.order:
            if value.op in GATES and value.attrs["how"].backwards:
                self._refuse(value, "reads the sequence backwards")
            allowed = _scanned_inputs(value) or _time_aligned_inputs(value)
            if not allowed and _is_last_slice(value):
                allowed = [value.inputs[0]]
            sums_over_time = value.op == "batched_matmul" and value.ndim == 3
            if sums_over_time and value.inputs[1] in self.sequences:
                allowed = []
            if any(source in self.sequences and source not in allowed for source in value.inputs):
                self._refuse(value, "mixes the times of a sequence, and is not causal")
            if value not in self.sequences:
                if any(source in self.sequences for source in value.inputs):
                    summaries.append(value)
            elif value.op != "parameter" and not self._is_time_invariant(value):
                self._refuse(value, "changes a sequence's length, or treats each time differently")
        for port in self.original.inputs:
            if UNKNOWN in self._step_shape(port.value):
                raise AdamasError(
                    f"This model cannot take one step at a time: in the input {describe(port.value.shape)}, "
                    "a length is None that is not the steps' time axis. Give it a number."
                )
        after_summaries = dependents(self.order, summaries)
        for value in self.order:
            is_over_time = value in self.sequences or _scanned_inputs(value)
            if is_over_time and not after_summaries.isdisjoint(value.inputs):
                self._refuse(value, "starts from the end of a sequence")

    def _step_shape(self, value: Value) -> Shape:
        """Return the shape of one row of `value` in a single step."""
        return value.shape[2:] if value in self.sequences else value.shape[1:]

    def _is_time_invariant(self, value: Value) -> bool:
        """Return whether an op on sequences keeps their length, and does the same at every step."""
        if value.op not in _BROADCASTING and not (value.op == "batched_matmul" and value.ndim > 3):
            return bool(_time_aligned_inputs(value)) or (value.op == "reshape" and value.shape[1] == 1)
        axis = 1 - value.ndim  # Time, counted from the end as broadcasting does.
        others = (v for v in value.inputs if v not in self.sequences)
        return all(len(v.shape) < -axis or v.shape[axis] == 1 for v in others)

    def _refuse(self, value: Value, reason: str) -> NoReturn:
        layers = self.original.layers
        outputs = zip(layers, rewrite((layer.output for layer in layers), _simplify), strict=True)
        names = (layer.name for layer, output in outputs if value in topological([output]))
        raise AdamasError(
            f"This model cannot take one step at a time: {next(names, f'a {value.op}')} {reason}. "
            "Give predict the whole sequence."
        )

    def network(self) -> Network:
        new: dict[Value, Value] = {}
        inputs = []
        for number, port in enumerate(self.original.inputs):
            step = input_value(number, self._step_shape(port.value))
            inputs.append(Port(port.name, step))
            new[port.value] = step[:, None] if port.value in self.sequences else step
        sizes = list(map(math.prod, self.state_shapes.values()))
        state = input_value(len(inputs), (sum(sizes),))
        start = 0
        for (key, shape), size in zip(self.state_shapes.items(), sizes, strict=True):
            self.old_state[key] = ops.reshape(state[:, start : start + size], (ROWS, *shape))
            start += size
        if _STARTED in self.state_shapes:
            self.new_state[_STARTED] = primitives.broadcast(constant(1), (ROWS, 1))

        for value in self.order:
            if value not in new:
                new[value] = self._step_of(value, [new[source] for source in value.inputs])
        outputs = [
            Port(port.name, new[value][:, 0] if value in self.sequences else new[value])
            for port, value in zip(self.original.outputs, self.outputs, strict=True)
        ]
        parts = [ops.reshape(self.new_state[key], (ROWS, -1)) for key in self.state_shapes]
        inputs.append(Port("state", state))
        outputs.append(Port("state", ops.concatenate(parts, 1)))
        return Network(tuple(inputs), tuple(outputs), self.original.weights, ())

    def _step_of(self, value: Value, inputs: list[Value]) -> Value:
        """Return the op `value` on `inputs`, whose sequences are one step long."""
        if value.op in GATES:
            return self._recurrent(value, inputs)
        if value.op == "causal":
            line = inputs[0]
            window = replace(value.attrs["window"], before=(0, 0))
            if _history_length(value):
                line = ops.concatenate([self.old_state[value], line], 1)
                self.new_state[value] = line[:, 1:]
            return windows.conv(line[:, None], inputs[1], window)[:, 0]
        if _is_last_slice(value) and value.inputs[0] in self.sequences:
            return inputs[0]
        shape = (ROWS, 1, *value.shape[2:]) if value in self.sequences else value.shape
        if value.op == "reshape":
            return primitives.reshape(inputs[0], shape)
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
