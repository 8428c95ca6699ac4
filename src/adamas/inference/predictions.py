"""Predicting from any kind of data. Shards, iterables and raw rows are read a part at a time."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.data import batches
from adamas.data.numbers import check_out
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.store import ShardStore
from adamas.devices.base import Array
from adamas.errors import AdamasError, renumbering_rows, reporting_exhaustion
from adamas.extras import require
from adamas.graph.casts import NO_ANSWER
from adamas.graph.value import UNKNOWN
from adamas.inference.padded import refuse_out_for_lists
from adamas.inference.predictor import Predictor
from adamas.nn.network import Network
from adamas.training.inputs import pipelines, source_kinds
from adamas.training.inputs.columns import as_raw_row, bind_inputs
from adamas.training.inputs.opening import check_batch_inputs
from adamas.training.inputs.ports import arrays_per_port, per_port
from adamas.training.inputs.ragged import ragged_groups
from adamas.training.inputs.source_kinds import SourceKind, is_plain_arrays, open_store, source_kind

if TYPE_CHECKING:
    import polars as pl

Predict = Callable[[Any], list[Array]]
"""Returns an array for each output from one part's inputs. All parts get the same version of the weights."""


@reporting_exhaustion
def predict_any(
    network: Network,
    preprocessing: Preprocessing,
    predictor: Predictor,
    x: Any,
    batch_size: int | None,
    out: Any,
    unreadable: object = None,
) -> list[Array]:
    """Return an array for each output. The later arguments are those of `Model.predict`."""
    x = as_raw_row(x, preprocessing)
    kind = SourceKind.ARRAYS if is_plain_arrays(x, preprocessing) else source_kind(x, network, preprocessing)
    if kind is SourceKind.ARRAYS:
        return predictor(bind_inputs(network, preprocessing, x), batch_size, out)
    predict = predictor.pinned(batch_size)
    if kind is SourceKind.SHARDS:
        parts = list(predict_shards(network, preprocessing, predict, open_store(x, preprocessing)))
    elif kind is SourceKind.TABLE:
        predictions = TablePredictions(network, preprocessing, predict, x, unreadable=unreadable)
        parts = [[outputs] for _, outputs in predictions]
    else:
        parts = list(_predict_iterable(network, preprocessing, predict, x))
    outputs = _concatenate(network, parts)
    if is_bare_record(x):
        outputs = [array[0, ...] for array in outputs]
    return outputs if out is None else _copy_into(out, outputs, network)


def _concatenate(network: Network, parts: list[list[Array]]) -> list[Array]:
    if not parts:
        values = [port.value for port in network.outputs]
        return [np.empty([0, *(0 if n is UNKNOWN else n for n in y.shape[1:])], y.dtype) for y in values]
    return [_joined(output) for output in zip(*parts, strict=True)]


def _joined(parts: Sequence[Any]) -> Any:
    """Return the rows of one output as an array, or as a list if they differ in length."""
    if any(type(part) is list for part in parts) or len({part.shape[1:] for part in parts}) > 1:
        return [row for part in parts for row in part]
    return np.concatenate(parts)


def is_bare_record(x: object) -> bool:
    """Return whether `x` is one raw row, such as `{"speed": 3.5}`, and not a dictionary of columns."""
    return isinstance(x, Mapping) and all(
        isinstance(value, str) or not isinstance(value, Collection) for value in x.values()
    )


def _copy_into(out: Any, outputs: list[Array], network: Network) -> list[Array]:
    destinations = [out] if len(outputs) == 1 else per_port("out", out, network.outputs)
    for destination, array, port in zip(destinations, outputs, network.outputs, strict=True):
        refuse_out_for_lists([array])
        check_out(destination, array.shape, port.value.dtype)
    for destination, array in zip(destinations, outputs, strict=True):
        destination[...] = array
    return destinations


def predict_shards(
    network: Network, preprocessing: Preprocessing, predict: Predict, store: ShardStore
) -> Iterator[list[Array]]:
    """Yield each part's outputs, in the target's units, as for the table that the shards were made of."""
    pipelines.check_stored(network, store.preprocessing)
    with Prefetch(store.verified()) as parts:
        for part in parts:
            assert part.numbers is not None
            with renumbering_rows(part.numbers.__getitem__):
                outputs = predict(part.x)
            yield [preprocessing.unscale(outputs[0])] if preprocessing.record else outputs


def _predict_iterable(
    network: Network, preprocessing: Preprocessing, predict: Predict, stream: Any
) -> Iterator[list[Array]]:
    has_one_input = len(network.inputs) == 1

    def read_inputs() -> Iterator[Sequence[Any]]:
        for number, item in enumerate(batches.iterate(stream)):
            if number == 0:  # The first batch decides, since a short last one can look like a bare row.
                is_tuple = isinstance(item, tuple) and has_one_input
                has_tuples = is_tuple or source_kinds.is_batch_tuple(item, network)
            x = item[0] if has_tuples and isinstance(item, list | tuple) and item else item
            try:
                is_ragged = ragged_groups(network, x) is not None
                arrays = (
                    arrays_per_port("x", x, network.inputs)
                    if is_ragged
                    else check_batch_inputs(network, preprocessing, x)[1]
                )
            except AdamasError as error:
                raise AdamasError(f"In batch {number}: {error}") from None
            yield copy.deepcopy(arrays)  # The iterable may fill the same arrays again.

    with Prefetch(read_inputs()) as inputs:
        for arrays in inputs:
            yield predict(arrays[0] if has_one_input else arrays)


class TablePredictions:
    """The predictions for raw rows. Each iteration reads the table again."""

    def __init__(
        self,
        network: Network,
        preprocessing: Preprocessing,
        predict: Predict,
        source: Any,
        keep: "Mapping[str, pl.DataType] | None" = None,
        options: Mapping[str, Any] | None = None,
        unreadable: object = None,
    ) -> None:
        """Open the table and check its columns.

        `keep` names further columns to read, with their types, and `options` are those of `read_table`.
        """
        require("polars", "Predicting from a table or from images")
        from adamas.data.pipeline.reading import open_table

        if preprocessing.record is None:
            source = open_table(source, options)
            preprocessing = pipelines.for_unlabelled_table(network, preprocessing, source, list(keep or ()))
        else:
            pipelines.check_preprocessing(network, preprocessing)
        pipeline = pipelines.with_unreadable(preprocessing, unreadable).core
        assert pipeline is not None
        self._pipeline, self._predict = pipeline, predict
        self._row_shape, self._dtype = network.outputs[0].value.shape[1:], network.outputs[0].value.dtype
        if UNKNOWN in self._row_shape:
            raise AdamasError(
                "This network's outputs have no fixed length. Predict from pipeline.arrays(table)."
            )
        self._bound = pipeline.for_casts(network.truncated_inputs).bind_for_prediction(source, keep, options)
        self.table = self._bound.table

    def __iter__(self) -> "Iterator[tuple[pl.DataFrame, Array]]":
        """Yield each part's raw rows and their outputs. A row that the pipeline cannot use gives NaN."""
        with Prefetch(self._bound.prediction_batches()) as parts:
            for part in parts:
                outputs = np.full((part.rows.height, *self._row_shape), NO_ANSWER[self._dtype], self._dtype)
                if part.x is not None:
                    outputs[part.valid] = self._predict(part.x)[0]
                yield part.rows, self._pipeline.unscale(outputs)
