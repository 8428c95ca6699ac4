"""A network over sequences, turned into one that takes a single step, and its memory of those before.

The step's outputs are the last ones that the whole network gives for the sequence so far. So every op between
the inputs and the outputs must leave the times apart, except for forward recurrent layers and causal
convolutions, whose memories make up the state.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NoReturn

from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views, windows
from adamas.graph.composites import expand
from adamas.graph.recurrent import GATES, recurrent
from adamas.graph.value import ELEMENTWISE, ROWS, UNKNOWN, Shape, Value, constant, describe
from adamas.graph.walk import dependents, rewrite, topological
from adamas.nn.network import Network, Port, input_value

_BROADCASTING = ELEMENTWISE | {"broadcast", "dropout", "if_training"}
_OF_THE_LAST_AXIS = frozenset({"softmax", "matmul", "batch_norm"})


def one_step(network: Network) -> Network:
    """Its inputs and outputs are `network`'s, less their time axes, and then the state."""
    return _Stepper(network).network()


def _plainer(value: Value) -> Value:
    """Noise becomes its inference value, and a convolution whose window ends at the present a `causal`."""
    if value.op == "uniform":
        return expand([value], training=False)[0]
    if value.op == "reshape":
        return primitives.reshape(value.inputs[0], value.shape)
    if value.op in ("conv", "grouped_conv") and value.inputs[0].shape[1] == 1:
        (line, kernel), window = value.inputs, value.attrs["window"]
        if (window.before, window.after, window.strides) == ((0, window.span(1) - 1), (0, 0), (1, 1)):
            inputs = primitives.reshape(line, (ROWS, *line.shape[2:])), kernel
            causal = Value("causal", inputs, (ROWS, *value.shape[2:]), "float32", window=window)
            return primitives.reshape(causal, value.shape)
    return value


def _past(value: Value) -> int:
    """How many earlier times a `causal` reads."""
    return int(value.attrs["window"].before[1]) if value.op == "causal" else 0


def _given(value: Value) -> dict[str, Value]:
    return dict(zip(value.attrs["given"], value.inputs[3:], strict=True))


def _sequences_of(value: Value) -> list[Value]:
    """Those that a recurrent layer or a causal convolution reads."""
    if _past(value):
        return [value.inputs[0]]
    return (
        [value.inputs[0], *(v for n, v in _given(value).items() if n == "mask")] if value.op in GATES else []
    )


def _aligned(value: Value) -> list[Value]:
    """The inputs whose axis 1 is `value`'s own, and of which no entry depends on a later one."""
    op, rank = value.op, len(value.shape)
    if op in GATES:
        return _sequences_of(value) if rank == 3 else []
    if op in _BROADCASTING or (op in _OF_THE_LAST_AXIS and rank > 2):
        sources = [source for source in value.inputs if len(source.shape) == rank]
    elif op in ("causal", "embedding"):
        sources = [value.inputs[op == "embedding"]]
    else:
        axis = value.attrs.get("axis", value.attrs.get("start", 0))
        keeps_it = op == "reshape" or value.attrs.get("axes", ())[1:2] == (1,) or axis > 1
        sources = list(value.inputs) if keeps_it else []
    return [v for v in sources if rank > 1 and v.has_rows and v.shape[:2] == value.shape[:2]]


def _is_last(value: Value) -> bool:
    """Whether it is `x[:, -1:]`."""
    if value.op != "slice" or value.attrs["axis"] != 1:
        return False
    return list(views.picked(value)[:2]) == [int(value.inputs[0].shape[1]) - 1]


