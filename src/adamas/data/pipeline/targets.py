"""The columns that a network learns from: classes or values, and each row's weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, first_true
from adamas.data.pipeline.columns import Column, ColumnGraph, Estimator
from adamas.data.pipeline.lookup import Vocabulary, unique_indices
from adamas.data.pipeline.messages import listed, shown
from adamas.data.pipeline.operations import IsMissing, Logarithm, Scale
from adamas.data.pipeline.steps.base import check_distinct, check_value
from adamas.data.statistics import Counts
from adamas.data.tables.column_names import folded
from adamas.errors import AdamasError, RowError
from adamas.untrusted import field, optional

MAX_CLASSES = 100_000
MAX_NUMERIC_CLASSES = 20
"""With `task="auto"`, whole numbers that have no more values than this are taken for classes."""
_LEARNED_KEY = "target"


@dataclass(frozen=True)
class Targets:
    """The planned columns of y and of the sample weights, and the labels if y holds classes."""

    y: Sequence[Column] = ()
    weight: Column | None = None
    labels: Sequence[Any] | None = None


def scalings_of(column: Column) -> list[Scale | Logarithm]:
    """Return the operations to undo, in turn, to take a prediction of this column to the table's units."""
    scalings = []
    while column.operation or (column.estimator and column.estimator.operation_type):
        if isinstance(column.operation, IsMissing):
            break
        if isinstance(column.operation, Scale | Logarithm):
            scalings.append(column.operation)
        column = column.inputs[0]
    return scalings


def _is_scaled(column: Column) -> bool:
    will_be_scaled = column.estimator is not None and column.estimator.operation_type is Scale
    return will_be_scaled or bool(scalings_of(column))


@dataclass(frozen=True)
class TargetSpec:
    """The arguments of `Pipeline` that describe the target. They are planned as if they were a last step."""

    columns: Sequence[str]
    weight: str | None
    task: str
    labels: Sequence[Any] | None
    balance: bool

    def plan(self, graph: ColumnGraph) -> Targets:
        """Add any columns that encode classes and balance them, and return the targets."""
        if not self.columns or self.task == "none":
            return Targets()
        y = [graph.find(name) for name in self.columns]
        weight = None
        if self.weight:
            weight = graph.select([self.weight], "numbers", lambda dtype: dtype.is_numeric())[self.weight]
        may_be_classes = len(y) == 1 and dtypes.is_category(y[0].dtype) and not _is_scaled(y[0])
        if self.task == "classification" and not may_be_classes:
            raise AdamasError(
                "classes are one column of text, numbers or booleans, which no step has scaled."
            )

        if self.task == "regression" or not may_be_classes:
            labels = None
        elif _LEARNED_KEY not in graph.learned and (self.labels is None or self.balance):
            estimator = Estimator(TargetSpec, partial(self._measure, y[0]), self._learn)
            inputs = [y[0], weight] if weight and self.balance else y
            unfitted = graph.create(_LEARNED_KEY, pl.Int32(), inputs, estimator=estimator)
            return Targets([unfitted], weight, self.labels)
        else:
            labels = self.labels or optional(field(graph.learned, _LEARNED_KEY, dict), "labels", list)
        if labels is None:
            graph.select(self.columns, "numbers for a regression", dtypes.is_feature)
            return Targets(y, weight)

        labels = check_distinct("labels", labels)
        if not 2 <= len(labels) <= MAX_CLASSES:
            raise AdamasError(f"there must be 2 to {MAX_CLASSES:,} labels, not {len(labels):,}.")
        encode = partial(self._encode, Vocabulary(labels))
        codes = graph.create(self.columns[0], pl.Int32(), y, compute=encode)
        if self.balance:
            weight = self._balanced(graph, codes, weight, len(labels))
        return Targets([codes], weight, labels)

    def _balanced(self, graph: ColumnGraph, codes: Column, weight: Column | None, classes: int) -> Column:
        stored = field(graph.learned[_LEARNED_KEY], "factors", list)
        factors = [check_value("A factor", factor) for factor in stored]
        if len(factors) != classes or not all(isinstance(factor, float) for factor in factors):
            raise AdamasError("it must have a factor for each label.")
        factor = pl.lit(pl.Series(factors)).gather(codes.values)
        if weight is None:
            return graph.create("weight", pl.Float64(), [codes], compute=factor)
        return graph.create(str(self.weight), pl.Float64(), [codes, weight], compute=factor * weight.values)

    def _measure(self, y: Column, values: pl.Series, weights: pl.Series | None = None) -> Counts:
        self._check_present(values)
        may_be_regression = self.task == "auto" and y.dtype.is_numeric()
        return Counts.of(values, MAX_NUMERIC_CLASSES if may_be_regression else MAX_CLASSES, weights)

    def _learn(self, _: str, measured: Counts) -> dict[str, Any]:
        name = shown(self.columns[0])
        counts = measured.commonest()
        may_be_regression = measured.limit == MAX_NUMERIC_CLASSES
        if may_be_regression and (counts is None or _has_fractions(counts["value"])):
            return {"labels": None}
        if counts is None:
            raise AdamasError(f"the target {name} has more than the limit of {MAX_CLASSES:,} classes.")
        labels = list(self.labels or counts["value"].sort())
        if len(labels) < 2:
            raise AdamasError(
                f"the target {name} is {listed(labels)} in every row, so there is nothing to learn."
            )
        if self.balance:
            return {"labels": labels, "factors": _balancing_factors(counts, labels)}
        return {"labels": labels}

    def _check_present(self, values: pl.Series) -> None:
        if (row := first_true(values.is_null())) is not None:
            raise RowError(
                row,
                f"has no value for the target {shown(self.columns[0])}. Leave such rows out with "
                f"""Filter('"{self.columns[0]}" IS NOT NULL').""",
            )

    def _encode(self, labels: Vocabulary, chunk: Chunk, values: pl.Series) -> pl.Series:
        self._check_present(values)
        codes, respelled = _match_labels(values, labels)
        if (row := first_true(codes.is_null())) is not None:
            raise RowError(
                row,
                f"has the label {shown(values[row])} in {shown(self.columns[0])}, but the labels are "
                f"{listed(labels.values)}. Mend it, or leave such rows out.",
            )
        if respelled:
            examples = [f"{shown(text)} as {shown(labels.values[code])}" for text, code in respelled.items()]
            problem = "had a label that training spelled otherwise, and were read so"
            chunk.state.warnings.add(problem, int(values.is_in(list(respelled)).sum()), examples)
        return codes


