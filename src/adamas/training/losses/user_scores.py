"""Tracing a user's loss or metric, which may take targets of any shape or none, and may mix a batch's rows.

It is first traced on the network's own values, whose number of rows is open. That serves functions of each
row, and those that only sum over the rows. Any other function is traced again on *whole* arrays, which have a
fixed number of rows, and so needs a program for each size of batch. A whole array is a sum over the rows too,
so ranks share such a step as they do any other.
"""

import inspect
from collections.abc import Callable
from types import CodeType, FunctionType

from adamas.data.batches import leaves, map_arrays
from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.casts import through_floats
from adamas.graph.rows import mixes_rows
from adamas.graph.value import (
    ELEMENTWISE,
    ROWS,
    BroadcastError,
    Shape,
    Value,
    as_float,
    cast,
    describe,
    parameter,
)
from adamas.graph.walk import rewrite, topological
from adamas.nn import masks
from adamas.nn.network import Port
from adamas.nn.optimization.losses import row_means
from adamas.nn.padding import masks_of_output
from adamas.nn.user_code import trace
from adamas.tracing.captures import Captures, refusing_host_randomness

PLACES = parameter("places", (ROWS,))
"""Each row's position in its batch."""
Targets = Value | dict[str, Value] | None


def takes_targets(function: Callable[..., object]) -> bool:
    """Return whether this is a function of (targets, outputs), and not of the outputs alone."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return True
    positional = [each for each in parameters if each.kind <= each.VAR_POSITIONAL]
    required = [each for each in positional if each.default is each.empty]
    is_for_outputs = len(required) == 1 and required[0].kind is not required[0].VAR_POSITIONAL
    return not is_for_outputs


def row_scores(role: str, function: Callable[..., object], y: Targets, port: Port, rows: int) -> Value:
    """Return the function's result for each row. One for the whole batch, of `rows` rows, is repeated.

    `role` is "loss" or "metric".
    """
    try:
        return _row_scores(role, function, y, port, rows)
    except KeyError as error:
        if not isinstance(y, dict):
            raise
        raise AdamasError(f"The {role} {_name(function)} reads y[{error}], but y has {list(y)}.") from error
    except AdamasError as error:
        if y is None and takes_targets(function) and "NoneType" in str(error):
            raise AdamasError(f"y is missing, but the {role} {_name(function)} uses its targets.") from None
        raise


def _name(function: object) -> object:
    return getattr(function, "__name__", function)


def _row_scores(role: str, function: Callable[..., object], y: Targets, port: Port, rows: int) -> Value:
    title = f"The {role} {_name(function)}"

    def call(prepare: Callable[[Value], Value]) -> Value:
        arguments = [map_arrays(y, prepare)] * takes_targets(function) + [prepare(port.value)]
        with refusing_host_randomness(function):
            result = trace(role, function, *arguments)
        if not isinstance(result, Value) or not any(value.has_rows for value in topological([result])):
            raise AdamasError(
                f"A {role} must return a value of adamas.ops that depends on the rows, not {result!r}."
            )
        return result

    first_error, is_masked = None, bool(masks_of_output(port.value, port.mask))
    try:
        scores = _for_each_row(call(lambda value: _masked(value, port)), port.mask)
        if is_masked or not _may_count_rows(function, scores):
            return scores
    except AdamasError as error:
        if isinstance(error, BroadcastError) and y is not None:
            shapes = ", ".join(describe(each.shape) for each in leaves(y))
            raise AdamasError(
                f"{title} gets targets of shape {shapes} and outputs of shape "
                f"{describe(port.value.shape)}. {error} Index one, as in outputs[:, 0] or targets[:, None]."
            ) from None
        if isinstance(error, BroadcastError) or is_masked:
            raise
        first_error = error
    result = call(lambda value: _whole(value, rows))
    if first_error:
        _check_whole(title, result, _whole(port.value, rows), first_error)
    return _for_each_row(result, None)


def ignores_length(
    function: Callable[..., object], outputs: Shape, targets: Shape | None, is_over_time: bool, length: int
) -> bool:
    """Return whether a function makes the same ops for masked sequences of this length as for padded ones.

    `outputs` is the padded shape. `targets` is that of one row, and is padded too if `is_over_time`.
    """

    def ops_for(steps: int) -> list[object]:
        port = Port(
            "", parameter("outputs", (ROWS, steps, *outputs[2:])), parameter("mask", (ROWS, steps), "bool")
        )
        y = (
            None
            if targets is None
            else parameter("y", (ROWS, *((steps, *targets[1:]) if is_over_time else targets)))
        )
        row_scores("loss", function, y, port, 1)  # It raises for an op that takes no mask.
        arguments = [_masked(y, port) if y is not None and is_over_time else y] * takes_targets(function)
        result = trace("loss", function, *arguments, _masked(port.value, port))
        numbers = {value: number for number, value in enumerate(topological([as_float(result)]))}
        return [(v.op, [numbers[s] for s in v.inputs], repr({**v.attrs, "stream": 0})) for v in numbers]

    try:
        return ops_for(length) == ops_for(outputs[1])
    except AdamasError:
        return False


def _may_count_rows(function: Callable[..., object], scores: Value) -> bool:
    """Return whether it reduces the rows and reads shapes, in which a network's values have -1 rows."""
    mixes = any(map(mixes_rows, topological([scores])))
    return mixes and _SizeSearch([function]).is_found


