"""Steps that turn categories into numbers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, final

import numpy as np
import polars as pl

from adamas.arguments import flag, one_of, strict, whole
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Lesson, Plan
from adamas.data.pipeline.rows import Rows, listed, shown
from adamas.data.pipeline.spelling import Lookup
from adamas.data.pipeline.steps.base import Names, Step, distinct, optional_names
from adamas.data.pipeline.tallies import Counts
from adamas.data.tables.column_names import misspellings
from adamas.errors import AdamasError, RowError
from adamas.untrusted import field

MAX_CATEGORIES = 1_000_000


def counting(rows: Rows, inputs: Sequence[pl.Series]) -> Counts:
    return Counts.of(inputs[0], MAX_CATEGORIES)


def commonest(name: str, counts: Counts) -> pl.Series:
    return _value_counts(name, counts)["value"]


def _value_counts(name: str, counts: Counts) -> pl.DataFrame:
    """The column's values and their counts, the commonest first."""
    if (found := counts.commonest()) is None:
        raise AdamasError(f"the column {shown(name)} has more than the limit of {counts.limit:,} values.")
    if not found.height:
        raise AdamasError(f"the column {shown(name)} has no value in any training row. Drop it.")
    return found


def _places_by_spelling(
    name: str, values: pl.Series, places: pl.Series, lookup: Lookup, is_cut: bool, rows: Rows
) -> pl.Series:
    """For each unmatched text, the index of the one category that differs only in case or spaces."""
    matches = {}
    for text in values.filter(places.is_null()).drop_nulls().unique(maintain_order=True):
        if len(spellings := lookup.spellings_of(text)) == 1:
            matches[text] = spellings[0]
        # Where `most` left categories out, the text may be one of those, which are zero.
        elif spellings and not is_cut and (bad := rows.first(values.eq_missing(text))):
            raise RowError(
                bad[1],
                f"has {shown(text)} in the column {shown(name)}, which could be any of the "
                f"categories {listed(spellings)}. Spell it as one of those, or give the step exact=True to "
                "treat it as unknown.",
            )
    return lookup.places(values.replace_strict(matches, default=None, return_dtype=pl.String))


@dataclass(frozen=True, repr=False)
class _Encoding(Step):
    columns: Names | None = None
    """By default those of text."""
    unknown: str = "zero"
    """For a value that no training row had: "zero", with a warning that counts them, or "error"."""
    most: int | None = None
    """Keep only this many of the commonest. All others are then zero, with no warning."""
    categories: Sequence[Any] | None = None
    """In the place of those that it would learn."""
    exact: bool = False
    """Whether text must match a category exactly. Otherwise it may differ in case and spaces."""
    _limit: ClassVar[int]

    def __post_init__(self) -> None:
        self.settle(
            columns=optional_names("columns", self.columns),
            unknown=one_of("policy for unknown values", self.unknown, {"zero": "zero", "error": "error"}),
            most=None if self.most is None else whole("most", self.most),
            categories=None if self.categories is None else distinct("categories", self.categories),
            exact=flag("exact", self.exact),
        )
        if self.most and (self.categories or self.unknown == "error"):
            raise AdamasError('most cannot go with categories, or with unknown="error".')

    @abstractmethod
    def _type(self, count: int | None) -> pl.DataType: ...

    @abstractmethod
    def _encoded(self, places: pl.Series, count: int) -> pl.Series: ...

    def extend(self, plan: Plan) -> None:
        chosen = plan.pick(self.columns, "text, numbers or booleans", kinds.is_category, kinds.is_text)
        for name, column in chosen.items():
            if self.categories is None and name not in plan.learned:
                lesson = Lesson(Counts, counting, partial(self._learn, name))
                dtype = self._type(None)
                plan.put(name, dtype, [column], lesson=lesson, is_unsized=dtype.is_nested())
                continue
            known = self.categories or distinct("categories", field(plan.learned[name], "categories", list))
            self._check_count(name, len(known))
            is_cut = name in plan.learned and field(plan.learned[name], "cut", bool)
            compute = partial(self._compute, name, column, Lookup(known), is_cut)
            plan.put(name, self._type(len(known)), [column], compute=compute)
            plan.categories[plan.columns[name]] = self._named(list(known))

    def _named(self, known: list[Any]) -> list[Any]:
        return known

    def _check_count(self, name: str, count: int) -> None:
        if count > self._limit:
            raise AdamasError(
                f"the column {shown(name)} has {count:,} values, past the limit of {self._limit:,}. "
                "Drop it if it identifies rows, or keep the commonest with most=."
            )

    def _learn(self, name: str, counts: Counts) -> dict[str, Any]:
        found = _value_counts(name, counts)
        values = found["value"]
        if not self.exact and values.dtype == pl.String:
            # A rare spelling is no category. It is matched to the usual one, as it would be in a later table.
            values = values.filter(~values.is_in(list(misspellings(dict(found.rows())))))
        kept = values[: self.most]
        self._check_count(name, len(kept))
        return {"categories": kept.sort().to_list(), "cut": len(kept) < len(values)}

    def _compute(self, name: str, column: Column, lookup: Lookup, is_cut: bool, rows: Rows) -> pl.Series:
        values = rows.frame[column.key]
        places = lookup.places(values)
        if not self.exact and kinds.is_text(values.dtype) and places.null_count() > values.null_count():
            places = places.fill_null(_places_by_spelling(name, values, places, lookup, is_cut, rows))
        if not is_cut and (bad := rows.first(is_new := places.is_null() & values.is_not_null())):
            if self.unknown == "error":
                raise RowError(
                    bad[1],
                    f"has {shown(values[bad[0]])} in the column {shown(name)}, whose "
                    "categories are "
                    f'{listed(list(lookup.known))}. To encode others as zero, use unknown="zero".',
                )
            examples = list(map(shown, values.filter(is_new).unique(maintain_order=True)[:3]))
            what = f"had a category of {shown(name)} that training did not, encoded as zero"
            rows.whole.note(what, int(is_new.sum()), examples)
        return self._encoded(places, len(lookup.known))


@final
@strict
@dataclass(frozen=True, repr=False)
class OneHot(_Encoding):
    """Each column becomes an array with a 1 at its category's place. A missing value has no 1."""

    _limit = 10_000

    def _type(self, count: int | None) -> pl.DataType:
        return kinds.array_of(pl.UInt8(), None if count is None else (count,))

    def _encoded(self, places: pl.Series, count: int) -> pl.Series:
        ones = np.zeros((len(places), count), np.uint8)
        ones[np.arange(len(places)), places.fill_null(0).to_numpy()] = places.is_not_null().to_numpy()
        return kinds.as_series(ones)


@final
@strict
@dataclass(frozen=True, repr=False)
class Index(_Encoding):
    """Each category becomes its place from 1, for an Embedding. A missing value is 0."""

    _limit = MAX_CATEGORIES

    def _type(self, count: int | None) -> pl.DataType:
        return pl.Int32()

    def _named(self, known: list[Any]) -> list[Any]:
        return [None, *known]

    def _encoded(self, places: pl.Series, count: int) -> pl.Series:
        return (places + 1).fill_null(0)
