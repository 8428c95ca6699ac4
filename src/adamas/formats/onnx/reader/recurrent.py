"""RNN, GRU and LSTM, as our own composites. Their time-major axes are only a matter of `Flow.groups`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import is_zero, lifted
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.file import shown
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Flow, Known, Tensor, flowing, known
from adamas.graph import ops, primitives
from adamas.graph.recurrent import Recurrence, recurrent
from adamas.graph.value import Value

# For each of our gates, its place among ONNX's.
_GATES = {"simple_rnn": [0], "gru": [0, 1, 2], "lstm": [0, 2, 3, 1]}
_USUAL = {"simple_rnn": ["Tanh"], "gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"]}


def _weights(builder: Builder, how: Recurrence, side: int, *sources: Tensor | None) -> list[Value]:
    """The kernel, the recurrent kernel and any bias of one direction."""

    def ours(array: Array) -> Array:
        gates = np.split(array, len(_GATES[how.cell]))
        return np.concatenate([gates[place] for place in _GATES[how.cell]]).T

    values = []
    for slot, given in zip(("kernel", "recurrent_kernel", "bias"), sources, strict=True):
        if given is not None:
            array = (source := known(given, slot)).array[side]
            if slot == "bias":
                array = np.stack([ours(half) for half in np.split(array, 2)])
                array = array if how.cell == "gru" and how.reset_after else array.sum(0)
            else:
                array = ours(array)
            values.append(builder.weight("backward_" * side + slot, source, array))
    return values


def _first_states(builder: Builder, x: Flow, given: Tensor | None, layout: int) -> Value | None:
    """As (rows, directions, units), or None for zeros."""
    if given is None or (not given.array.any() if isinstance(given, Known) else is_zero(given.value)):
        return None
    order = [0, 1, 2] if layout else [1, 0, 2]
    if isinstance(given, Known):
        given = lifted(builder, given, given.shape, None if x.batch == 1 else order[0])
    return given.rows_first(order)


def _mask(x: Flow, lengths: Tensor | None, time_axis: int) -> Value | None:
    if isinstance(lengths, Flow):
        return primitives.positions(int(x.shape[time_axis])) < lengths.rows_first([0])[:, None]
    if lengths is not None and (lengths.array != int(x.shape[time_axis])).any():
        raise AdamasError("its sequence_lens are constant, and shorter than the sequences.")
    return None


def _register(name: str, cell: str) -> None:
    @operator(name)
    def convert(
        builder: Builder,
        data: Tensor,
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
    ) -> list[Flow]:
        x, sides = flowing(data), 1 + (direction == "bidirectional")
        if peepholes is not None and known(peepholes, "peepholes").array.any():
            raise AdamasError("peepholes are not supported.")
        units = recurrent_kernels.shape[-1]
        if len(x.shape) != 3 or kernels.shape[0] != sides or hidden_size not in (None, units):
            raise AdamasError(
                f"weights of shape {kernels.shape} do not fit its attributes and the input {x.shape}."
            )
        sequence, mask = x.rows_first([0, 1, 2] if layout else [1, 0, 2]), _mask(x, lengths, layout)
        firsts = [_first_states(builder, x, given, layout) for given in (states, carries)]
        results = []
        for side in range(sides):
            gate, activation = _activations(cell, activations, side)
            is_backwards = side == 1 or direction == "reverse"
            how = Recurrence(cell, activation, gate, cell != "gru" or bool(linear_before_reset), is_backwards)
            kernel, recurrent_kernel, *bias = _weights(builder, how, side, kernels, recurrent_kernels, biases)
            given = {"bias": next(iter(bias), None), "mask": mask}
            given |= {
                n: v if v is None else v[:, side] for n, v in zip(("state", "carry"), firsts, strict=True)
            }
            present = {name: value for name, value in given.items() if value is not None}
            results.append(
                [recurrent(how, r, [sequence, kernel, recurrent_kernel], present) for r in how.results]
            )
        steps, *lasts = (ops.concatenate(parts, -1) for parts in zip(*results, strict=True))
        steps = steps if mask is None else ops.where(mask[..., None], steps, 0)
        y = x.from_rows_first(steps, [0, 1, 2]).reshaped([x.batch, x.shape[layout], sides, units])
        ends = [x.from_rows_first(last, [0, 1]).reshaped([x.batch, sides, units]) for last in lasts]
        return (
            [y, *ends] if layout else [y.transposed([1, 2, 0, 3]), *(e.transposed([1, 0, 2]) for e in ends)]
        )


def _activations(cell: str, given: Sequence[str], side: int) -> tuple[str, str]:
    """That of the gates, and the other."""
    count = len(_USUAL[cell])
    names = _USUAL[cell] if isinstance(given, str) else given[side * count : (side + 1) * count]
    if len(names) != count or len(set(names[1:])) > 1:
        raise AdamasError(
            f"the activations {shown(given)} are not supported: those after the gates' must be one."
        )
    return "sigmoid" if count == 1 else names[0].lower(), names[-1].lower()


_register("RNN", "simple_rnn")
_register("GRU", "gru")
_register("LSTM", "lstm")
