"""Letting one program predict batches of several sizes, where padding them cannot change a result.

A layer sees its batch's size, and may compute with it, or mix the rows. So each new size is still traced. It
borrows a larger size's program only if both graphs treat each row alone, and are alike in all but that size.
"""

from collections.abc import Hashable, Sequence
from hashlib import blake2b

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices.base import Array
from adamas.graph.value import Value
from adamas.graph.walk import topological
from keras_adamas.src.training.row_wise import row_wise_ops
from keras_adamas.src.training.step import ModelStep
from keras_adamas.src.training.trace import StepTrace


def row_pattern(trace: StepTrace, computation: Computation) -> Hashable | None:
    """Return what identifies a step apart from its number of rows, or None if its rows affect each other."""
    rows, results = trace.rows, [computation.writes[name] for name, x in trace.results.items() if x.size]
    if not rows or trace.assigned or len(results) < len(trace.results):
        return None
    inputs = {value for value in topological(results) if value.attrs.get("name") in trace.inputs}
    ops = row_wise_ops(results, inputs, rows)
    if ops is None:
        return None
    digests: dict[Value, bytes] = {}
    for value, places in ops.items():
        sources = [digests[x] if place in places else x.digest for place, x in enumerate(value.inputs)]
        header = value.op, value.shape[0] // rows, value.shape[1:], value.dtype, sorted(value.attrs.items())
        digests[value] = blake2b(repr(header).encode() + b"".join(sources)).digest()
    constants = [blake2b(np.ascontiguousarray(each).data).digest() for each in trace.constants.values()]
    return *map(digests.get, results), *constants, *map(id, trace.names), trace.store.device.name


class PaddedStep:
    """Runs a batch on a program for more rows, filled up with copies of its first."""

    def __init__(self, step: ModelStep, trace: StepTrace) -> None:
        assert step.rows
        assert trace.rows
        self.nested, self.program, self._step = trace.nested, step.program, step
        self._lengths = [tensor.shape[0] for tensor in trace.results.values()]
        self._rows = np.arange(step.rows) * (np.arange(step.rows) < trace.rows)

    @property
    def is_current(self) -> bool:
        return self._step.is_current

    def run_one(self, arrays: Sequence[Array]) -> list[Array]:
        results = self._step.run_one([array[self._rows] for array in arrays])
        return [result[:length] for result, length in zip(results, self._lengths, strict=True)]