def _has_fractions(values: pl.Series) -> bool:
    return values.dtype.is_float() and (values % 1 != 0).any()


def _balancing_factors(counts: pl.DataFrame, labels: list[Any]) -> list[float]:
    """Return a factor for each label's weights that gives all the classes the same total."""
    codes, _ = _match_labels(counts["value"], Vocabulary(labels))
    # Values that match no label are counted in one further bin, which is then dropped.
    bins = codes.fill_null(len(labels)).to_numpy()
    totals = np.bincount(bins, counts["count"].to_numpy(), len(labels) + 1)[:-1]
    for label, total in zip(labels, totals, strict=True):
        if not 0 < total < np.inf:
            raise AdamasError(
                f"the classes cannot be balanced, since {shown(label)} has a total weight of {total:g}."
            )
    return list((totals.mean() / totals).tolist())


def _match_labels(values: pl.Series, labels: Vocabulary) -> tuple[pl.Series, dict[str, int]]:
    """Return each value's class or null, and the classes of the texts that were not spelled as their labels.

    Such a text differs from exactly one label in case, spaces or a final full stop, or spells its number.
    """

    def simplified(text: str) -> str:
        return folded(text).rstrip(".")

    codes = labels.indices(values)
    if not codes.has_nulls() or not dtypes.is_text(values.dtype):
        return codes, {}
    by_simplified = unique_indices(simplified(str(label)) for label in labels.values)
    respelled = {}
    for text in values.filter(codes.is_null()).unique(maintain_order=True):
        code = by_simplified.get(simplified(text), labels.index_of(text))
        if code is not None:
            respelled[text] = code
    return codes.fill_null(values.replace_strict(respelled, default=None, return_dtype=pl.Int32)), respelled
