"""Turning the graph of one row into a network's graph, which takes any number of rows.

A value that depends on the inputs gains `ROWS`. That replaces its first axis if the length there is 1, and
otherwise goes in front. So the usual ops stay as they are, and one that works along its first axis moves on
to the second. The result computes each row alone, whatever the graph would have done with a batch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.native.node_json import OPS
from adamas.graph import ops, views
from adamas.graph.primitives import broadcast, reshape
from adamas.graph.products import batched_matmul
from adamas.graph.recurrence.cells import GATES
from adamas.graph.recurrence.scans import Body
from adamas.graph.rows import with_row_count
from adamas.graph.value import ELEMENTWISE, ROWS, Shape, Value, matmul
from adamas.graph.walk import topological

MAX_UNROLLED_STEPS = 256

_STORED_OPS = {each.graph_name for each in OPS.values()} | {"grouped_conv"}
_ONLY_FOR_ROWS = (
    *("conv", "grouped_conv", "conv_transpose", "max_pool", "average_pool"),
    *("attention", "attention_weights", *GATES),
)
"""In a network these have rows, even if they read only weights and constants."""


class Batcher:
    """Gives each value of a graph its counterpart in the network."""

    def __init__(self, parameters: Mapping[Value, Value]) -> None:
        self._new = dict(parameters)
        self._unrolled: dict[Value, tuple[list[Value], list[dict[Value, Value]]]] = {}

    def __call__(self, output: Value) -> Value:
        for value in topological([output], stop=self._new.__contains__):
            if value not in self._new and value.op != "scan":
                self._new[value] = self._converted(value)
        return self._new[output]

    def _converted(self, value: Value) -> Value:
        if value.op in ("final", "history"):
            return self(self._result_of_loop(value))
        if value.op == "matmul" and value.attrs["transposed"]:
            return self(matmul(value.inputs[0], views.transpose(value.inputs[1])))
        inputs = [self._new[source] for source in value.inputs]
        has_rows = value.op in (*_ONLY_FOR_ROWS, "resize") or any(x.has_rows for x in inputs)
        is_spread = value.op == "pad" and value.attrs["step"] != 1
        if value.op not in _STORED_OPS or is_spread or (has_rows and value.op not in _RULES):
            raise AdamasError(f"A model file cannot hold the op {value.op}.")
        if not has_rows:
            return value.with_inputs(inputs)
        return reshape(_RULES[value.op](value, inputs), with_rows(value.shape))

    def _result_of_loop(self, value: Value) -> Value:
        (loop,) = value.inputs
        if loop not in self._unrolled:
            self._unrolled[loop] = _unrolled(loop)
        states, steps = self._unrolled[loop]
        if value.op == "final":
            state: Value = states[value.attrs["state"]]
            return state
        inner = value.attrs["of"].value
        return ops.stack([with_row_count([inner], step, loop.shape[0])[0] for step in steps], axis=1)


def with_rows(shape: Shape) -> Shape:
    """Return the shape in the network of a value that depends on the inputs."""
    return (ROWS, *shape[shape[:1] == (1,) :])


def _unrolled(loop: Value) -> tuple[list[Value], list[dict[Value, Value]]]:
    """Return a scan's final states, and what each parameter of its body is at each step."""
    body: Body = loop.attrs["body"]
    if (length := loop.attrs["length"]) > MAX_UNROLLED_STEPS:
        raise AdamasError(
            f"A loop is written out step by step, so it may have {MAX_UNROLLED_STEPS} steps, but this one "
            f"has {length:,}. LSTM and GRU layers have no such limit."
        )
    outer = dict(zip(body.parameters, loop.inputs, strict=True))
    states, direction = list(loop.inputs[: len(body.states)]), -1 if loop.attrs["backwards"] else 1
    steps = []
    for time in range(length)[::direction]:
        items = {item: outer[item][:, time] for item in body.items}
        steps.append(outer | items | dict(zip(body.states, states, strict=True)))
        states = with_row_count(body.following, steps[-1], loop.shape[0])
    return states, steps[::direction]


def _same_op(value: Value, inputs: Sequence[Value], shape: Shape, **attrs: Any) -> Value:
    return Value(value.op, inputs, (ROWS, *shape), value.dtype, **{**value.attrs, **attrs})


def _as_batch(x: Value, row: Shape) -> Value:
    """Return `x` with rows of this shape. If it has no rows, each is the whole of it."""
    return reshape(x, (ROWS, *row)) if x.has_rows else broadcast(reshape(x, row), (ROWS, *row))


