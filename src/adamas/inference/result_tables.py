"""Predictions as a table: each row's label or value, and each class's probability."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import tables
from adamas.data.pipeline.steps.base import names
from adamas.data.shards.store import BaseStore
from adamas.data.tables.frames import from_frames
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.inference.predictions import Answers, Predict, of_store
from adamas.nn.probabilities import bounds, final_activation
from adamas.training.inputs.source_kinds import Kind, kind_of, store_of
from adamas.training.state import State


def table_of(
    state: State,
    predict: Predict,
    x: Any,
    keep: object,
    options: Mapping[str, Any] | None = None,
    keeps_text: bool = False,
    unreadable: object = None,
) -> pl.LazyFrame:
    """`options` are for reading files. With `keeps_text`, their kept columns keep their spelling."""
    kept, columns = names("keep", keep), _Columns(state)
    if kind_of(x, state.network, state.preprocessing) is Kind.SHARDS:
        if kept:
            raise AdamasError(
                "Shards hold no columns to keep. Predict from the table that they were made of."
            )
        return _of_store(state, predict, store_of(x, state.preprocessing), columns)
    answers = Answers(
        state, predict, x, dict.fromkeys(kept, pl.String() if keeps_text else pl.Null()), options, unreadable
    )
    given = tables.schema_of(answers.table)
    own = columns.of(answers.pipeline._in_own_units(np.empty((0, *columns.row), np.float32))).schema
    if clashing := [name for name in kept if name in own]:
        raise AdamasError(
            f"The column {clashing[0]!r} cannot be kept, since the predictions have one so named."
        )

    def read(_: object) -> Iterator[pl.DataFrame]:
        for rows, outputs in answers:
            yield pl.DataFrame([*(rows[name] for name in kept), *columns.of(outputs)])

    return from_frames(pl.Schema({name: given[name] for name in kept} | own), read)


def _of_store(state: State, predict: Predict, store: BaseStore, columns: "_Columns") -> pl.LazyFrame:
    preprocessing, empty = state.preprocessing, np.empty((0, *columns.row), np.float32)
    schema = columns.of(
        preprocessing.pipeline._in_own_units(empty) if preprocessing.pipeline else empty
    ).schema
    return from_frames(
        schema, lambda _: (columns.of(part[0]) for part in of_store(preprocessing, predict, store))
    )


class _Columns:
    def __init__(self, state: State) -> None:
        port, *others = state.network.outputs
        self.row, ending = port.value.shape[1:], final_activation(port.value)
        if others or min(self.row, default=1) < 1 or math.prod(self.row) > 100_000:
            raise AdamasError(
                "A table of predictions needs one output, of at most 100,000 numbers. Use predict."
            )
        loss = state.default_losses[0].loss if state.default_losses else None
        is_classifier = loss in ("cross_entropy", "binary_cross_entropy")
        self._are_logits = is_classifier and not bounds(port.value).are_probabilities
        self._width, self._labels = math.prod(self.row), state.preprocessing.labels
        is_choice = ending == "softmax" or loss == "cross_entropy"
        # A product or a maximum of softmaxes does not sum to 1.
        self._must_normalize = is_choice and port.value.op != "softmax"
        is_binary = self._width == 1 and (ending == "sigmoid" or loss == "binary_cross_entropy")
        if (
            self._labels is None
            and not state.preprocessing.has_target
            and len(self.row) < 2
            and (is_choice or is_binary)
        ):
            self._labels = list(range(max(self._width, 2)))
        targets = state.preprocessing.pipeline._declared.aim.target if state.preprocessing.pipeline else ()
        self._names: Sequence[object] = targets if len(targets) == self._width else range(self._width)

    def of(self, outputs: Array) -> pl.DataFrame:
        outputs = outputs.reshape(len(outputs), self._width)
        if self._labels is None:
            titles = [f"prediction_{name}" for name in self._names] if self._width > 1 else ["prediction"]
            return pl.DataFrame(dict(zip(titles, outputs.T, strict=True)), nan_to_null=True)
        if self._width == 1:
            outputs = np.hstack([outputs * 0 if self._are_logits else 1 - outputs, outputs])
        if self._are_logits:
            outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            outputs /= outputs.sum(axis=1, keepdims=True)
        elif self._must_normalize:
            outputs = outputs / np.maximum(outputs.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        best = pl.Series(outputs.argmax(axis=1)).scatter(np.flatnonzero(np.isnan(outputs).any(axis=1)), None)
        shares = {f"probability_{label}": own for label, own in zip(self._labels, outputs.T, strict=True)}
        return pl.DataFrame(
            {"prediction": pl.Series(self._labels, strict=False).gather(best)} | shares, nan_to_null=True
        )
