"""The rules for recurrent layers: ONNX's RNN, GRU or LSTM where that computes the same, and else a Scan."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from adamas.formats.onnx.writer.arithmetic import inference_value
from adamas.formats.onnx.writer.builder import FLOAT, INT32, INT64, Array, GraphBuilder, Operand, TensorInfo
from adamas.formats.onnx.writer.converter import Converted, GraphConverter, Rule
from adamas.formats.onnx.writer.reshaping import gather_rows
from adamas.graph.recurrence.cells import GATES, Recurrence, as_scan
from adamas.graph.recurrence.scans import Body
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


def _activations(rnn: Recurrence) -> list[str]:
    gate, main = rnn.recurrent_activation, rnn.activation
    return {"simple_rnn": [main], "gru": [gate, main], "lstm": [gate, main, main]}[rnn.cell]


def _attributes(rnn: Recurrence) -> dict[str, Any]:
    names, alphas, betas = zip(*(_ACTIVATIONS[name] for name in _activations(rnn)), strict=True)
    attributes = {
        "activations": list(names),
        "activation_alpha": [number for numbers in alphas for number in numbers],
        "activation_beta": [number for numbers in betas for number in numbers],
        "linear_before_reset": int(rnn.cell == "gru" and rnn.reset_after),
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
    op: GraphBuilder,
    rnn: Recurrence,
    x: str,
    weights: list[Operand],
    initial: list[str],
    lengths: str,
    **extra: Any,
) -> list[str]:
    """Add the recurrent node, and return the output sequence and the final states in Adamas's layout.

    An empty string stands for an absent initial state or absent `lengths`.
    """
    inputs = [op.transposed(x, [1, 0, 2]), *weights, lengths]
    inputs += [state and op("Unsqueeze", state, [0]) for state in initial]
    while isinstance(inputs[-1], str) and not inputs[-1]:
        inputs.pop()
    attributes = _attributes(rnn) | extra
    sequence, *states = op.multi_output(len(rnn.results), _OP_TYPES[rnn.cell], *inputs, **attributes)
    return [op.transposed(op("Squeeze", sequence, [1]), [1, 0, 2]), *(op("Squeeze", s, [0]) for s in states)]


def _run_masked(
    op: GraphBuilder,
    rnn: Recurrence,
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
    real_so_far = op("CumSum", real, np.int64(1), reverse=int(rnn.backwards))
    _, order = op.multi_output(
        2, "TopK", op("Where", mask, op("Neg", real_so_far), -math.inf), op.length(real, 1)
    )
    counts = op("ReduceSum", real, [1])
    lengths = op("Cast", op("Max", op("Squeeze", counts, [1]), 1), to=INT32)
    sequence, *states = _run(op, rnn, gather_rows(op, x, order), weights, initial, lengths, hidden_size=units)
    sequence = gather_rows(op, sequence, op("Cast", op("Relu", op("Sub", real_so_far, 1)), to=INT64))
    has_begun = op("Unsqueeze", op("Greater", real_so_far, 0), [2])
    has_any = op("Greater", counts, 0)
    return [
        op("Where", has_begun, sequence, op("Unsqueeze", initial[0], [1]) if initial[0] else 0),
        *(op("Where", has_any, last, first or 0) for last, first in zip(states, initial, strict=True)),
    ]


def _recurrent(op: GraphConverter, value: Value) -> Converted:
    rnn: Recurrence = value.attrs["how"]
    x, kernel, recurrent_kernel, *rest = value.inputs
    optional = dict(zip(value.attrs["given"], rest, strict=True))
    key = rnn, value.attrs["given"], value.inputs  # The nodes of one layer's results share a loop.
    if key not in op.loop_results:
        weights = [kernel, recurrent_kernel, *([optional["bias"]] if "bias" in optional else [])]
        arrays = [array for weight in weights if (array := op.constant_array(weight)) is not None]
        has_no_dropout = inference_value(optional.get("kept", constant(1))) == constant(1)
        has_known_activations = set(_activations(rnn)) <= _ACTIVATIONS.keys()
        if len(arrays) < len(weights) or not has_no_dropout or not has_known_activations:
            return as_scan(value)
        initial = [op.tensor(optional[name]) if name in optional else "" for name in rnn.results[1:]]
        common = op, rnn, op.tensor(x), _weights(rnn.cell, *arrays), initial
        units = value.shape[-1]
        direction = "reverse" if rnn.backwards else "forward"
        if "mask" in optional:
            op.loop_results[key] = _run_masked(*common, op.tensor(optional["mask"]), units)
        else:
            op.loop_results[key] = _run(*common, "", hidden_size=units, direction=direction)
    return op.loop_results[key][rnn.results.index(value.attrs["result"])]


def _value_infos(names: Sequence[str], values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    element_types = {"float32": FLOAT, "bool": onnx.TensorProto.BOOL}
    return [
        TensorInfo(name, element_types[v.dtype], v.shape).value_info()
        for name, v in zip(names, values, strict=True)
    ]


def _scan(op: GraphConverter, value: Value) -> Converted:
    """Add a Scan, whose outputs are the final states and then the first state's value at every step."""
    outer = [op.tensor(source) for source in value.inputs]
    body: Body = value.attrs["body"]
    step_inputs = [*body.states, *body.items]
    results = [*body.following, body.following[0]]
    inputs = [op.name("step") for _ in step_inputs]
    # The body is built at the end of the outer graph, so that names stay unique, and then cut out of it.
    first_node = len(op.nodes)
    parameters = dict(zip(body.parameters, [*inputs, *outer[len(step_inputs) :]], strict=True))
    inner = GraphConverter(op, op.rules, {}, parameters)
    inner.convert(results)
    outputs = [op("Identity", inner.tensor(result)) for result in results]
    graph = helper.make_graph(
        op.nodes[first_node:], "step", _value_infos(inputs, step_inputs), _value_infos(outputs, results)
    )
    del op.nodes[first_node:]
    count = len(body.items)
    direction = int(value.attrs["backwards"])
    sequences = [op.transposed(name, [1, 0, 2]) for name in outer[len(body.states) : len(step_inputs)]]
    *states, sequence = op.multi_output(
        len(results),
        "Scan",
        *outer[: len(body.states)],
        *sequences,
        body=graph,
        num_scan_inputs=count,
        scan_input_directions=[direction] * count,
        scan_output_directions=[direction],
    )
    op.loop_results[value] = [*states, op.transposed(sequence, [1, 0, 2])]
    return states[0]


RULES: Mapping[str, Rule] = {
    **dict.fromkeys(GATES, _recurrent),
    "scan": _scan,
    "final": lambda op, value: op.loop_results[value.inputs[0]][value.attrs["state"]],
    "history": lambda op, value: op.loop_results[value.inputs[0]][-1],
}
