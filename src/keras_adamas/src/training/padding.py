"""Letting one program predict batches of several sizes, where padding them cannot change a result.

A layer sees its batch's size, and may compute with it, or mix the rows. So each new size is still traced. It
borrows a larger size's program only if both graphs treat each row alone, and are alike in all but that size.
"""

from collections.abc import Hashable, Sequence
from hashlib import blake2b

import numpy as np

from adamas.compiler.plan import Computation
from adamas.compiler.row_inference import RULES
from adamas.devices.base import Array
from adamas.graph.value import Value, name_of
from adamas.graph.walk import dependents, topological
from keras_adamas.src.training.step import ModelStep
from keras_adamas.src.training.trace import StepTrace


def row_pattern(trace: StepTrace, computation: Computation) -> Hashable | None:
    """Return what identifies a step apart from its number of rows, or None if its rows may affect each other.

    A first axis may also be a multiple of the rows, as after `reshape(x, (-1, width))`.
    """
    rows, outputs = trace.rows, [computation.writes.get(name) for name in trace.results]
    results = [value for value in outputs if value is not None]
    if not rows or trace.assigned or len(results) < len(outputs):
        return None
    order = topological(results)
    inputs = {value for value in order if value.op == "parameter" and name_of(value) in trace.inputs}
    from_data = dependents(order, inputs)

    by_rows: dict[Value, Sequence[int]] = dict.fromkeys(results, ())
    for value in filter(by_rows.__contains__, reversed(order)):
        places = () if value in inputs else _inputs_by_rows(value)
        if places is None or not value.shape or value.shape[0] % rows:
            return None
        if any(source in from_data for place, source in enumerate(value.inputs) if place not in places):
            return None
        by_rows[value] = places
        by_rows |= {value.inputs[place]: () for place in places}

    digests: dict[Value, bytes] = {}
    for value in filter(by_rows.__contains__, order):
        sources = [
            digests[x] if place in by_rows[value] else x.digest for place, x in enumerate(value.inputs)
        ]
        header = value.op, value.shape[0] // rows, value.shape[1:], value.dtype, sorted(value.attrs.items())
        digests[value] = blake2b(repr(header).encode() + b"".join(sources)).digest()
    constants = [blake2b(np.ascontiguousarray(each).data).digest() for each in trace.constants.values()]
    return *map(digests.get, results), *constants, *map(id, trace.names), trace.store.device.name


def _inputs_by_rows(value: Value) -> Sequence[int] | None:
    if value.op == "reshape":
        return [0]
    use = RULES[value.op](value) if value.op in RULES and value.shape else None
    return use.inputs if use and use.keeps_rows else None


class PaddedStep:
    """Runs a batch on a program for more rows, filled up with copies of its first."""

    def __init__(self, step: ModelStep, trace: StepTrace) -> None:
        assert step.rows
        assert trace.rows
        self.nested, self._step = trace.nested, step
        self._lengths = [tensor.shape[0] for tensor in trace.results.values()]
        self._rows = np.arange(step.rows) * (np.arange(step.rows) < trace.rows)

    @property
    def is_current(self) -> bool:
        return self._step.is_current

    def run_one(self, arrays: Sequence[Array]) -> list[Array]:
        results = self._step.run_one([array[self._rows] for array in arrays])
        return [result[:length] for result, length in zip(results, self._lengths, strict=True)]
