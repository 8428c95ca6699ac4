"""What a network is to learn from a table: classes or values, and each row's weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import kinds
from adamas.data.pipeline.arithmetic import IsMissing, Logarithm, Scale
from adamas.data.pipeline.plan import Column, Lesson, Plan
from adamas.data.pipeline.rows import Rows, listed, shown
from adamas.data.pipeline.spelling import Lookup
from adamas.data.pipeline.steps.base import distinct, plain
from adamas.data.pipeline.tallies import Counts
from adamas.data.tables.column_names import folded
from adamas.errors import AdamasError, RowError
from adamas.untrusted import field, optional

MAX_CLASSES = 100_000
FEW_NUMBERS = 20
"""Whole numbers with no more values than this are taken for classes."""
_KEY = "target"


@dataclass(frozen=True)
class Targets:
    y: Sequence[Column] = ()
    weight: Column | None = None
    labels: Sequence[Any] | None = None


def undoing(column: Column) -> list[Scale | Logarithm]:
    """What takes a prediction of this column back to the table's units, in turn."""
    chain = []
    while column.arithmetic or (column.lesson and column.lesson.becomes):
        if isinstance(column.arithmetic, IsMissing):
            break
        if isinstance(column.arithmetic, Scale | Logarithm):
            chain.append(column.arithmetic)
        column = column.inputs[0]
    return chain


def _is_rescaled(column: Column) -> bool:
    return bool(undoing(column)) or bool(column.lesson and column.lesson.becomes is Scale)


@dataclass(frozen=True)
class Aim:
    target: Sequence[str]
    weight: str | None
    task: str
    labels: Sequence[Any] | None
    balance: bool

    def targets(self, plan: Plan) -> Targets:
        if not self.target:
            return Targets()
        y = [plan.find(name) for name in self.target]
        weights = plan.pick([self.weight] if self.weight else [], "numbers", lambda dtype: dtype.is_numeric())
        weight = next(iter(weights.values()), None)
        may_classify = len(y) == 1 and kinds.is_category(y[0].dtype) and not _is_rescaled(y[0])
        if self.task == "regression" or (self.task == "auto" and not may_classify):
            plan.pick(self.target, "numbers for a regression", kinds.is_feature)
            return Targets(y, weight)
        if not may_classify:
            raise AdamasError(
                "classes are one column of text, numbers or booleans, which no step has scaled."
            )
        if _KEY not in plan.learned and (self.labels is None or self.balance):
            lesson = Lesson(Aim, partial(self._measure, y[0]), self._learn)
            inputs = [y[0], weight] if weight and self.balance else y
            return Targets([plan.make(_KEY, pl.Int32(), inputs, lesson=lesson)], weight, self.labels)
        known = self.labels or optional({"labels": None} | field(plan.learned, _KEY, dict), "labels", list)
        if known is None:
            plan.pick(self.target, "numbers for a regression", kinds.is_feature)
            return Targets(y, weight)
        if not 2 <= len(labels := distinct("labels", known)) <= MAX_CLASSES:
            raise AdamasError(f"there must be 2 to {MAX_CLASSES:,} labels, not {len(labels):,}.")
        codes = plan.make(self.target[0], pl.Int32(), y, compute=partial(self._codes, y[0], Lookup(labels)))
        return Targets(
            [codes], self._balanced(plan, codes, weight, labels) if self.balance else weight, labels
        )

    def _balanced(self, plan: Plan, codes: Column, weight: Column | None, labels: list[Any]) -> Column:
        factors = [plain("A factor", each) for each in field(plan.learned[_KEY], "factors", list)]
        if len(factors) != len(labels) or not all(isinstance(each, float) for each in factors):
            raise AdamasError("it must have a factor for each label.")
        own = pl.lit(pl.Series(factors)).gather(codes.values)
        inputs, values = ([codes, weight], own * weight.values) if weight else ([codes], own)
        return plan.make(self.weight or "weight", pl.Float64(), inputs, compute=values)

    def _measure(self, y: Column, rows: Rows, inputs: Sequence[pl.Series]) -> Counts:
        self._check_present(inputs[0], rows)
        may_be_values = self.task == "auto" and y.dtype.is_numeric()
        return Counts.of(inputs[0], FEW_NUMBERS if may_be_values else MAX_CLASSES, *inputs[1:])

    def _learn(self, counts: Counts) -> dict[str, Any]:
        name, found = shown(self.target[0]), counts.commonest()
        is_fractional = (
            found is not None and found["value"].dtype.is_float() and (found["value"] % 1 != 0).any()
        )
        if counts.limit == FEW_NUMBERS and (found is None or is_fractional):
            return {"labels": None}
        if found is None:
            raise AdamasError(f"the target {name} has more than the limit of {MAX_CLASSES:,} classes.")
        labels = list(self.labels or found["value"].sort())
        if len(labels) < 2:
            raise AdamasError(
                f"the target {name} is {listed(labels)} in every row, so there is nothing to learn."
            )
        if not self.balance:
            return {"labels": labels}
        lookup = Lookup(labels)
        places = _loosely(found["value"], lookup)[0].fill_null(len(labels)).to_numpy()
        totals = np.bincount(places, found["count"].to_numpy(), len(labels) + 1)[:-1]
        if not (is_sound := (totals > 0) & np.isfinite(totals)).all():
            place = int(is_sound.argmin())
            raise AdamasError(
                f"the classes cannot be balanced, since {shown(labels[place])} has a total weight of "
                f"{totals[place]:g}."
            )
        return {"labels": labels, "factors": (totals.mean() / totals).tolist()}

    def _check_present(self, values: pl.Series, rows: Rows) -> None:
        if bad := rows.first(values.is_null()):
            raise RowError(
                bad[1],
                f"has no value for the target {shown(self.target[0])}. Leave such rows out with "
                f"""Filter('"{self.target[0]}" IS NOT NULL').""",
            )

    def _codes(self, y: Column, lookup: Lookup, rows: Rows) -> pl.Series:
        values = rows.frame[y.key]
        self._check_present(values, rows)
        places, respelt = _loosely(values, lookup)
        if bad := rows.first(places.is_null()):
            raise RowError(
                bad[1],
                f"has the label {shown(values[bad[0]])} in {shown(self.target[0])}, but the "
                f"labels are {listed(list(lookup.known))}. Mend it, or leave such rows out.",
            )
        if respelt:
            examples = [f"{shown(old)} as {shown(lookup.known[place])}" for old, place in respelt.items()]
            count = int(values.is_in(list(respelt)).sum())
            rows.whole.note("had a label that training spelled otherwise, and were read so", count, examples)
        return places


def _bare(label: str) -> str:
    return folded(label).rstrip(".")


def _loosely(values: pl.Series, lookup: Lookup) -> tuple[pl.Series, dict[str, int]]:
    """Each label's place. Also those that match one known label but for case, spaces or a full stop."""
    places = lookup.places(values)
    if not places.has_nulls() or not kinds.is_text(values.dtype):
        return places, {}
    alike: dict[str, int | None] = {}
    for place, key in enumerate(_bare(str(label)) for label in lookup.known):
        alike[key] = None if key in alike else place
    strangers = values.filter(places.is_null()).unique(maintain_order=True)
    found = {label: alike.get(_bare(label), lookup.place_by_meaning(label)) for label in strangers}
    respelt = {label: place for label, place in found.items() if place is not None}
    return places.fill_null(values.replace_strict(respelt, default=None, return_dtype=pl.Int32)), respelt