class _SizeSearch(Captures):
    """Looks for `.shape` in a user's function, and in the others that it can call."""

    is_found = False

    def _visit_function(self, function: FunctionType) -> None:
        if not (function.__module__ or "").startswith("adamas."):
            self.is_found |= _names_a_size(function.__code__)
        super()._visit_function(function)


def _names_a_size(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return "shape" in code.co_names or any(map(_names_a_size, inner))


def _masked(value: Value, port: Port) -> Value:
    """Return targets or outputs with the output's mask, if they have its time axis."""
    if (by_axis := masks_of_output(port.value, port.mask)).keys() - {1}:
        return _with_masks(value, by_axis)
    if port.mask is None or value.shape[:2] != port.mask.shape:
        return value
    if port.value.ndim == 2 and value.shape[2:] in ((), (1,)):  # It has one number for each step.
        return masks.Masked(primitives.reshape(value, (*port.mask.shape, 1)), {1: port.mask}).node()[..., 0]
    return masks.Masked(value, {1: port.mask}).node()


def _with_masks(value: Value, by_axis: masks.Masks) -> Value:
    """Return `value` with those of the masks whose axes it has."""
    own = {axis: mask for axis, mask in by_axis.items() if value.shape[axis : axis + 1] == mask.shape[1:]}
    return masks.Masked(value, own).node()


def real_means(terms: Value, port: Port) -> Value:
    """Return the mean of each row's terms, without those at the padding of any of the output's axes."""
    if (by_axis := masks_of_output(port.value, port.mask)).keys() - {1}:
        return _for_each_row(_with_masks(as_float(terms), by_axis), port.mask)
    return row_means(terms, port.mask)


def _for_each_row(result: Value, mask: Value | None) -> Value:
    if not result.has_rows:
        return primitives.broadcast(ops.mean(as_float(masks.resolve_loss(result).value)), (ROWS,))
    if not result.is_masked:
        return row_means(result, mask if mask is not None and result.shape[:2] == mask.shape else None)
    resolved = masks.resolve_loss(result)
    if resolved.masks.keys() - {1}:
        resolved = masks.resolve_loss(ops.mean(result, range(1, result.ndim)))
    return row_means(resolved.value, resolved.masks.get(1))


def _whole(value: Value, rows: int) -> Value:
    whole = through_floats(value, lambda x: views.scatter_add(PLACES, x, rows))
    return cast(whole, value.dtype)


def _check_whole(title: str, result: Value, outputs: Value, first_error: AdamasError) -> None:
    """Refuse the two slips that NumPy's rules would let pass: `p[0]` for `p[:, 0]`, and a stray broadcast."""
    rows, values = outputs.shape[0], topological([result], stop=lambda value: value.has_rows)
    readers = [value for value in values if outputs in value.inputs]
    reads_single_rows = all(v.op == "slice" and v.attrs["axis"] == 0 and v.shape[0] == 1 for v in readers)
    if reads_single_rows and 0 < len(readers) < rows:
        raise first_error
    for value in values:
        if rows > 1 and value.op in ELEMENTWISE and {(rows,), (rows, 1)} <= {v.shape for v in value.inputs}:
            raise AdamasError(
                f"{title} combines shapes ({rows},) and ({rows}, 1), which would pair every row with every "
                "other. Give both one shape, or write b[None, :] if all pairs are meant."
            )


def with_whole_maxima(values: list[Value], rows: int) -> list[Value]:
    """Take each maximum over the rows from a whole array, since a step reduces its rows only by sums."""

    def rule(value: Value) -> Value:
        if value.op == "max" and value.inputs[0].has_rows and not value.has_rows:
            return value.with_inputs([_whole(value.inputs[0], rows)])
        return value

    return rewrite(values, rule)
