"""The rule for recurrent layers: ONNX's RNN, GRU or LSTM where that computes the same, and else a scan."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adamas.formats.onnx.writer.arithmetic import inference_value
from adamas.formats.onnx.writer.builder import FLOAT, INT32, INT64, Array, Builder, Operand
from adamas.formats.onnx.writer.converter import Converted, GraphConverter, Rule
from adamas.formats.onnx.writer.reshaping import gather_along_rows
from adamas.graph.recurrent import GATES, Recurrence, as_scan
from adamas.graph.value import Value, constant

_OP_TYPES = {"simple_rnn": "RNN", "gru": "GRU", "lstm": "LSTM"}
_GATE_ORDER = {"simple_rnn": [0], "gru": [0, 1, 2], "lstm": [0, 3, 1, 2]}
_ACTIVATIONS: Mapping[str, tuple[str, list[float], list[float]]] = {
    "tanh": ("Tanh", [], []),
    "sigmoid": ("Sigmoid", [], []),
    "relu": ("Relu", [], []),
    "linear": ("Affine", [1.0], [0.0]),
    "leaky_relu": ("LeakyRelu", [0.2], []),
    "elu": ("Elu", [1.0], []),
}
"""For each activation, ONNX's name for it and its alpha and beta, if it takes them."""


def _activations(recurrence: Recurrence) -> list[str]:
    gate, main = recurrence.recurrent_activation, recurrence.activation
    return {"simple_rnn": [main], "gru": [gate, main], "lstm": [gate, main, main]}[recurrence.cell]


def _attributes(recurrence: Recurrence) -> dict[str, Any]:
    names, alphas, betas = zip(*(_ACTIVATIONS[name] for name in _activations(recurrence)), strict=True)
    attributes = {
        "activations": list(names),
        "activation_alpha": [number for numbers in alphas for number in numbers],
        "activation_beta": [number for numbers in betas for number in numbers],
        "linear_before_reset": int(recurrence.cell == "gru" and recurrence.reset_after),
    }
    return {name: setting for name, setting in attributes.items() if setting}


def _weights(cell: str, kernel: Array, recurrent_kernel: Array, bias: Array | None = None) -> list[Operand]:
    """Return ONNX's inputs W, R and B, which have another order of gates and an axis for the direction."""

    def ordered(array: Array) -> Array:
        gates = np.split(array, GATES[cell], -1)
        return np.concatenate([gates[n] for n in _GATE_ORDER[cell]], -1)

    if bias is not None and bias.ndim == 1:
        bias = np.stack([bias, np.zeros_like(bias)])
    biases: Operand = "" if bias is None else ordered(bias).reshape(1, -1)
    return [ordered(kernel).T[None], ordered(recurrent_kernel).T[None], biases]


def _run(
    op: Builder,
    recurrence: Recurrence,
    x: str,
    weights: list[Operand],
    initial: list[str],
    lengths: str,
    **extra_attributes: Any,
) -> list[str]:
    """Add the recurrent node, and return the output sequence and the final states in Adamas's layout.

    An empty string stands for an absent initial state or absent `lengths`.
    """
    inputs = [op.transposed(x, [1, 0, 2]), *weights, lengths]
    inputs += [state and op("Unsqueeze", state, [0]) for state in initial]
    while isinstance(inputs[-1], str) and not inputs[-1]:
        inputs.pop()
    sequence, *states = op.multi_output(
        len(recurrence.results),
        _OP_TYPES[recurrence.cell],
        *inputs,
        **_attributes(recurrence),
        **extra_attributes,
    )
    return [op.transposed(op("Squeeze", sequence, [1]), [1, 0, 2]), *(op("Squeeze", s, [0]) for s in states)]


def _run_masked(
    op: Builder,
    recurrence: Recurrence,
    x: str,
    weights: list[Operand],
    initial: list[str],
    mask: str,
    units: int,
) -> list[str]:
    """Like `_run` for a masked sequence, although ONNX knows only padding at the end.

    The real steps are moved to the front, in the order in which they run. Afterwards each step takes the
    state that followed the real steps up to it.
    """
    real = op("Cast", mask, to=FLOAT)
    real_so_far = op("CumSum", real, np.int64(1), reverse=int(recurrence.backwards))
    _, order = op.multi_output(
        2, "TopK", op("Where", mask, op("Neg", real_so_far), -math.inf), op.length(real, 1)
    )
    counts = op("ReduceSum", real, [1])
    lengths = op("Cast", op("Max", op("Squeeze", counts, [1]), 1), to=INT32)
    sequence, *states = _run(
        op, recurrence, gather_along_rows(op, x, order), weights, initial, lengths, hidden_size=units
    )
    sequence = gather_along_rows(op, sequence, op("Cast", op("Relu", op("Sub", real_so_far, 1)), to=INT64))
    has_begun = op("Unsqueeze", op("Greater", real_so_far, 0), [2])
    has_any = op("Greater", counts, 0)
    return [
        op("Where", has_begun, sequence, op("Unsqueeze", initial[0], [1]) if initial[0] else 0),
        *(op("Where", has_any, last, first or 0) for last, first in zip(states, initial, strict=True)),
    ]


def _recurrent(converter: GraphConverter, value: Value) -> Converted:
    recurrence: Recurrence = value.attrs["how"]
    x, kernel, recurrent_kernel, *rest = value.inputs
    optional = dict(zip(value.attrs["given"], rest, strict=True))
    key = recurrence, value.attrs["given"], value.inputs  # The nodes of one layer's results share a loop.
    if key not in converter.loop_results:
        weights = [kernel, recurrent_kernel, *([optional["bias"]] if "bias" in optional else [])]
        arrays = [array for weight in weights if (array := converter.constant_array(weight)) is not None]
        has_no_dropout = inference_value(optional.get("kept", constant(1))) == constant(1)
        if (
            len(arrays) < len(weights)
            or not has_no_dropout
            or not set(_activations(recurrence)) <= _ACTIVATIONS.keys()
        ):
            return as_scan(value)
        initial = [
            converter.tensor(optional[name]) if name in optional else "" for name in recurrence.results[1:]
        ]
        common = converter.op, recurrence, converter.tensor(x), _weights(recurrence.cell, *arrays), initial
        units = value.shape[-1]
        direction = "reverse" if recurrence.backwards else "forward"
        if "mask" in optional:
            converter.loop_results[key] = _run_masked(*common, converter.tensor(optional["mask"]), units)
        else:
            converter.loop_results[key] = _run(*common, "", hidden_size=units, direction=direction)
    return converter.loop_results[key][recurrence.results.index(value.attrs["result"])]


RULES: Mapping[str, Rule] = dict.fromkeys(GATES, _recurrent)
