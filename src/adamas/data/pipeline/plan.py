"""Every column that some steps make from a table of a known schema. No data is needed for it."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import polars as pl

from adamas.data.pipeline import kinds, work
from adamas.data.pipeline.arithmetic import Arithmetic, Fill, Mark
from adamas.data.pipeline.rows import Rows, listed, shown
from adamas.data.pipeline.work import TextSize
from adamas.errors import AdamasError

Compute = pl.Expr | Callable[[Rows], pl.Series | None]
"""None is from what only measures."""


@dataclass(frozen=True)
class Lesson:
    """What a column must learn from the training rows before it can be computed."""

    subject: Hashable
    """Lessons on one subject and the same values share a tally."""
    measure: Callable[..., Any]
    """From the rows and the inputs' values to a tally. For moments, it may also get markers and a divisor."""
    learn: Callable[[Any], Any]
    """From the tally of all rows to plain JSON."""
    becomes: type[Arithmetic] | None = None


@dataclass(frozen=True, eq=False)
class Column:
    key: str
    """Its name in a frame. No two share one, so renaming and dropping are no work."""
    name: str
    dtype: pl.DataType
    step: int = -1
    """The number of the step that makes it. Those of the table have none."""
    inputs: tuple["Column", ...] = ()
    compute: Compute | None = None
    arithmetic: Arithmetic | None = None
    """What `compute` does to each element of the one input, if that is all that it does."""
    lesson: Lesson | None = None
    drops_rows: bool = False
    is_unsized: bool = False
    """Whether its type is a list only until the length of its array is learned."""
    takes_nan: bool = False
    """Whether `compute` needs no null in the place of NaN."""
    text: TextSize | None = None
    """How long its values may be, if they are text."""
    scratch_bytes: int = 0
    """What computing a row may take beyond its value."""

    @property
    def values(self) -> pl.Expr:
        return pl.col(self.key)

    @property
    def is_given(self) -> bool:
        return self.step < 0

    @property
    def is_array(self) -> bool:
        return self.is_unsized or isinstance(self.dtype, pl.Array)

    @property
    def row_bytes(self) -> int:
        """An estimate of the memory that a row takes."""
        each = 2 if kinds.element(self.dtype) == pl.UInt8 else 8
        return math.prod(kinds.shape_of(self.dtype)) * each + self.scratch_bytes

    def joins(self, other: "Column") -> bool:
        """Whether both can be computed from one frame, in one go."""
        is_alike = isinstance(self.compute, pl.Expr) == isinstance(other.compute, pl.Expr)
        return is_alike and not self.drops_rows and not other.drops_rows


def absent(name: str, names: Iterable[str]) -> str:
    names = list(names)
    close = get_close_matches(name, names[:2000], 1)
    hint = f" Did you mean {shown(close[0])}?" if close else ""
    return f"there is no column {shown(name)}.{hint} The columns are {listed(names, 40)}."


class Plan:
    def __init__(self, schema: Mapping[str, pl.DataType]) -> None:
        self.made = [
            Column(str(place), name, dtype, text=TextSize() if kinds.is_text(dtype) else None)
            for place, (name, dtype) in enumerate(schema.items())
        ]
        """In the order in which they are computed."""
        self.columns = {column.name: column for column in self.made}
        """Those of the table after the steps so far."""
        self.filters: list[Column] = []
        """Those that leave rows out, whether or not their values are used."""
        self.categories: dict[Column, list[Any]] = {}
        """For a column of codes, what each stands for."""
        self.schemas: list[pl.Schema] = []
        self.step = 0
        self.learned: Mapping[str, Any] = {}
        """By the present step, for each of its columns that it has been fitted on."""
        self.reserved: Mapping[str, str] = {}
        """What the target and the weight are called at the present step, and which each is."""
        self._work, self._usual_columns = 0, (1 + work.SHARE_OF_COLUMNS) * len(schema)

    def add_work(self, amount: int) -> None:
        """Count work against the pipeline's one limit, before it is done."""
        self._work = work.check(self._work + amount)

    def find(self, name: str) -> Column:
        if name not in self.columns:
            raise AdamasError(absent(name, self.columns))
        return self.columns[name]

    def pick(
        self,
        names: Sequence[str] | None,
        kind: str,
        takes: Callable[[pl.DataType], bool],
        by_default: Callable[[pl.DataType], bool] | None = None,
    ) -> dict[str, Column]:
        """These columns, or else all that suit, but for arrays, the target and the weight."""
        if names is None:
            suits = by_default or takes
            free = ((n, c) for n, c in self.columns.items() if n not in self.reserved and not c.is_array)
            return {name: column for name, column in free if suits(column.dtype)}
        for name in names:
            if not takes(dtype := self.find(name).dtype):
                raise AdamasError(f"it takes {kind}, but the column {shown(name)} holds {dtype}.")
        return {name: self.columns[name] for name in names}

    def make(self, name: str, dtype: pl.DataType, inputs: Iterable[Column], **how: Any) -> Column:
        inputs = tuple(inputs)
        text, fill = how.pop("text", None), how.get("arithmetic")
        if kinds.is_text(dtype):
            choices = [each.text or TextSize() for each in inputs] or [TextSize()]
            choices += [TextSize.of_literal(str(fill.value))] if isinstance(fill, Fill) else []
            how["text"] = text or TextSize.any_of(choices)
        how.setdefault("is_unsized", isinstance(dtype, pl.List) and any(each.is_unsized for each in inputs))
        self.made.append(Column(str(len(self.made)), name, dtype, self.step, inputs, **how))
        self.add_work(self._work_of(self.made[-1]))
        return self.made[-1]

    def _work_of(self, column: Column) -> int:
        total = work.PER_EXTRA_COLUMN if len(self.made) > self._usual_columns else work.PER_COLUMN_MADE
        if isinstance(column.arithmetic, Mark):
            total += work.PER_EXTRA_MARKER * max(len(column.arithmetic.markers) - work.SHARE_OF_MARKERS, 0)
        growth = sum(each.text.growth for each in column.inputs if each.text)
        return total + column.row_bytes + work.PER_TEXT_CHARACTER * growth

    def put(self, name: str, dtype: pl.DataType, inputs: Iterable[Column], **how: Any) -> None:
        """In the place of any column of that name."""
        self.columns[name] = self.make(name, dtype, inputs, **how)

    def add(self, name: str, dtype: pl.DataType, inputs: Iterable[Column], **how: Any) -> None:
        if name in self.columns:
            raise AdamasError(f"it would make the column {shown(name)}, but there is one. Rename that first.")
        self.put(name, dtype, inputs, **how)


def by_element(column: Column, arithmetic: Arithmetic, read_as: pl.DataType | None = None) -> dict[str, Any]:
    """How to make a column by doing this to each element of another."""

    def change(values: pl.Expr) -> pl.Expr:
        is_ready = read_as is None or read_as == kinds.element(column.dtype)
        return arithmetic.expression(values if is_ready else values.cast(read_as))  # type: ignore[arg-type]

    return {"compute": kinds.each_element(column.dtype, column.values, change), "arithmetic": arithmetic}


def ancestors(columns: Iterable[Column]) -> set[Column]:
    """With the columns themselves."""
    found: set[Column] = set()
    waiting = list(columns)
    while waiting:
        if (column := waiting.pop()) not in found:
            found.add(column)
            waiting += column.inputs
    return found
