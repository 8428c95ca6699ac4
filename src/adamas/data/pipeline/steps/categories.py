"""Steps that turn categories into numbers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import polars as pl

from adamas.arguments import flag, whole_number
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, first_true
from adamas.data.pipeline.columns import ColumnGraph, Estimator
from adamas.data.pipeline.lookup import Vocabulary
from adamas.data.pipeline.messages import listed, shown
from adamas.data.pipeline.steps.base import (
    Names,
    Step,
    check_distinct,
    check_names,
    choice,
    or_none,
    public_step,
)
from adamas.data.statistics import Counts
from adamas.data.tables.column_names import misspellings
from adamas.errors import AdamasError, RowError
from adamas.untrusted import field

MAX_CATEGORIES = 1_000_000


def measure_counts(values: pl.Series) -> Counts:
    return Counts.of(values, MAX_CATEGORIES)


def checked_counts(name: str, measured: Counts) -> pl.DataFrame:
    """Return a column's values and counts, the commonest first, unless there are none or too many."""
    counts = measured.commonest()
    if counts is None:
        raise AdamasError(f"the column {shown(name)} has more than the limit of {measured.limit:,} values.")
    if counts.is_empty():
        raise AdamasError(f"the column {shown(name)} has no value in any training row. Drop it.")
    return counts


@dataclass(frozen=True, repr=False)
class CategoryEncoder(Step):
    """The base of `OneHot` and `Index`, which learns the categories and finds each value among them."""

    columns: Names | None = None
    unknown: str = "zero"
    most: int | None = None
    categories: Sequence[Any] | None = None
    exact: bool = False
    _max_categories: ClassVar[int]
    _reserved_codes: ClassVar[int]
    """How many codes come before the first category's."""

    def __post_init__(self) -> None:
        policy = choice("policy for unknown values", "zero", "error")
        self._check(columns=or_none(check_names), unknown=policy, most=or_none(whole_number))
        self._check(categories=or_none(check_distinct), exact=flag)
        if self.most and (self.categories or self.unknown == "error"):
            raise AdamasError('most cannot go with categories, or with unknown="error".')

    @abstractmethod
    def _output_type(self, count: int | None) -> pl.DataType:
        """Return the encoded type for this many categories, or for a number that is not yet known."""

    @abstractmethod
    def _encode(self, indices: pl.Series, count: int) -> pl.Series:
        """Encode indices among `count` categories. A missing or unknown value has the index null."""

    def add_columns(self, graph: ColumnGraph) -> None:
        selected = graph.select(self.columns, "text, numbers or booleans", dtypes.is_category, dtypes.is_text)
        for name, column in selected.items():
            if self.categories is None and name not in graph.learned:
                estimator = Estimator(Counts, measure_counts, self._learn)
                dtype = self._output_type(None)
                graph.put(name, dtype, [column], estimator=estimator, is_unsized=dtype.is_nested())
                continue
            learned = graph.learned.get(name)
            categories = self.categories or check_distinct("categories", field(learned, "categories", list))
            self._check_count(name, len(categories))
            is_cut = name in graph.learned and field(learned, "cut", bool)  # Whether `most` left any out.
            compute = partial(self._compute, name, Vocabulary(categories), is_cut)
            encoded = graph.put(name, self._output_type(len(categories)), [column], compute=compute)
            graph.categories[encoded] = [*[None] * self._reserved_codes, *categories]

    def _check_count(self, name: str, count: int) -> None:
        if count > self._max_categories:
            raise AdamasError(
                f"the column {shown(name)} has {count:,} values, past the limit of {self._max_categories:,}. "
                "Drop it if it identifies rows, or keep the commonest with most=."
            )

    def _learn(self, name: str, measured: Counts) -> dict[str, Any]:
        counts = checked_counts(name, measured)
        values = counts["value"]
        if not self.exact and values.dtype == pl.String:
            # A rare spelling is no category. It is matched to the usual one, as it would be in a later table.
            values = values.filter(~values.is_in(list(misspellings(dict(counts.rows())))))
        kept = values[: self.most]
        self._check_count(name, len(kept))
        return {"categories": kept.sort().to_list(), "cut": len(kept) < len(values)}

    def _compute(
        self, name: str, known: Vocabulary, is_cut: bool, chunk: Chunk, values: pl.Series
    ) -> pl.Series:
        indices = known.indices(values)
        if not self.exact and dtypes.is_text(values.dtype) and indices.null_count() > values.null_count():
            indices = indices.fill_null(known.indices(_respell(name, known, is_cut, values, indices)))
        is_unknown = indices.is_null() & values.is_not_null()
        if not is_cut and (row := first_true(is_unknown)) is not None:
            if self.unknown == "error":
                raise RowError(
                    row,
                    f"has {shown(values[row])} in the column {shown(name)}, whose categories are "
                    f'{listed(known.values)}. To encode others as zero, use unknown="zero".',
                )
            examples = [shown(value) for value in values.filter(is_unknown).unique(maintain_order=True)[:3]]
            problem = f"had a category of {shown(name)} that training did not, encoded as zero"
            chunk.state.warnings.add(problem, int(is_unknown.sum()), examples)
        return self._encode(indices, len(known.values))


