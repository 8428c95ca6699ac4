"""`GradientTape`: gradients by variables and tensors."""

from __future__ import annotations

import itertools
from contextvars import ContextVar
from typing import Any

from keras.src import tree

from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.value import Value
from adamas.graph.walk import substitute, topological
from keras_adamas.src.tensor import Tensor

_RECORDING: ContextVar[tuple[GradientTape, ...]] = ContextVar("recording_tapes", default=())
_serials = itertools.count()


class GradientTape:
    """Records the variables that a block reads."""

    def __init__(self) -> None:
        self._marks: dict[int, dict[Value, Value]] = {}

    def __enter__(self) -> GradientTape:
        self._token = _RECORDING.set((*_RECORDING.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _RECORDING.reset(self._token)

    def gradient(self, target: Tensor, sources: Any) -> Any:
        flat = tree.flatten(sources)
        marks = [list(self._marks.get(id(source), {}).values()) for source in flat]
        every = [mark for each in marks for mark in each]
        output, *expanded = expand([target.value, *every], training=False)
        reached = set(topological([output]))
        parts = substitute(gradients(output, expanded), {mark: mark.inputs[0] for mark in expanded})
        found = {m: part for m, e, part in zip(every, expanded, parts, strict=True) if e in reached}
        totals = [[found[mark] for mark in each if mark in found] for each in marks]
        results = [
            Tensor(sum(each[1:], each[0]), source.value.dtype) if each else None
            for source, each in zip(flat, totals, strict=True)
        ]
        return tree.pack_sequence_as(sources, results)


def as_read(variable: Any, tensor: Tensor) -> Tensor:
    """Return a variable's present tensor, marked for each tape that is recording."""
    value = tensor.value
    for tape in _RECORDING.get() if value.dtype == "float32" else ():
        marks = tape._marks.setdefault(id(variable), {})
        if value not in marks:
            marks[value] = Value("cast", (value,), value.shape, "float32", mark=next(_serials))
        value = marks[value]
    return tensor if value is tensor.value else Tensor(value, tensor.dtype)


def detached(tensor: Tensor) -> Tensor:
    """Return a new tensor with the same numbers, through which no gradient flows."""
    value = tensor.value
    return Tensor(
        ops.stop_gradient(value) if value.inputs and value.dtype == "float32" else value, tensor.dtype
    )
