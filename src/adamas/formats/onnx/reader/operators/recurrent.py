"""RNN, GRU and LSTM, which become the graph's own recurrent ops. Their time-major layout moves no data."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import is_zero, with_rows_along
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.protobuf import printable
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, require_constant
from adamas.graph import ops
from adamas.graph.recurrence.cells import Recurrence, recurrent
from adamas.graph.value import Value

# For each of Adamas's gates, its position among ONNX's.
_GATE_ORDER = {"simple_rnn": [0], "gru": [0, 1, 2], "lstm": [0, 2, 3, 1]}
_DEFAULT_ACTIVATIONS = {
    "simple_rnn": ["Tanh"],
    "gru": ["Sigmoid", "Tanh"],
    "lstm": ["Sigmoid", "Tanh", "Tanh"],
}


def _direction_weights(
    builder: NetworkBuilder, rnn: Recurrence, index: int, *sources: Tensor | None
) -> dict[str, Value]:
    """Declare one direction's kernel, recurrent kernel and bias, if it has one, and return them by name."""
    order = _GATE_ORDER[rnn.cell]

    def to_keras_layout(array: Array) -> Array:
        gates = np.split(array, len(order))
        return np.concatenate([gates[index] for index in order]).T

    weights = {}
    for name, tensor in zip(("kernel", "recurrent_kernel", "bias"), sources, strict=True):
        if tensor is None:
            continue
        source = require_constant(tensor, name)
        array = source.array[index]
        if name == "bias":  # ONNX has one bias for the input and one for the state.
            array = np.stack([to_keras_layout(half) for half in np.split(array, 2)])
            if not (rnn.cell == "gru" and rnn.reset_after):
                array = array.sum(0)
        else:
            array = to_keras_layout(array)
        weights[name] = builder.weight(f"backward_{name}" if index else name, source, array)
    return weights


def _initial_states(builder: NetworkBuilder, x: Dynamic, states: Tensor | None, layout: int) -> Value | None:
    """Return initial states with shape (rows, directions, units), or None if they are absent or zero."""
    if states is None or (not states.array.any() if isinstance(states, Constant) else is_zero(states.value)):
        return None
    order = [0, 1, 2] if layout else [1, 0, 2]
    return with_rows_along(builder, states, None if x.batch == 1 else order[0]).rows_first(order)


def _mask(x: Dynamic, lengths: Tensor | None, time_axis: int) -> Value | None:
    """Return the mask that the input `sequence_lens` stands for, or None if every step is real."""
    if isinstance(lengths, Dynamic):
        return x.shapes.positions(x.shape[time_axis]) < lengths.rows_first([0])[:, None]
    if lengths is not None and (lengths.array != int(x.shape[time_axis])).any():
        raise AdamasError("its sequence_lens are constant, and shorter than the sequences.")
    return None


def _register(name: str, cell: str) -> None:
    @operator(name)
    def convert(
        builder: NetworkBuilder,
        x: Dynamic,
        kernels: Tensor,
        recurrent_kernels: Tensor,
        biases: Tensor | None = None,
        lengths: Tensor | None = None,
        states: Tensor | None = None,
        carries: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        activations: Literal["Tanh", "Sigmoid", "Relu", "Softplus"] = "Tanh",
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None,
        input_forget: Literal[0] = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> list[Dynamic]:
        directions = 2 if direction == "bidirectional" else 1
        if peepholes is not None and require_constant(peepholes, "peepholes").array.any():
            raise AdamasError("peepholes are not supported.")
        units = recurrent_kernels.shape[-1]
        if x.ndim != 3 or kernels.shape[0] != directions or hidden_size not in (None, units):
            raise AdamasError(
                f"weights of shape {kernels.shape} do not fit its attributes and the input {x.shape}."
            )
        sequence = x.rows_first([0, 1, 2] if layout else [1, 0, 2])
        mask = _mask(x, lengths, layout)
        initial = {
            "state": _initial_states(builder, x, states, layout),
            "carry": _initial_states(builder, x, carries, layout),
        }
        results = []
        for index in range(directions):
            gate, activation = _activations(cell, activations, index)
            is_backwards = index == 1 or direction == "reverse"
            rnn = Recurrence(cell, activation, gate, cell != "gru" or bool(linear_before_reset), is_backwards)
            optional = _direction_weights(builder, rnn, index, kernels, recurrent_kernels, biases)
            required = [sequence, optional.pop("kernel"), optional.pop("recurrent_kernel")]
            if mask is not None:
                optional["mask"] = mask
            optional |= {key: value[:, index] for key, value in initial.items() if value is not None}
            results.append([recurrent(rnn, result, required, optional) for result in rnn.results])
        steps, *finals = (ops.concatenate(parts, -1) for parts in zip(*results, strict=True))
        steps = steps if mask is None else ops.where(mask[..., None], steps, 0)
        y = x.from_rows_first(steps, [0, 1, 2]).reshaped([x.batch, x.shape[layout], directions, units])
        final_states = [
            x.from_rows_first(last, [0, 1]).reshaped([x.batch, directions, units]) for last in finals
        ]
        if layout:
            return [y, *final_states]
        return [y.transposed([1, 2, 0, 3]), *(state.transposed([1, 0, 2]) for state in final_states)]


def _activations(cell: str, attribute: Sequence[str], index: int) -> tuple[str, str]:
    """Return the names of one direction's gate activation and main activation."""
    count = len(_DEFAULT_ACTIVATIONS[cell])
    names = _DEFAULT_ACTIVATIONS[cell] if isinstance(attribute, str) else attribute[index * count :][:count]
    if len(names) != count or len(set(names[1:])) > 1:
        raise AdamasError(
            f"the activations {printable(attribute)} are not supported: those after the gates' must be one."
        )
    return "sigmoid" if count == 1 else names[0].lower(), names[-1].lower()


_register("RNN", "simple_rnn")
_register("GRU", "gru")
_register("LSTM", "lstm")
