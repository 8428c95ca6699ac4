"""Recurrent layers as ONNX's RNN, GRU and LSTM, wherever those compute the same."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adamas.formats.onnx.writer.arithmetic import in_inference
from adamas.formats.onnx.writer.builder import FLOAT, INT32, INT64, Array, Builder, Operand
from adamas.formats.onnx.writer.moves import along_rows
from adamas.formats.onnx.writer.tensors import Result, Rule, Tensors
from adamas.graph.recurrent import GATES, Recurrence, as_scan
from adamas.graph.value import Value, constant

_KINDS = {"simple_rnn": "RNN", "gru": "GRU", "lstm": "LSTM"}
_GATE_ORDER = {"simple_rnn": [0], "gru": [0, 1, 2], "lstm": [0, 3, 1, 2]}
_ACTIVATIONS: Mapping[str, tuple[str, list[float], list[float]]] = {
    "tanh": ("Tanh", [], []),
    "sigmoid": ("Sigmoid", [], []),
    "relu": ("Relu", [], []),
    "linear": ("Affine", [1.0], [0.0]),
    "leaky_relu": ("LeakyRelu", [0.2], []),
    "elu": ("Elu", [1.0], []),
}
"""ONNX's name, alpha and beta."""


def _activations(how: Recurrence) -> list[str]:
    gate, own = how.recurrent_activation, how.activation
    return {"simple_rnn": [own], "gru": [gate, own], "lstm": [gate, own, own]}[how.cell]


def _attributes(how: Recurrence) -> dict[str, Any]:
    names, alphas, betas = zip(*(_ACTIVATIONS[name] for name in _activations(how)), strict=True)
    found = {
        "activations": list(names),
        "activation_alpha": [number for own in alphas for number in own],
        "activation_beta": [number for own in betas for number in own],
        "linear_before_reset": int(how.cell == "gru" and how.reset_after),
    }
    return {name: setting for name, setting in found.items() if setting}


def _weights(cell: str, kernel: Array, recurrent_kernel: Array, bias: Array | None = None) -> list[Operand]:
    def ordered(array: Array) -> Array:
        gates = np.split(array, GATES[cell], -1)
        return np.concatenate([gates[n] for n in _GATE_ORDER[cell]], -1)

    if bias is not None and bias.ndim == 1:
        bias = np.stack([bias, np.zeros_like(bias)])
    biases: Operand = "" if bias is None else ordered(bias).reshape(1, -1)
    return [ordered(kernel).T[None], ordered(recurrent_kernel).T[None], biases]


def _run(
    op: Builder,
    how: Recurrence,
    x: str,
    weights: list[Operand],
    initial: list[str],
    lengths: str,
    **more: Any,
) -> list[str]:
    """ONNX's tensors have time first, and an axis for the direction."""
    inputs = [op.transposed(x, [1, 0, 2]), *weights, lengths]
    inputs += [state and op("Unsqueeze", state, [0]) for state in initial]
    while isinstance(inputs[-1], str) and not inputs[-1]:
        inputs.pop()
    sequence, *states = op.several(len(how.results), _KINDS[how.cell], *inputs, **_attributes(how), **more)
    return [op.transposed(op("Squeeze", sequence, [1]), [1, 0, 2]), *(op("Squeeze", s, [0]) for s in states)]


def _run_masked(
    op: Builder, how: Recurrence, x: str, weights: list[Operand], initial: list[str], mask: str, units: int
) -> list[str]:
    """ONNX knows only padding at the end. So the real steps move to the front, in the order that they run.

    Afterwards each step takes the state that followed the real steps up to it.
    """
    real = op("Cast", mask, to=FLOAT)
    so_far = op("CumSum", real, np.int64(1), reverse=int(how.backwards))
    _, order = op.several(2, "TopK", op("Where", mask, op("Neg", so_far), -math.inf), op.length(real, 1))
    counts = op("ReduceSum", real, [1])
    lengths = op("Cast", op("Max", op("Squeeze", counts, [1]), 1), to=INT32)
    sequence, *states = _run(op, how, along_rows(op, x, order), weights, initial, lengths, hidden_size=units)
    sequence = along_rows(op, sequence, op("Cast", op("Relu", op("Sub", so_far, 1)), to=INT64))
    has_begun, has_any = op("Unsqueeze", op("Greater", so_far, 0), [2]), op("Greater", counts, 0)
    return [
        op("Where", has_begun, sequence, op("Unsqueeze", initial[0], [1]) if initial[0] else 0),
        *(op("Where", has_any, last, first or 0) for last, first in zip(states, initial, strict=True)),
    ]


def _recurrent(tensors: Tensors, value: Value) -> Result:
    how: Recurrence = value.attrs["how"]
    x, kernel, recurrent_kernel, *rest = value.inputs
    given = dict(zip(value.attrs["given"], rest, strict=True))
    if (key := (how, value.attrs["given"], value.inputs)) not in tensors.loops:
        wanted = [kernel, recurrent_kernel, *([given["bias"]] if "bias" in given else [])]
        arrays = [array for weight in wanted if (array := tensors.array(weight)) is not None]
        keeps_all = in_inference(given.get("kept", constant(1))) == constant(1)
        if len(arrays) < len(wanted) or not keeps_all or not set(_activations(how)) <= _ACTIVATIONS.keys():
            return as_scan(value)
        initial = [tensors.last(given[name]) if name in given else "" for name in how.results[1:]]
        common = tensors.op, how, tensors.last(x), _weights(how.cell, *arrays), initial
        units, direction = value.shape[-1], "reverse" if how.backwards else "forward"
        if "mask" in given:
            tensors.loops[key] = _run_masked(*common, tensors.last(given["mask"]), units)
        else:
            tensors.loops[key] = _run(*common, "", hidden_size=units, direction=direction)
    return tensors.loops[key][how.results.index(value.attrs["result"])]


RULES: Mapping[str, Rule] = dict.fromkeys(GATES, _recurrent)
