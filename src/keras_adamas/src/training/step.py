"""A model's step, compiled for one shape of batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices.base import Array, Memory
from adamas.errors import AdamasError
from adamas.graph.value import name_of
from adamas.tracing.step import CompiledStep, ProgramCache
from keras_adamas.src.storage import store_of
from keras_adamas.src.training.trace import ORDER, StepTrace


class ModelStep(CompiledStep):
    """Each way of running it returns a list of new arrays, which `nested` puts in the step's nesting."""

    def __init__(self, trace: StepTrace, computation: Computation, programs: ProgramCache) -> None:
        super().__init__(trace, computation, trace.store.device, programs)
        self.rows, self.nested, self._inputs = trace.rows, trace.nested, trace.inputs
        self.data_checks = trace.data_checks
        self._results = {name: (each.shape, each.value.dtype) for name, each in trace.results.items()}
        dtypes = [each.dtype.name for each in trace.results.values()]
        self._dtypes = None if dtypes == [dtype for _, dtype in self._results.values()] else dtypes
        """The Keras types of the results, unless the program gives just those."""
        self._stores = list(dict.fromkeys(map(store_of, trace.names)))
        self._fast_call: Callable[..., list[Array] | None] = lambda *_: None
        self._slow_calls = 0

    def run_one(self, arrays: Sequence[Array]) -> list[Array]:
        """Run one step on a batch. If the step is small, the whole call is made in native code."""
        self._flush()
        results = self._fast_call(*arrays)
        if results is None:
            inputs = dict(zip(self._inputs, arrays, strict=True))
            try:
                results = [each[0, ...] for each in self._run({n: x[None] for n, x in inputs.items()}, 1)]
            except AdamasError:
                self.data_checks.apply_to(arrays)  # This can say which row it was.
                raise
            self._slow_calls += 1
            # It is made again, ever more rarely, in case something such as a fork has left it declining.
            if self._slow_calls > 1 and self._slow_calls.bit_count() == 1:
                named = dict(zip(self._results, results, strict=True))
                self._fast_call = self.fast_call(inputs, named, (), inputs) or self._fast_call
        return self._in_keras_types(results)

    def run_stacked(self, arrays: Sequence[Array]) -> list[Array]:
        """Run a step for each entry of the arrays. The results have an entry for each step too."""
        return self._in_keras_types(self._run(dict(zip(self._inputs, arrays, strict=True)), len(arrays[0])))

    def run_gathered(self, tables: Sequence[Memory], order: Array) -> list[Array]:
        """Run a step for each batch of the rows in `order`. The results have an entry for each step."""
        inputs = dict(zip(self._inputs, tables, strict=True)) | {name_of(ORDER): order}
        return self._in_keras_types(self._run(inputs, len(order) // self.batch))

    def _run(self, inputs: Mapping[str, Memory], steps: int) -> list[Array]:
        self._flush()
        results = {name: np.empty((steps, *shape), dtype) for name, (shape, dtype) in self._results.items()}
        self.run({**inputs, **results}, steps * self.batch)
        return list(results.values())

    def _flush(self) -> None:
        for store in self._stores:
            if store.pending:
                store.flush()

    def _in_keras_types(self, results: list[Array]) -> list[Any]:
        if self._dtypes is None:
            return results
        with np.errstate(over="ignore"):
            return [each.astype(dtype, copy=False) for each, dtype in zip(results, self._dtypes, strict=True)]
