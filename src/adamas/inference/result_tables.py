"""Predictions as a table: each row's label or value, and each class's probability."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline.reading import schema_of
from adamas.data.pipeline.steps.base import check_names
from adamas.data.preprocessing import Preprocessing
from adamas.data.tables.table import from_frames
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.inference.predictions import Predict, TablePredictions, predict_shards
from adamas.nn.network import Network
from adamas.nn.optimization.losses import LossSpec
from adamas.nn.probabilities import bounds, final_activation
from adamas.training.inputs.source_kinds import SourceKind, open_store, source_kind

_MAX_OUTPUTS = 100_000


def prediction_table(
    network: Network,
    preprocessing: Preprocessing,
    loss_specs: Sequence[LossSpec],
    predict: Predict,
    x: Any,
    keep: object,
    *,
    options: Mapping[str, Any] | None = None,
    keeps_text: bool = False,
    unreadable: object = None,
) -> pl.LazyFrame:
    """Return the lazy table of `Model.predict_table`.

    Args:
        loss_specs: The losses that the model was last trained with, which say whether it is a classifier.
        options: The arguments of `read_table`, if `x` is files.
        keeps_text: Whether the columns in `keep` are read from files as text, exactly as they are written.
    """
    kept_names = check_names("keep", keep)
    columns = _PredictionColumns(network, preprocessing, loss_specs)
    if source_kind(x, network, preprocessing) is SourceKind.SHARDS:
        if kept_names:
            raise AdamasError(
                "Shards hold no columns to keep. Predict from the table that they were made of."
            )
        store = open_store(x, preprocessing)

        def read_shards(_: object) -> Iterator[pl.DataFrame]:
            for outputs in predict_shards(network, preprocessing, predict, store):
                yield columns.to_frame(outputs[0])

        return from_frames(columns.schema(), read_shards)

    kept_types = dict.fromkeys(kept_names, pl.String() if keeps_text else pl.Null())
    predictions = TablePredictions(network, preprocessing, predict, x, kept_types, options, unreadable)
    table_schema, prediction_schema = schema_of(predictions.table), columns.schema()
    if clashing := [name for name in kept_names if name in prediction_schema]:
        raise AdamasError(
            f"The column {clashing[0]!r} cannot be kept, since the predictions have one so named."
        )

    def read_table(_: object) -> Iterator[pl.DataFrame]:
        for rows, outputs in predictions:
            yield pl.DataFrame([*(rows[name] for name in kept_names), *columns.to_frame(outputs)])

    kept_schema = {name: table_schema[name] for name in kept_names}
    return from_frames(pl.Schema(kept_schema | prediction_schema), read_table)


class _PredictionColumns:
    """Turns a network's outputs into columns: values, or a label and each class's probability."""

    def __init__(
        self, network: Network, preprocessing: Preprocessing, loss_specs: Sequence[LossSpec]
    ) -> None:
        outputs = network.outputs[0].value
        self._preprocessing, self._row_shape = preprocessing, outputs.shape[1:]
        self._dtype = outputs.dtype
        self._width = math.prod(self._row_shape)
        if len(network.outputs) > 1 or min(self._row_shape, default=1) < 1 or self._width > _MAX_OUTPUTS:
            raise AdamasError(
                f"A table of predictions needs one output, of at most {_MAX_OUTPUTS:,} numbers. Use predict."
            )
        loss, activation = loss_specs[0].loss if loss_specs else None, final_activation(outputs)
        is_categorical = activation == "softmax" or loss == "cross_entropy"
        is_binary = self._width == 1 and (activation == "sigmoid" or loss == "binary_cross_entropy")
        has_cross_entropy = loss in ("cross_entropy", "binary_cross_entropy")
        self._are_logits = has_cross_entropy and not bounds(outputs).are_probabilities
        # A product or a maximum of softmaxes does not sum to 1.
        self._must_normalize = is_categorical and outputs.op != "softmax"

        self._labels = preprocessing.labels
        is_classifier = (is_categorical or is_binary) and len(self._row_shape) < 2
        if is_classifier and self._labels is None and not preprocessing.has_target:
            self._labels = list(range(max(self._width, 2)))
        targets = (
            preprocessing.core.spec.target.columns if preprocessing.core and preprocessing.has_target else ()
        )
        suffixes = targets if len(targets) == self._width else range(self._width)
        self._value_names = [f"prediction_{name}" for name in suffixes] if self._width > 1 else ["prediction"]

    def schema(self) -> pl.Schema:
        no_outputs = np.empty((0, *self._row_shape), self._dtype)
        return self.to_frame(self._preprocessing.unscale(no_outputs)).schema

    def to_frame(self, outputs: Array) -> pl.DataFrame:
        """Return the columns for some rows' outputs. A NaN becomes a null."""
        outputs = outputs.reshape(len(outputs), self._width)
        if self._labels is None:
            return pl.DataFrame(dict(zip(self._value_names, outputs.T, strict=True)), nan_to_null=True)
        probabilities = self._probabilities(outputs)
        unanswered = np.flatnonzero(np.isnan(probabilities).any(axis=1))
        best = pl.Series(probabilities.argmax(axis=1)).scatter(unanswered, None)
        columns: dict[str, Any] = {"prediction": pl.Series(self._labels, strict=False).gather(best)}
        for label, column in zip(self._labels, probabilities.T, strict=True):
            columns[f"probability_{label}"] = column
        return pl.DataFrame(columns, nan_to_null=True)

    def _probabilities(self, outputs: Array) -> Array:
        if self._width == 1:  # A single output is for the second of two classes.
            outputs = np.hstack([outputs * 0 if self._are_logits else 1 - outputs, outputs])
        if self._are_logits:
            powers = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            return np.asarray(powers / powers.sum(axis=1, keepdims=True))
        if self._must_normalize:
            sums = np.maximum(outputs.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
            return np.asarray(outputs / sums)
        return outputs
