"""Loops. Each runs its body in Python, so in a trace it is unrolled."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from adamas.graph import ops, primitives, views
from adamas.graph.value import Value
from keras_adamas.src.errors import unsupported
from keras_adamas.src.evaluation import is_tracing
from keras_adamas.src.operands import convert_to_tensor, promote, wrap
from keras_adamas.src.ops.arguments import checked_axis
from keras_adamas.src.ops.branches import cond as choose
from keras_adamas.src.tensor import Tensor, adopt

Function = Callable[..., Any]

MAX_UNROLLED = 1024
"""The most turns of a loop in a trace. The time to compile grows with them."""


def as_tensors(nest: Any) -> Any:
    return tree.map_structure(lambda x: None if x is None else convert_to_tensor(x), nest)


def leading_length(nest: Any, length: int | None = None) -> int:
    """Return the length that all these tensors have along their first axis."""
    shapes = [x.shape for x in tree.flatten(nest) if x is not None]
    lengths = {shape[:1] for shape in shapes} | (set() if length is None else {(int(length),)})
    if len(lengths) != 1 or () in lengths:
        given = "" if length is None else f" and length={length}"
        raise ValueError(f"A loop needs one length along the first axis, but got the shapes {shapes}{given}.")
    return int(lengths.pop()[0])


def _check_turns(op: str, turns: int) -> None:
    if turns > MAX_UNROLLED and is_tracing():
        raise unsupported(
            f"{op} with more than {MAX_UNROLLED:,} turns in a compiled step",
            "Use a recurrent layer, vectorized_map or associative_scan, or compile with run_eagerly=True.",
        )


def _entry(position: int, x: Tensor | None) -> Tensor | None:
    if x is None or not x.size:
        return x if x is None else adopt(np.empty(x.shape[1:]), x.dtype)
    return wrap(
        primitives.reshape(views.sliced(x.value, 0, (position, position + 1, 1)), x.shape[1:]), x.dtype
    )


def _stacked(*entries: Any) -> Tensor | None:
    return None if entries[0] is None else convert_to_tensor(list(entries))


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: int = 1
) -> tuple[Any, Any]:
    """`unroll` is a hint, which changes nothing here."""
    if xs is None and length is None:
        raise ValueError("scan cannot tell how many turns to take. Give it `xs` or `length`.")
    carry, xs = as_tensors(init), as_tensors(xs)
    length = leading_length(xs, length)
    _check_turns("scan or map", length)
    if not length:  # One turn on zeros shows the shapes of the outputs.
        zeros = tree.map_structure(lambda x: None if x is None else adopt(np.zeros(x.shape[1:]), x.dtype), xs)
        return carry, tree.map_structure(_none_like, as_tensors(f(carry, zeros)[1]))
    direction, outputs = -1 if reverse else 1, []
    for position in range(length)[::direction]:
        carry, output = f(carry, tree.map_structure(partial(_entry, position), xs))
        outputs.append(output)
    return as_tensors(carry), tree.map_structure(_stacked, *outputs[::direction])


def _none_like(entry: Tensor | None) -> Tensor | None:
    return None if entry is None else adopt(np.empty((0, *entry.shape)), entry.dtype)


def map(f: Function, xs: Any) -> Any:
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    bounds, state = [convert_to_tensor(lower), convert_to_tensor(upper)], as_tensors(init_val)
    if not all(bound.is_known for bound in bounds):
        raise unsupported(
            "fori_loop between traced bounds", "Use while_loop with maximum_iterations, or fixed bounds."
        )
    turns = range(int(bounds[0]), int(bounds[1]))
    _check_turns("fori_loop", len(turns))
    for turn in turns:
        state = body_fun(convert_to_tensor(turn), state)
    return as_tensors(state)


def while_loop(cond: Function, body: Function, loop_vars: Any, maximum_iterations: Any = None) -> Any:
    is_sequence = isinstance(loop_vars, tuple | list)
    state = as_tensors(tuple(loop_vars) if is_sequence else (loop_vars,))

    def advance(state: tuple[Any, ...]) -> Any:
        following = body(*state)
        return as_tensors(tuple(following) if is_sequence else (following,))

    turn, most = 0, None if maximum_iterations is None else int(maximum_iterations)
    is_running: Value | None = None  # Once a traced condition has been false, the loop stays stopped.
    while most is None or turn < most:
        goes_on = convert_to_tensor(cond(*state), "bool")
        turn += 1
        if is_running is None and goes_on.is_known:
            if not goes_on:
                break
            _check_turns("while_loop", turn)
            state = advance(state)
        elif in_symbolic_scope():  # One turn builds the body's layers, and more would change no shape.
            state = advance(state)
            break
        elif most is None:
            raise unsupported(
                "a while_loop with a traced condition and no maximum_iterations",
                "Give it one, or compile with run_eagerly=True.",
            )
        else:
            _check_turns("while_loop", most)
            is_running = goes_on.value if is_running is None else is_running & goes_on.value
            state = choose(wrap(is_running), partial(advance, state), partial(tuple, state))
    return state if is_sequence else state[0]


def associative_scan(f: Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Combine neighbours, scan those pairs, and fill in the rest. That takes few ops for any length."""
    flat = [convert_to_tensor(x) for x in tree.flatten(elems)]
    axis = checked_axis("associative_scan", axis, flat[0].ndim)
    if len({x.shape[axis] for x in flat}) > 1:
        shapes = [x.shape for x in flat]
        raise ValueError(f"associative_scan needs one length along axis {axis}, but got the shapes {shapes}.")

    def part(xs: Sequence[Tensor], start: int | None, stop: int | None, step: int = 1) -> list[Tensor]:
        return [wrap(views.sliced(x.value, axis, (start, stop, step)), x.dtype) for x in xs]

    def combined(*operands: list[Tensor]) -> list[Tensor]:
        results = f(*(tree.pack_sequence_as(elems, each) for each in operands))
        return [convert_to_tensor(x) for x in tree.flatten(results)]

    def scanned(xs: list[Tensor]) -> list[Tensor]:
        if (length := xs[0].shape[axis]) < 2:
            return xs
        odd, even = scanned(combined(part(xs, 0, -1, 2), part(xs, 1, None, 2))), part(xs, 0, 1)
        if length > 2:
            later = combined(part(odd, 0, (length - 1) // 2), part(xs, 2, None, 2))
            even = [_joined(a, b, axis) for a, b in zip(even, later, strict=True)]
        return [_interleaved(a, b, axis) for a, b in zip(even, odd, strict=True)]

    if flat[0].size:
        flat = part(scanned(part(flat, None, None, -1)), None, None, -1) if reverse else scanned(flat)
    return tree.pack_sequence_as(elems, flat)


def _joined(first: Tensor, second: Tensor, axis: int) -> Tensor:
    values, dtype = promote(first, second)
    return wrap(ops.concatenate(values, axis), dtype)


def _interleaved(even: Tensor, odd: Tensor, axis: int) -> Tensor:
    (first, second), dtype = promote(even, odd)
    extra = even.shape[axis] - odd.shape[axis]
    return wrap(views.padded(first, axis, 0, 1 - extra, 2) + views.padded(second, axis, 1, extra, 2), dtype)
