"""Steps that make arrays with a time or an object axis: from lists, and from earlier rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.arguments import strict, whole
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Lesson, Plan
from adamas.data.pipeline.rows import Rows, shown
from adamas.data.pipeline.steps.base import Names, Step, names, optional_names, optional_text, text
from adamas.data.pipeline.tallies import Longest
from adamas.errors import AdamasError, RowError


def padded(
    items: NDArray[Any], lengths: NDArray[Any], length: int, *, keeps_end: bool = False
) -> NDArray[Any]:
    """Rows of one length, from the items of all rows in turn, and zeros."""
    counts = np.repeat(lengths, lengths)
    places = np.arange(len(items)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    places += (length - counts) * keeps_end
    fits = (places >= 0) & (places < length)
    found = np.zeros((len(lengths), length, *items.shape[1:]), items.dtype)
    found[np.repeat(np.arange(len(lengths)), lengths)[fits], places[fits]] = items[fits]
    return found


def _lengths(lists: pl.Series) -> NDArray[Any]:
    return lists.list.len().fill_null(0).to_numpy().astype(np.intp)


def _is_single(dtype: pl.DataType) -> bool:
    return not dtype.is_nested()


def _is_jagged(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List) and kinds.is_feature(dtype)


@final
@strict
@dataclass(frozen=True, repr=False)
class Pad(Step):
    """Lists that describe the same objects become one array of (length, columns), and `NAME_mask`."""

    columns: Names
    length: int | None = None
    """Longer lists lose their ends. By default it is that of the longest in training."""
    name: str | None = None
    """By default the first column's."""

    def __post_init__(self) -> None:
        self.settle(
            columns=names("columns", self.columns),
            length=None if self.length is None else whole("length", self.length),
            name=optional_text("name", self.name),
        )
        if not self.columns:
            raise AdamasError("Pad needs at least one column.")

    def extend(self, plan: Plan) -> None:
        chosen = plan.pick(self.columns, "lists of numbers", _is_jagged)
        name, inputs = self.name or self.columns[0], list(chosen.values())
        for each in chosen:
            del plan.columns[each]
        if self.length is None and name not in plan.learned:
            lesson = Lesson(Longest, self._measure, lambda longest: max(longest.length, 1))
            plan.add(name, kinds.array_of(pl.Float64(), None), inputs, lesson=lesson, is_unsized=True)
            plan.add(f"{name}_mask", kinds.array_of(pl.Boolean(), None), [plan.columns[name]])
            return
        length = self.length or whole("length", plan.learned[name])
        dtype = kinds.array_of(pl.Float64(), (length, len(inputs)))
        plan.add(name, dtype, inputs, compute=partial(self._values, inputs, length))
        mask = partial(self._mask, inputs[0], length)
        plan.add(f"{name}_mask", kinds.array_of(pl.Boolean(), (length,)), inputs[:1], compute=mask)

    @staticmethod
    def _measure(rows: Rows, inputs: Sequence[pl.Series]) -> Longest:
        return Longest(int(_lengths(inputs[0]).max(initial=0)))

    def _values(self, inputs: Sequence[Column], length: int, rows: Rows) -> pl.Series:
        lists = [rows.frame[column.key] for column in inputs]
        lengths = _lengths(lists[0])
        for name, other in zip(self.columns, map(_lengths, lists), strict=True):
            if bad := rows.first(pl.Series(other != lengths)):
                raise RowError(
                    bad[1],
                    f"has {lengths[bad[0]]} values in {shown(self.columns[0])}, but "
                    f"{other[bad[0]]} in {shown(name)}. Give each kind of object its own Pad.",
                )
        if self.length is None and (count := int((lengths > length).sum())):
            what = f"had more than the {length} values of {shown(self.columns[0])} that training had"
            rows.whole.note(f"{what}, and lost the rest", count, [])
        items = np.stack([kinds.elements(each).cast(pl.Float64).to_numpy() for each in lists], axis=1)
        return kinds.as_series(padded(items, lengths, length))

    @staticmethod
    def _mask(column: Column, length: int, rows: Rows) -> pl.Series:
        return kinds.as_series(np.arange(length) < _lengths(rows.frame[column.key])[:, None])


