"""When tensors are computed.

A tensor is *pending* until it holds its numbers. All of a thread's pending tensors are computed together, so
that what they share is computed once, and no history outlives them. That happens:

- when one of them is read, unless it is cheap to compute alone;
- at the end of the outermost call of a layer or an optimizer, and at the start of the outermost tape, so that
  each turn of a loop gives the same graph;
- when too many have piled up.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from adamas.errors import AdamasError
from adamas.graph.row_checks import PROBLEMS, is_check
from adamas.graph.value import Value, elementwise
from adamas.graph.walk import dependents, topological
from keras_adamas.src import programs
from keras_adamas.src.errors import TracedError, in_layer
from keras_adamas.src.leaves import are_known, has_numbers
from keras_adamas.src.marks import records_behind, with_numbers
from keras_adamas.src.scopes import current_device

if TYPE_CHECKING:
    from keras_adamas.src.tensor import Tensor

_MAX_BACKLOG = 256
"""Each new tensor adds 1 to the backlog, and each new array adds its megabytes."""
_MAX_DEFERRED_BACKLOG = 100 * _MAX_BACKLOG
_MAX_CHEAP_OPS = 32
_MAX_CHEAP_SIZE = 1024


class _Thread(threading.local):
    def __init__(self) -> None:
        self.pending: list[WeakValueDictionary[int, Tensor]] = [WeakValueDictionary()]
        """The pending tensors in the order of their making: the eager ones, and then those of each trace."""
        self.backlog = 0.0
        self.deferrals = 0


_thread = _Thread()


def note_new(tensor: Tensor) -> None:
    """Take note of a tensor that is new, or that has a new value."""
    thread = _thread
    if tensor.value.inputs or tensor.value.op not in ("array", "constant"):
        thread.pending[-1][id(tensor)] = tensor
    if len(thread.pending) == 1:
        thread.backlog += tensor.size / 2**18 if tensor.value.op == "array" else 1
        if thread.backlog > (_MAX_DEFERRED_BACKLOG if thread.deferrals else _MAX_BACKLOG):
            _compute_pending()


def pending_values() -> list[Value]:
    return [tensor.value for tensors in _thread.pending for tensor in tensors.values()]


@contextmanager
def deferring() -> Iterator[None]:
    """Keep what this block makes in one graph, if possible."""
    _thread.deferrals += 1
    try:
        yield
    finally:
        _thread.deferrals -= 1


@contextmanager
def tracing() -> Iterator[None]:
    """Build a graph on parameters in this block. Nothing is computed unless its numbers are asked for."""
    catch_up()
    _thread.pending.append(WeakValueDictionary())
    try:
        with deferring():
            yield
    finally:
        _thread.pending.pop()


def is_tracing() -> bool:
    return len(_thread.pending) > 1


def catch_up() -> None:
    """Compute the pending tensors, unless this is the middle of a layer, a tape or a trace."""
    if not _thread.deferrals:
        _compute_pending()


def evaluate(tensors: Sequence[Tensor], *, may_compile: bool = True) -> None:
    """Let each of these tensors hold its numbers in place of its graph."""
    tensors = [tensor for tensor in tensors if not has_numbers(tensor.value)]
    if not are_known(tensor.value for tensor in tensors):
        raise TracedError(
            f"A tensor{in_layer()} has no numbers while it is traced, so Python and NumPy cannot read it. "
            "Use keras.ops, with cond or where in place of `if`, or compile with run_eagerly=True."
        )
    is_alone = not may_compile or is_tracing() or _are_cheap([tensor.value for tensor in tensors])
    _compute(tensors, [] if is_alone else _take_pending(), may_compile)


def _are_cheap(values: list[Value]) -> bool:
    visited = list(values)
    for value in visited:  # The list grows while it is read.
        if len(visited) > _MAX_CHEAP_OPS or value.row_size > _MAX_CHEAP_SIZE:
            return False
        visited += () if has_numbers(value) else value.inputs
    return True


def _compute_pending() -> None:
    _compute(_take_pending(), [], may_compile=True)


def _take_pending() -> list[Tensor]:
    tensors = [tensor for tensor in _thread.pending[0].values() if not has_numbers(tensor.value)]
    _thread.pending[0].clear()
    _thread.backlog = 0.0
    if are_known(tensor.value for tensor in tensors):
        return tensors
    order = topological((tensor.value for tensor in tensors), stop=has_numbers)
    traced = dependents(order, [value for value in order if value.op == "parameter"])
    return [tensor for tensor in tensors if tensor.value not in traced]


def _compute(needed: list[Tensor], others: list[Tensor], may_compile: bool) -> None:
    """Compute tensors. One that fails a check stays as it is, and raises an error if it is `needed`."""
    tensors = list({id(tensor): tensor for tensor in (*others, *needed)}.values())
    if not tensors:
        return
    values = [tensor.value for tensor in tensors]
    order = topological(values, stop=has_numbers)
    checks = list(filter(is_check, order))
    flags = [elementwise("where", check.inputs[0], 0, 1).max() for check in checks]
    results = programs.run([*values, *flags], current_device() if may_compile else None)
    failures = [check for check, has_failed in zip(checks, results[len(values) :], strict=True) if has_failed]
    spoiled, records = dependents(order, failures) if failures else (), records_behind(values)
    for tensor, value, result in zip(tensors, values, results, strict=False):
        if value not in spoiled:
            tensor.value = with_numbers(value, result, records.get(value, frozenset()))
            for record in records.get(value, ()):
                record.keepers[id(tensor)] = tensor
    if failures:
        behind = set(topological((tensor.value for tensor in needed), stop=has_numbers))
        for check in filter(behind.__contains__, failures):
            raise AdamasError(PROBLEMS[check.attrs["checks"]])
