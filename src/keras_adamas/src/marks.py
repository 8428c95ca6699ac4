"""The ops that matter only to gradients. Each gives its first input, and `unmarked` removes them all.

| op | what it is for |
|---|---|
| a `cast` with a `mark` | It is where a tape read a variable or a watched tensor. |
| a `cast` with `elements` | Its input has been computed, but a tape may still need that history. |
| `custom_gradient` | Its `rule` gives the gradients of its other inputs. |
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from adamas.devices.base import Array
from adamas.graph import primitives
from adamas.graph.value import Value
from adamas.graph.walk import topological
from keras_adamas.src.leaves import Held, has_numbers

_serials = itertools.count()


class Record:
    """A tape's claim on the histories of tensors, which lasts until it can give no more gradients."""

    def __init__(self) -> None:
        self.is_open = True
        self.keepers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """The computed tensors that keep their histories for its sake."""
        OPEN_RECORDS.add(self)

    def close(self) -> None:
        self.is_open = False
        OPEN_RECORDS.discard(self)
        for tensor in list(self.keepers.values()):
            if isinstance(kept := tensor.value.attrs.get("elements"), Kept) and not _records_of(tensor.value):
                tensor.value = _as_leaf(tensor.value, Held(kept.array))


OPEN_RECORDS: set[Record] = set()


class Mark:
    """Identifies one source of one tape, wherever a rewrite of the graph may move it."""

    def __init__(self, record: Record | None, is_of_variable: bool = False) -> None:
        self.record, self.is_of_variable = record, is_of_variable
        self._name = f"mark {next(_serials)}"

    def __repr__(self) -> str:
        return self._name

    def on(self, value: Value) -> Value:
        return Value("cast", (value,), value.shape, value.dtype, mark=self)


class Kept(Held):
    """The numbers of a value whose history these records need."""

    def __init__(self, array: Array, records: frozenset[Record]) -> None:
        super().__init__(array)
        self.records = records


class Rule:
    """Maps the gradient of a `custom_gradient` op to those of its inputs, and is asked once for each."""

    def __init__(self, function: Callable[[Value], Sequence[Value]]) -> None:
        self._function, self._name = function, f"rule {next(_serials)}"
        self._results: dict[Value, Sequence[Value]] = {}

    def __repr__(self) -> str:
        return self._name

    def __call__(self, upstream: Value) -> Sequence[Value]:
        if upstream not in self._results:
            self._results = {upstream: self._function(upstream)}
        return self._results[upstream]


def blocks_gradients(value: Value) -> bool:
    return value.op == "stop_gradient" or value.dtype != "float32"


def records_behind(outputs: Iterable[Value]) -> dict[Value, frozenset[Record]]:
    """Return the open records to whose marks a gradient can flow, for each value that has any."""
    found: dict[Value, frozenset[Record]] = {}
    if OPEN_RECORDS:
        for value in topological(outputs, stop=lambda v: has_numbers(v) or blocks_gradients(v)):
            inherited = () if blocks_gradients(value) else (found.get(x, ()) for x in value.inputs)
            if records := _records_of(value).union(*inherited):
                found[value] = records
    return found


def _records_of(value: Value) -> frozenset[Record]:
    records = [value.attrs["mark"].record] if "mark" in value.attrs else []
    records += getattr(value.attrs.get("elements"), "records", ())
    return frozenset(record for record in records if record and record.is_open)


def with_numbers(value: Value, array: Array, records: frozenset[Record]) -> Value:
    """Return a value that holds the numbers of this one, and its history only if a record needs that."""
    if records:
        return Value("cast", (value,), value.shape, value.dtype, elements=Kept(array, records))
    return _as_leaf(value, Held(array))


def _as_leaf(value: Value, elements: Held) -> Value:
    return Value("array", (), value.shape, value.dtype, elements=elements)


def unmarked(outputs: Iterable[Value], rule: Callable[[Value], Value] = lambda value: value) -> list[Value]:
    """Return the same results in ordinary ops, with each of those replaced by `rule(op)`."""
    outputs = list(outputs)
    new: dict[Value, Value] = {}
    for value in topological(outputs, stop=has_numbers):
        if has_numbers(value):
            new[value] = rule(_as_leaf(value, value.attrs["elements"]) if value.inputs else value)
        elif "mark" in value.attrs or value.op == "custom_gradient":
            new[value] = new[value.inputs[0]]
        elif value.op == "reshape":  # A mark may have kept it from merging with another.
            source = new[value.inputs[0]]
            merged = primitives.reshape(source, value.shape)
            new[value] = rule(merged) if merged.op == "reshape" and merged is not source else merged
        else:
            new[value] = rule(value.with_inputs(new[source] for source in value.inputs))
    return [new[value] for value in outputs]