class _Stepper:
    def __init__(self, network: Network) -> None:
        self.whole = network
        self.outputs = rewrite((port.value for port in network.outputs), _plainer)
        self.order = topological(self.outputs)
        self.timed = self._sequences()
        self._check()

        # A recurrent layer is a node for each of its results, and they share its memories.
        self.memories: dict[object, Shape] = {}
        for value in self.order:
            if value.op in GATES:
                units = value.inputs[2].shape[:1]
                self.memories |= {self._key(value, name): units for name in value.attrs["how"].results[1:]}
            elif _past(value):
                self.memories[value] = _past(value), value.inputs[0].shape[2]
        if not self.memories:
            raise AdamasError("step is for models with a recurrent layer or a causal Conv1D. Use predict.")
        if any("state" in value.attrs["given"] for value in self.order if value.op in GATES):
            self.memories["has begun"] = (1,)
        self.before: dict[object, Value] = {}
        self.after: dict[object, Value] = {}

    @staticmethod
    def _key(value: Value, name: str) -> object:
        return value.inputs, value.attrs["how"], name

    def _sequences(self) -> set[Value]:
        """The values whose axis 1 is time."""
        neighbours = defaultdict(list)
        for value in self.order:
            for source in _aligned(value):
                neighbours[value].append(source)
                neighbours[source].append(value)
        found, waiting = set(), [source for value in self.order for source in _sequences_of(value)]
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                waiting += neighbours[value]
        return found

    def _check(self) -> None:
        ends = []
        for value in self.order:
            if value.op in GATES and value.attrs["how"].backwards:
                self._refuse(value, "reads the sequence backwards")
            along = _sequences_of(value) or _aligned(value) or value.inputs[: _is_last(value)]
            if any(source in self.timed and source not in along for source in value.inputs):
                self._refuse(value, "mixes the times of a sequence, and is not causal")
            if value not in self.timed:
                ends += [value] * any(source in self.timed for source in value.inputs)
            elif value.op != "parameter" and not self._is_the_same_at_all_times(value):
                self._refuse(value, "changes a sequence's length, or treats each time differently")
        for port in self.whole.inputs:
            if UNKNOWN in port.value.shape[1 + (port.value in self.timed) :]:
                raise AdamasError(
                    f"This model cannot take one step at a time: in the input {describe(port.value.shape)}, "
                    "a length is None that is not the steps' time axis. Give it a number."
                )
        late = dependents(self.order, ends)
        for value in self.order:
            if (value in self.timed or _sequences_of(value)) and not late.isdisjoint(value.inputs):
                self._refuse(value, "starts from the end of a sequence")

    def _is_the_same_at_all_times(self, value: Value) -> bool:
        if value.op not in _BROADCASTING:
            return bool(_aligned(value)) or (value.op == "reshape" and value.shape[1] == 1)
        axis, others = 1 - len(value.shape), (v for v in value.inputs if v not in self.timed)
        return all(len(v.shape) < -axis or v.shape[axis] == 1 for v in others)

    def _refuse(self, value: Value, reason: str) -> NoReturn:
        layers = self.whole.layers
        outputs = zip(layers, rewrite((layer.output for layer in layers), _plainer), strict=True)
        names = (layer.name for layer, output in outputs if value in topological([output]))
        raise AdamasError(
            f"This model cannot take one step at a time: {next(names, f'a {value.op}')} {reason}. "
            "Give predict the whole sequence."
        )

    def network(self) -> Network:
        new: dict[Value, Value] = {}
        inputs = []
        for number, port in enumerate(self.whole.inputs):
            is_timed = port.value in self.timed
            inputs.append(Port(port.name, own := input_value(number, port.value.shape[1 + is_timed :])))
            new[port.value] = own[:, None] if is_timed else own
        sizes = list(map(math.prod, self.memories.values()))
        state, start = input_value(len(inputs), (sum(sizes),)), 0
        for (key, shape), size in zip(self.memories.items(), sizes, strict=True):
            self.before[key] = ops.reshape(state[:, start : start + size], (ROWS, *shape))
            start += size
        if "has begun" in self.memories:
            self.after["has begun"] = primitives.broadcast(constant(1), (ROWS, 1))

        for value in self.order:
            if value not in new:
                new[value] = self._now(value, [new[source] for source in value.inputs])
        outputs = [
            Port(port.name, new[value][:, 0] if value in self.timed else new[value])
            for port, value in zip(self.whole.outputs, self.outputs, strict=True)
        ]
        following = ops.concatenate([ops.reshape(self.after[key], (ROWS, -1)) for key in self.memories], 1)
        return Network(
            (*inputs, Port("state", state)), (*outputs, Port("state", following)), self.whole.weights, ()
        )

    def _now(self, value: Value, inputs: list[Value]) -> Value:
        if value.op in GATES:
            return self._recurrent(value, inputs)
        if value.op == "causal":
            line, window = inputs[0], replace(value.attrs["window"], before=(0, 0))
            if _past(value):
                line = ops.concatenate([self.before[value], line], 1)
                self.after[value] = line[:, 1:]
            return windows.conv(line[:, None], inputs[1], window)[:, 0]
        if _is_last(value) and value.inputs[0] in self.timed:
            return inputs[0]
        shape = (ROWS, 1, *value.shape[2:]) if value in self.timed else value.shape
        if value.op == "reshape":
            return primitives.reshape(inputs[0], shape)
        return Value(value.op, inputs, shape, value.dtype, **value.attrs)

    def _recurrent(self, value: Value, inputs: list[Value]) -> Value:
        how, given = value.attrs["how"], dict(zip(value.attrs["given"], inputs[3:], strict=True))
        for name in how.results[1:]:
            kept = self.before[self._key(value, name)]
            given[name] = (
                ops.where(self.before["has begun"] > 0, kept, given[name]) if name in given else kept
            )
        for name in how.results[1:]:
            self.after[self._key(value, name)] = recurrent(how, name, inputs[:3], given)
        return recurrent(how, value.attrs["result"], inputs[:3], given)