def _broadcasting(value: Value, inputs: list[Value]) -> Value:
    skipped = value.shape[:1] == (1,)
    aligned = [
        _as_batch(x, ((1,) * (value.ndim - old.ndim) + old.shape)[skipped:]) if x.has_rows else x
        for x, old in zip(inputs, value.inputs, strict=True)
    ]
    return _same_op(value, aligned, value.shape[skipped:])


def _matmul(value: Value, inputs: list[Value]) -> Value:
    (a, b), (old_a, old_b) = inputs, value.inputs
    if not b.has_rows:
        return matmul(a, b)
    flat = old_a.size // old_a.shape[-1], old_a.shape[-1]
    return batched_matmul(_as_batch(a, flat) if a.has_rows else reshape(a, flat), _as_batch(b, old_b.shape))


def _along_axes(value: Value, inputs: list[Value]) -> Value:
    """Convert an op whose operands have one rank, and whose attributes name its axes."""
    attrs = value.attrs
    shapes = [old.shape for old in value.inputs]
    if value.op == "take":
        shapes[1] = views.aligned(shapes[1], value.ndim, attrs["axis"])
    axis = next((attrs[name] for name in ("axis", "start") if name in attrs), value.ndim - 1)
    moves_first = axis == 0 or 0 in attrs.get("resized", ()) or attrs.get("axes", (0,))[0] != 0
    if not moves_first and all(shape[0] == 1 for shape in (value.shape, *shapes)):
        batches = [_as_batch(x, shape[1:]) for x, shape in zip(inputs, shapes, strict=True)]
        return _same_op(value, batches, value.shape[1:])
    moved: dict[str, Any] = {name: attrs[name] + 1 for name in ("axis", "start", "stop") if name in attrs}
    if "axes" in attrs:
        moved["axes"] = (0, *(each + 1 for each in attrs["axes"]))
    if "resized" in attrs:
        moved["resized"] = tuple(each + 1 for each in attrs["resized"])
    return _same_op(value, list(map(_as_batch, inputs, shapes)), value.shape, **moved)


def _take(value: Value, inputs: list[Value]) -> Value:
    if value.attrs["axis"]:
        return _along_axes(value, inputs)
    (table, indices), (old_table, old_indices) = inputs, value.inputs
    if not table.has_rows:
        return views.take(table, indices, 0)
    entries = _as_batch(table, (old_table.shape[0], math.prod(old_table.shape[1:])))
    return views.take(entries, _as_batch(indices, (old_indices.size, 1)), 1)


def _needs_rows(value: Value, inputs: list[Value]) -> Value:
    """Convert an op whose first axis must be the rows. If one row has several entries there, each gets an op.

    That happens where a model folds the steps of a sequence, or the windows of an image, into the batch.
    """
    if value.op in GATES:
        names = ("sequence", "kernel", "recurrent_kernel", *value.attrs["given"])
        by_rows = [name not in ("kernel", "recurrent_kernel", "bias") for name in names]
    else:
        by_rows = [place == 0 or value.op.startswith("attention") for place in range(len(inputs))]
    if any(x.has_rows and not wanted for x, wanted in zip(inputs, by_rows, strict=True)):
        raise AdamasError(f"The weights of the op {value.op} depend on the input.")

    def entry(x: Value, old: Value, place: int) -> Value:
        if old.shape[0] > 1:
            x = _as_batch(x, old.shape)[:, place] if x.has_rows else x[place]
        return _as_batch(x, old.shape[1:])

    results = []
    for place in range(value.shape[0]):
        operands = zip(inputs, value.inputs, by_rows, strict=True)
        entries = [entry(x, old, place) if wanted else x for x, old, wanted in operands]
        results.append(_same_op(value, entries, value.shape[1:]))
    return ops.stack(results, axis=1)


_RULES: Mapping[str, Callable[[Value, list[Value]], Value]] = {
    **dict.fromkeys((*ELEMENTWISE, "broadcast", "batched_matmul"), _broadcasting),
    **dict.fromkeys(("slice", "pad", "concatenate", "transpose", "resize", "scatter"), _along_axes),
    **dict.fromkeys(("sum", "max", "cumsum", "cumprod", "softmax", "argsort"), _along_axes),
    **dict.fromkeys(_ONLY_FOR_ROWS, _needs_rows),
    "matmul": _matmul,
    "reshape": lambda _, inputs: inputs[0],
    "take": _take,
}
"""Each rule returns the right elements for each row, in any shape."""
