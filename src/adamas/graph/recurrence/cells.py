"""Recurrent layers as composites, with Keras's gates and weight layouts, and how each expands to a scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.recurrence import scans
from adamas.graph.value import ROWS, Shape, Value, constant, describe

GATES = {"simple_rnn": 1, "gru": 3, "lstm": 4}
OPTIONAL = ("bias", "mask", "kept", "state", "carry")
"""The inputs that may follow the sequence and the two kernels. `kept` scales the state that the gates see."""


@dataclass(frozen=True)
class Recurrence:
    """The settings of a recurrent layer."""

    cell: str
    activation: str = "tanh"
    recurrent_activation: str = "sigmoid"
    reset_after: bool = True
    backwards: bool = False
    """Whether it runs from the last step to the first. Its results line up with its input either way."""

    @property
    def results(self) -> tuple[str, ...]:
        """The names of the results that the layer has."""
        return ("sequence", "state", "carry") if self.cell == "lstm" else ("sequence", "state")

    def bias_shape(self, units: int) -> Shape:
        width = GATES[self.cell] * units
        return (2, width) if self.cell == "gru" and self.reset_after else (width,)


def recurrent(how: Recurrence, result: str, inputs: Sequence[Value], given: Mapping[str, Value]) -> Value:
    """Return the `result` of a recurrent layer, which is one of `how.results`.

    `inputs` are the sequence, the kernel and the recurrent kernel. `given` has any of `OPTIONAL`.
    """
    x, kernel, recurrent_kernel = inputs
    if len(x.shape) != 3 or not x.has_rows:
        raise AdamasError(f"Expected sequences of shape (rows, time, features), but got {describe(x.shape)}.")
    if result not in how.results or not {how.activation, how.recurrent_activation} <= ops.ACTIVATIONS.keys():
        raise AdamasError(f"There is no result {result[:60]!r} of {repr(how)[:200]}.")
    units = max(recurrent_kernel.shape[:1], default=1)
    width, state = GATES[how.cell] * units, (ROWS, units)
    wanted = {
        "kernel": (x.shape[2], width),
        "recurrent_kernel": (units, width),
        "bias": how.bias_shape(units),
    }
    wanted |= {"mask": x.shape[:2], "kept": state, **dict.fromkeys(how.results[1:], state)}
    for name, value in {"kernel": kernel, "recurrent_kernel": recurrent_kernel, **given}.items():
        if units < 1 or value.shape != wanted.get(name) or (value.dtype == "bool") != (name == "mask"):
            shapes = describe(wanted.get(name, ())), describe(value.shape)
            raise AdamasError(f"Its {name} must have shape {shapes[0]}, but has {shapes[1]}.")
    names = tuple(name for name in OPTIONAL if name in given)
    shape = (*x.shape[:2], units) if result == "sequence" else state
    sources = (*inputs, *(given[name] for name in names))
    return Value(how.cell, sources, shape, "float32", how=how, result=result, given=names)


def as_scan(value: Value) -> Value:
    """Expand a recurrent layer. The input's share of every step's gates is one product before the loop."""
    how: Recurrence = value.attrs["how"]
    x, kernel, recurrent_kernel, *rest = value.inputs
    given = dict(zip(value.attrs["given"], rest, strict=True))
    projected, recurrent_bias = x @ kernel, None
    if (bias := given.get("bias")) is not None:
        if len(bias.shape) == 2:
            bias, recurrent_bias = bias[0], bias[1]
        projected = projected + bias
    cell = _Cell(how, recurrent_kernel, recurrent_bias, given.get("kept"))

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        new = _CELLS[how.cell](cell, items[0], *states)
        if "mask" in given:
            new = [ops.where(items[1], after, before) for after, before in zip(new, states, strict=True)]
        return new, new[:1]

    zeros = primitives.broadcast(constant(0), (ROWS, cell.units))
    masks = [given["mask"][..., None]] if "mask" in given else []
    initial = [given.get(name, zeros) for name in how.results[1:]]
    finals, histories = scans.scan(step, initial, [projected, *masks], backwards=how.backwards)
    return [*histories, *finals][how.results.index(value.attrs["result"])]


class _Cell:
    """Has a method for each layer's step, from the projected input and the states to the next states."""

    def __init__(self, how: Recurrence, kernel: Value, bias: Value | None, kept: Value | None) -> None:
        self.activation = ops.ACTIVATIONS[how.activation]
        self.gate = ops.ACTIVATIONS[how.recurrent_activation]
        self.reset_after, self.kernel, self.bias = how.reset_after, kernel, bias
        self.units = kernel.shape[0]
        self.kept = None if kept is None or _is_ones(kept) else kept

    def dropped(self, state: Value) -> Value:
        """Return the state as the gates see it, after recurrent dropout."""
        return state if self.kept is None else state * self.kept

    def split(self, gates: Value) -> list[Value]:
        return [gates[:, start : start + self.units] for start in range(0, gates.shape[1], self.units)]

    def simple_rnn(self, x: Value, state: Value) -> list[Value]:
        return [self.activation(self.dropped(state) @ self.kernel + x)]

    def lstm(self, x: Value, state: Value, carry: Value) -> list[Value]:
        input_gate, forget_gate, candidate, output_gate = self.split(self.dropped(state) @ self.kernel + x)
        carry = self.gate(forget_gate) * carry + self.gate(input_gate) * self.activation(candidate)
        return [self.gate(output_gate) * self.activation(carry), carry]

    def gru(self, x: Value, state: Value) -> list[Value]:
        dropped, gated = self.dropped(state), 2 * self.units
        product = dropped @ (self.kernel if self.reset_after else self.kernel[:, :gated])
        from_input, from_state = (
            self.split(x),
            self.split(product if self.bias is None else product + self.bias),
        )
        update, reset = self.gate(from_input[0] + from_state[0]), self.gate(from_input[1] + from_state[1])
        recalled = reset * from_state[2] if self.reset_after else (reset * dropped) @ self.kernel[:, gated:]
        return [update * state + (1 - update) * self.activation(from_input[2] + recalled)]


_CELLS: Mapping[str, Callable[..., list[Value]]] = {name: getattr(_Cell, name) for name in GATES}


def _is_ones(value: Value) -> bool:
    return value.op == "broadcast" and value.inputs[0] == constant(1)
