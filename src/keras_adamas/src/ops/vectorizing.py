"""`vectorized_map`: tracing a function on one element, and giving its graph a new first axis."""

import itertools
import math
import warnings
from collections.abc import Callable, Collection
from typing import Any

from keras.src import tree
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from adamas.compiler.row_inference import RULES
from adamas.graph import ops, primitives, products, views
from adamas.graph.composites import expand
from adamas.graph.value import ELEMENTWISE, MAX_RANK, Value, cast, parameter
from adamas.graph.walk import dependents, topological
from keras_adamas.src import evaluation
from keras_adamas.src.errors import in_layer
from keras_adamas.src.operands import wrap
from keras_adamas.src.ops import loops
from keras_adamas.src.ops.branches import HeldUpdates
from keras_adamas.src.tensor import Tensor

_serials = itertools.count()


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    elements = loops.as_tensors(elements)
    count = loops.leading_length(elements)
    stacks: dict[Value, Value] = {}

    def one_of(x: Tensor | None) -> Tensor | None:
        if x is None:
            return None
        element = parameter(f"element {next(_serials)}", x.shape[1:], x.value.dtype)
        stacks[element] = x.value
        return Tensor(element, x.dtype)

    with evaluation.tracing(), HeldUpdates() as held:
        results = loops.as_tensors(function(tree.map_structure(one_of, elements)))
    tensors = [x for x in tree.flatten(results) if x is not None]
    outputs = expand([x.value for x in tensors], training=False)
    order = topological([*outputs, *(x.value for x in held.state_mapping.values())])
    varying = dependents(order, stacks)
    if not count or any(0 in value.shape for value in varying):
        return loops.map(function, elements)
    if obstacle := _obstacle(varying, held):
        _warn_of_loop("its function", count, f"it {obstacle}")
        return loops.map(function, elements)
    for key, variable in held.variables.items():
        variable.assign(held.state_mapping[key])
    for value in order:
        if value in varying and value not in stacks:
            stacks[value] = _stacked(value, [stacks.get(source) for source in value.inputs], count)
    found = (stacks[y] if y in stacks else _repeated(y, count) for y in outputs)
    with evaluation.deferring():
        return tree.map_structure(lambda x: None if x is None else wrap(next(found), x.dtype), results)


def _obstacle(varying: Collection[Value], held: HeldUpdates) -> str | None:
    """Return why the function cannot be stacked, if so, in words that follow "it"."""
    found = {
        "adds a loss": bool(held.losses),
        "assigns each element's result": any(x.value in varying for x in held.state_mapping.values()),
        "has a recurrent loop": any(value.op == "scan" for value in varying),
        "has a custom gradient": any(value.op == "custom_gradient" for value in varying),
        f"has a tensor of {MAX_RANK} axes": any(value.ndim >= MAX_RANK for value in varying),
    }
    return next(filter(found.get, found), None)


def _warn_of_loop(what: str, count: int, reason: str) -> None:
    if count > 1 and not in_symbolic_scope():
        warnings.warn(
            f"vectorized_map{in_layer()} repeats {what} for each of {count} elements, since {reason}. That "
            "is slower to compile and to run than one pass.",
            stacklevel=2,
        )


def _repeated(x: Value, count: int) -> Value:
    return primitives.broadcast(x, (count, *x.shape))


def _stacked(value: Value, stacks: list[Value | None], count: int) -> Value:
    """Return the op's results for all elements, given the stack of each input that varies among them."""
    shape, attrs = (count, *value.shape), dict(value.attrs)
    pairs = list(zip(value.inputs, stacks, strict=True))

    def aligned(x: Value, stack: Value | None) -> Value:
        lengths = (*(1,) * (value.ndim - x.ndim), *x.shape)
        return primitives.reshape(x, (1, *lengths)) if stack is None else stack.reshape((count, *lengths))

    def same_op(inputs: list[Value], **changes: Any) -> Value:
        return Value(value.op, inputs, shape, value.dtype, **attrs | changes)

    whole = [_repeated(x, count) if stack is None else stack for x, stack in pairs]
    match value.op:
        case op if op in ELEMENTWISE or op == "broadcast":
            return same_op([x if stack is None else aligned(x, stack) for x, stack in pairs])
        case "reshape":
            return primitives.reshape(whole[0], shape)
        case "sum" | "max":
            return same_op(whole, start=attrs["start"] + 1, stop=attrs["stop"] + 1)
        case "slice" | "pad" | "concatenate" | "cumsum":
            return same_op(whole, axis=attrs["axis"] + 1)
        case "transpose":
            return same_op(whole, axes=(0, *(axis + 1 for axis in attrs["axes"])))
        case "argsort":
            return same_op(whole)
        case "matmul" if stacks[1] is None:
            return same_op([whole[0], value.inputs[1]])
        case "matmul":
            matrices = products.matrix_transpose(whole[1]) if attrs["transposed"] else whole[1]
            return (whole[0].reshape((count, -1, whole[0].shape[-1])) @ matrices).reshape(shape)
        case "outer_sum":
            a, b = (x.reshape((count, -1, x.shape[-1])) for x in whole)
            return products.matrix_transpose(a) @ b
        case "take" if not attrs["axis"] and stacks[0] is None:
            return views.take(value.inputs[0], whole[1], 0)
        case "take" if not attrs["axis"]:
            rows = whole[0].reshape((count, value.inputs[0].shape[0], -1))
            return views.take(rows, whole[1].reshape((count, -1, 1)), 1).reshape(shape)
        case "scatter" | "batched_matmul":
            inputs = [aligned(x, stack) for x, stack in pairs]
            return same_op(inputs, **({"axis": attrs["axis"] + 1} if "axis" in attrs else {}))
    if _is_row_wise(value, stacks):
        return _by_rows(value, stacks, count)
    _warn_of_loop(f"the op {value.op}", count, "that op cannot take these operands in a batch")
    return _one_by_one(value, stacks, count)


def _row_inputs(value: Value) -> set[int]:
    use = RULES[value.op](value) if value.op in RULES else None
    return set(use.inputs) if use and use.keeps_rows else set()


def _is_row_wise(value: Value, stacks: list[Value | None]) -> bool:
    return _row_inputs(value).issuperset(n for n, stack in enumerate(stacks) if stack is not None)


def _by_rows(value: Value, stacks: list[Value | None], count: int) -> Value:
    """Apply an op such as a convolution to the rows of all elements, as one batch."""
    inputs = list(value.inputs)
    for n in _row_inputs(value):
        stack = stacks[n]
        whole = _repeated(inputs[n], count) if stack is None else stack
        inputs[n] = primitives.reshape(whole, (math.prod(whole.shape[:2]), *whole.shape[2:]))
    merged = Value(value.op, inputs, (count * value.shape[0], *value.shape[1:]), value.dtype, **value.attrs)
    return primitives.reshape(merged, (count, *value.shape))


def _one_by_one(value: Value, stacks: list[Value | None], count: int) -> Value:
    pairs = list(zip(value.inputs, stacks, strict=True))
    each = [value.with_inputs(x if stack is None else stack[n] for x, stack in pairs) for n in range(count)]
    return cast(ops.stack(each), value.dtype)
