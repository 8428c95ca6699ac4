"""Predicting from shards, iterables and raw rows, a part at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.data import batches
from adamas.data.extras import require
from adamas.data.numbers import check_out
from adamas.data.prefetch import Prefetch
from adamas.data.shards.shards import Shards
from adamas.data.tables import is_table
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN
from adamas.training import legends, sources
from adamas.training.ports import for_each
from adamas.training.state import State

if TYPE_CHECKING:
    import polars as pl

Predict = Callable[[Any], list[Array]]


def is_source(x: object, state: State) -> bool:
    """As opposed to arrays."""
    if type(x) is np.ndarray and x.dtype.names is None:
        return False
    if isinstance(x, Shards) or sources.is_rows(x, state.network, state.legend):
        return True
    return batches.is_stream(x) and not is_table(x)


def of_source(state: State, predict: Predict, x: Any, out: Any) -> list[Array]:
    """An array for each output."""
    ports, store = state.network.outputs, sources.store_of(x, state.legend)
    if store:
        parts = [predict(batch.x) for batch in store.in_turn()]
    elif sources.is_rows(x, state.network, state.legend):
        parts = [[outputs] for _, outputs in Answers(state, predict, x)]
    else:
        parts = list(_of_stream(predict, x))
    if len({tuple(array.shape[1:] for array in part) for part in parts}) > 1:
        raise AdamasError("The batches give outputs of different shapes. Pad sequences to one length.")
    empty = [np.empty([0 if n is UNKNOWN else n for n in (0, *p.value.shape[1:])], np.float32) for p in ports]
    outputs = [np.concatenate(each) for each in zip(*parts, strict=True)] or empty
    if isinstance(x, Mapping) and not any(np.ndim(value) for value in x.values()):
        outputs = [array[0, ...] for array in outputs]
    if out is None:
        return outputs
    outs = [out] if len(ports) == 1 else for_each("out", out, ports)
    for each, array in zip(outs, outputs, strict=True):
        check_out(each, array.shape)
    for each, array in zip(outs, outputs, strict=True):
        each[...] = array
    return outs


def _of_stream(predict: Predict, stream: Any) -> Iterator[list[Array]]:
    def copies() -> Iterator[Any]:
        for item in batches.opened(stream):  # The iterable may fill the same arrays again.
            x = item[0] if isinstance(item, tuple) and item else item
            is_several = isinstance(x, Mapping) or (isinstance(x, list | tuple) and x and np.ndim(x[0]) > 1)
            yield batches.mapped(x, _own_copy) if is_several else _own_copy(x)

    with Prefetch(copies()) as ready:
        for number, x in enumerate(ready):
            try:
                yield predict(x)
            except AdamasError as error:
                raise AdamasError(f"In batch {number}: {error}") from None


def _own_copy(x: Any) -> Any:
    return np.asarray(x).copy() if hasattr(x, "__array__") and not np.ma.is_masked(x) else x


class Answers:
    """Making one opens the table and checks its columns. Each pass gives its parts, with their outputs."""

    def __init__(
        self,
        state: State,
        predict: Predict,
        source: Any,
        keep: "Mapping[str, pl.DataType] | None" = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        require("polars", "Predicting from a table or from images")
        from adamas.data.pipeline import feeding, tables

        self._keep, self._predict, pipeline = list(keep or ()), predict, state.legend.pipeline
        if pipeline is None:
            source = tables.opened(source, None, options)
            pipeline = legends.for_bare_rows(state.network, source, self._keep)
        else:
            legends.check(state.network, state.legend)
        self.pipeline, self._row = pipeline, state.network.outputs[0].value.shape[1:]
        if UNKNOWN in self._row:
            raise AdamasError(
                "This network's outputs have no fixed length. Predict from pipeline.arrays(table)."
            )
        self.table, self._flow = pipeline._bound(source, feeding.for_prediction, keep, options)

    def __iter__(self) -> "Iterator[tuple[pl.DataFrame, Array]]":
        """A row that cannot be answered gives NaN."""
        from adamas.data.pipeline import feeding

        with Prefetch(feeding.questions(self._flow, self.table, self._keep)) as parts:
            for part in parts:
                outputs = np.full((part.given.height, *self._row), np.nan, np.float32)
                if part.x is not None:
                    outputs[part.places] = self._predict(part.x)[0]
                yield part.given, self.pipeline._in_own_units(outputs)