@final
@strict
@dataclass(frozen=True, repr=False)
class Window(Step):
    """Add an array of (length, columns) with each row's recent past. Rows with too little are left out."""

    columns: Names
    length: int
    horizon: int = 0
    """How many rows before its own a window ends. To forecast, it is 1 or more."""
    group: Names | None = None
    """Rows that differ in these columns are separate sequences. They may be interleaved."""
    order: str | None = None
    """A column that must rise within each sequence. Rows are checked, and never sorted."""
    name: str = "window"

    def __post_init__(self) -> None:
        self.settle(
            columns=names("columns", self.columns),
            length=whole("length", self.length),
            horizon=whole("horizon", self.horizon, least=0),
            group=optional_names("group", self.group),
            order=optional_text("order", self.order),
            name=text("name", self.name),
        )
        if not self.columns:
            raise AdamasError("Window needs at least one column.")
        kinds.array_of(pl.Float64(), (self.length + self.horizon,))

    def extend(self, plan: Plan) -> None:
        values = list(plan.pick(self.columns, "numbers, booleans or arrays", kinds.is_feature).values())
        if not self.horizon and (leaked := [n for n in self.columns if plan.reserved.get(n) == "target"]):
            raise AdamasError(f"a row's window would hold its own target {shown(leaked[0])}. Give horizon=1.")
        group = list(plan.pick(self.group or [], "single values", _is_single).values())
        order = list(
            plan.pick(optional_names("order", self.order) or [], "single values", _is_single).values()
        )
        width = sum(math.prod(kinds.shape_of(column.dtype)) for column in values)
        for name, column in zip(self.columns, values, strict=True):
            if isinstance(column.dtype, pl.List) and not column.is_unsized:
                raise AdamasError(f"the column {shown(name)} holds lists of any length. Pad it first.")
        is_known = not any(column.is_unsized for column in values)
        dtype = kinds.array_of(pl.Float64(), (self.length, width) if is_known else None)
        compute = partial(self._compute, values, group, order, plan.step)
        plan.add(self.name, dtype, [*values, *group, *order], compute=compute, drops_rows=True)
        plan.filters.append(plan.columns[self.name])

    def _compute(
        self, values: list[Column], group: list[Column], order: list[Column], step: int, rows: Rows
    ) -> pl.Series:
        keys, reach = [column.key for column in group] or ["one"], self.length - 1 + self.horizon
        new = rows.frame.select(*dict.fromkeys(column.key for column in (*values, *group, *order)), one=0)
        # The last rows of each sequence wait for the rest of it, in a later part.
        waiting = rows.whole.kept.get((Window, step), new.clear())
        past, idle = (waiting.join(new, keys, how, nulls_equal=True, maintain_order="left") for how in _JOINS)
        both = pl.concat([past, new]).with_columns(place=pl.int_range(pl.len()) - past.height)
        both = both.sort(keys, maintain_order=True).with_columns(
            before=pl.int_range(pl.len()).over(keys), total=pl.len().over(keys)
        )
        if order:
            self._check_order(both, order[0], rows)
        last = both.filter(pl.col("total") - pl.col("before") <= max(reach, 1))
        rows.whole.kept[Window, step] = pl.concat([idle, last.select(new.columns)])

        ends = np.argsort(both["place"].to_numpy())[past.height :]
        has_past = both["before"].to_numpy()[ends] >= reach
        rows.keep(has_past)
        table = np.hstack([kinds.as_rows(c.name, both[c.key]).reshape(both.height, -1) for c in values])
        windows = table.astype(np.float64)[ends[has_past, None] - reach + np.arange(self.length)]
        return kinds.as_series(windows)

    def _check_order(self, both: pl.DataFrame, order: Column, rows: Rows) -> None:
        rises = (order.values > order.values.shift(1)) | (pl.col("before") == 0)
        wrong = both.with_columns(last=order.values.shift(1)).filter(~rises.fill_null(False)).sort("place")
        if wrong.height:
            raise RowError(
                int(rows.numbers[wrong["place"][0]]),
                f"has {shown(wrong[order.key][0])} in "
                f"{shown(self.order)}, after {shown(wrong['last'][0])}. Sort the table by that column, and "
                "give Window a group if it holds several sequences.",
            )


_JOINS: tuple[Any, Any] = ("semi", "anti")
