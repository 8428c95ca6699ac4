"""Predicting from shards, iterables and raw rows, a part at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.data import batches
from adamas.data.numbers import check_out
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.store import BaseStore
from adamas.devices.base import Array
from adamas.errors import AdamasError, reporting_exhaustion
from adamas.extras import require
from adamas.graph.value import UNKNOWN
from adamas.inference.predictor import Predictor
from adamas.training.inputs import pipelines
from adamas.training.inputs.columns import as_raw_row, bound_inputs
from adamas.training.inputs.ports import for_each, inputs_of
from adamas.training.inputs.source_kinds import Kind, begins_with_x, is_plain, kind_of, refuse_raw, store_of
from adamas.training.inputs.streaming import renumbering
from adamas.training.state import State

if TYPE_CHECKING:
    import polars as pl

Predict = Callable[[Any], list[Array]]


@reporting_exhaustion
def of_any(
    state: State, predictor: Predictor, x: Any, batch_size: int | None, out: Any, unreadable: object = None
) -> list[Array]:
    """An array for each output."""
    x = as_raw_row(x, state.preprocessing)
    if (
        is_plain(x, state.preprocessing)
        or (kind := kind_of(x, state.network, state.preprocessing)) is Kind.ARRAYS
    ):
        return predictor(bound_inputs(state.network, state.preprocessing, x), batch_size, out)
    ports, predict = state.network.outputs, predicting(predictor, batch_size)
    if kind is Kind.SHARDS:
        parts = list(of_store(state.preprocessing, predict, store_of(x, state.preprocessing)))
    elif kind is Kind.TABLE:
        parts = [[outputs] for _, outputs in Answers(state, predict, x, unreadable=unreadable)]
    else:
        parts = list(_of_stream(state, predict, x))
    if len({tuple(array.shape[1:] for array in part) for part in parts}) > 1:
        raise AdamasError("The batches give outputs of different shapes. Pad sequences to one length.")
    empty = [np.empty([0 if n is UNKNOWN else n for n in (0, *p.value.shape[1:])], np.float32) for p in ports]
    outputs = [np.concatenate(each) for each in zip(*parts, strict=True)] or empty
    if isinstance(x, Mapping) and all(
        isinstance(v, str) or not isinstance(v, Collection) for v in x.values()
    ):
        outputs = [array[0, ...] for array in outputs]
    if out is None:
        return outputs
    outs = [out] if len(ports) == 1 else for_each("out", out, ports)
    for each, array in zip(outs, outputs, strict=True):
        check_out(each, array.shape)
    for each, array in zip(outs, outputs, strict=True):
        each[...] = array
    return outs


def predicting(predictor: Predictor, batch_size: int | None = None) -> Predict:
    """Every part that it is given gets the same version of the weights."""
    return predictor.pinned(batch_size)


def of_store(preprocessing: Preprocessing, predict: Predict, store: BaseStore) -> Iterator[list[Array]]:
    """In the target's own units, as from the table that the shards were made of."""
    with Prefetch(store.verified()) as parts:
        for part in parts:
            with renumbering(part.numbers):
                outputs = predict(part.x)
            yield [preprocessing.pipeline._in_own_units(outputs[0])] if preprocessing.pipeline else outputs


def _of_stream(state: State, predict: Predict, stream: Any) -> Iterator[list[Array]]:
    network, ports = state.network, state.network.inputs

    def inputs() -> Iterator[tuple[Array, ...]]:
        has_more = None  # The first batch decides, since a short last one can look like a bare row.
        for number, item in enumerate(batches.opened(stream)):
            if has_more is None:
                has_more = begins_with_x(item, network) or (isinstance(item, tuple) and len(ports) == 1)
            x = item[0] if has_more and isinstance(item, list | tuple) and item else item
            try:
                refuse_raw(x, state.preprocessing)
                arrays = inputs_of(network, bound_inputs(network, state.preprocessing, x))[1]
            except AdamasError as error:
                raise AdamasError(f"In batch {number}: {error}") from None
            yield tuple(array.copy() for array in arrays)  # The iterable may fill the same arrays again.

    with Prefetch(inputs()) as ready:
        for x in ready:
            yield predict(x if len(ports) > 1 else x[0])


class Answers:
    """Making one opens the table and checks its columns. Each pass gives its parts, with their outputs."""

    def __init__(
        self,
        state: State,
        predict: Predict,
        source: Any,
        keep: "Mapping[str, pl.DataType] | None" = None,
        options: Mapping[str, Any] | None = None,
        unreadable: object = None,
    ) -> None:
        require("polars", "Predicting from a table or from images")
        from adamas.data.pipeline import feeding, tables

        self._keep, self._predict, preprocessing = list(keep or ()), predict, state.preprocessing
        if preprocessing.pipeline is None:
            source = tables.opened(source, None, options)
            preprocessing = Preprocessing.of(
                pipelines.for_bare_rows(state.network, preprocessing, source, self._keep)
            )
        else:
            pipelines.check(state.network, preprocessing)
        pipeline = pipelines.with_unreadable(preprocessing, unreadable).pipeline
        assert pipeline is not None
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