def _respell(name: str, known: Vocabulary, is_cut: bool, values: pl.Series, indices: pl.Series) -> pl.Series:
    """Replace each text that has no index with the one category that differs only in case or spaces."""
    matches = {}
    for text in values.filter(indices.is_null()).drop_nulls().unique(maintain_order=True):
        spellings = known.spellings_of(text)
        if len(spellings) == 1:
            matches[text] = spellings[0]
        elif spellings and not is_cut:  # If categories were left out, the text may be one of those.
            raise RowError(
                values.eq_missing(text).arg_true()[0],
                f"has {shown(text)} in the column {shown(name)}, which could be any of the categories "
                f"{listed(spellings)}. Spell it as one of those, or give the step exact=True to treat it as "
                "unknown.",
            )
    return values.replace_strict(matches, default=None, return_dtype=pl.String)


@public_step
class OneHot(CategoryEncoder):
    """Replace each category with an array of shape (categories,) that has a 1 at its position.

    Categories are sorted, and there may be up to 10,000. A missing value gives all zeros.

    Args:
        columns: The columns to encode, by default all that hold text.
        unknown: What a value that no training row had gives: "zero", with a warning, or "error".
        most: Keep only this many of the commonest categories. All others give zeros, with no warning.
        categories: The categories in their order, in place of those that would be learned.
        exact: Whether text must match a category exactly. Otherwise it may differ in case and spaces.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.OneHot()]).fit({"site": ["west", "east"]})
        >>> pipeline.transform({"site": ["West", None]}).collect()["site"].to_list()
        [[0, 1], [0, 0]]
    """

    _max_categories = 10_000
    _reserved_codes = 0

    def _output_type(self, count: int | None) -> pl.DataType:
        return dtypes.array_of(pl.UInt8(), None if count is None else (count,))

    def _encode(self, indices: pl.Series, count: int) -> pl.Series:
        encoded = np.zeros((len(indices), count), np.uint8)
        encoded[np.arange(len(indices)), indices.fill_null(0).to_numpy()] = indices.is_not_null().to_numpy()
        return dtypes.from_numpy(encoded)


@public_step
class Index(CategoryEncoder):
    """Replace each category with its number, counting from 1, for an `Embedding`.

    Categories are sorted, and there may be up to 1,000,000. A missing value gives 0.

    Args:
        columns: The columns to encode, by default all that hold text.
        unknown: What a value that no training row had gives: "zero", with a warning, or "error".
        most: Keep only this many of the commonest categories. All others give 0, with no warning.
        categories: The categories in their order, in place of those that would be learned.
        exact: Whether text must match a category exactly. Otherwise it may differ in case and spaces.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Index()]).fit({"site": ["west", "east"]})
        >>> pipeline.transform({"site": ["west", "east", None]}).collect()["site"].to_list()
        [2, 1, 0]
    """

    _max_categories = MAX_CATEGORIES
    _reserved_codes = 1

    def _output_type(self, count: int | None) -> pl.DataType:
        return pl.Int32()

    def _encode(self, indices: pl.Series, count: int) -> pl.Series:
        return (indices + 1).fill_null(0)
