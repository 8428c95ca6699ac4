"""Steps that make arrays with an axis of objects or of time: from lists, and from earlier rows."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.arguments import whole_number
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, first_true
from adamas.data.pipeline.columns import Column, ColumnGraph, Estimator
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.steps.base import Names, Step, check_names, check_text, or_none, public_step
from adamas.data.statistics import Longest
from adamas.data.tables.casts import elements
from adamas.errors import AdamasError, RowError


def pad_rows(
    items: NDArray[Any], lengths: NDArray[Any], length: int, *, keep_end: bool = False
) -> NDArray[Any]:
    """Split `items` into rows of these `lengths`, and cut or pad each with zeros to one `length`.

    That happens at the end of each row, or at its start with `keep_end`.
    """
    rows = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(items)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if keep_end:
        positions += length - np.repeat(lengths, lengths)
    fits = (positions >= 0) & (positions < length)
    padded = np.zeros((len(lengths), length, *items.shape[1:]), items.dtype)
    padded[rows[fits], positions[fits]] = items[fits]
    return padded


def _lengths(lists: pl.Series) -> NDArray[Any]:
    return lists.list.len().fill_null(0).to_numpy().astype(np.intp)


def _is_list_of_numbers(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List) and dtypes.is_feature(dtype)


@public_step
class Pad(Step):
    """Replace lists that describe the same objects, such as an event's jets, with one padded array.

    The array has the shape (length, columns), with zeros after the last object. A further column,
    `NAME_mask`, of shape (length,), is true for the real objects. Scale the lists before this step.

    Args:
        columns: Columns of lists of numbers. In any one row, their lists must have the same length.
        length: The number of objects to keep. By default it is the most that a training row has.
        name: The name of the array, by default that of the first column.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Pad(["pt", "eta"], length=2, name="jets")])
        >>> pipeline.transform({"pt": [[50.0]], "eta": [[1.5]]}).collect().to_dicts()
        [{'jets': [[50.0, 1.5], [0.0, 0.0]], 'jets_mask': [True, False]}]
    """

    columns: Names
    length: int | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._check(columns=check_names, length=or_none(whole_number), name=or_none(check_text))
        if not self.columns:
            raise AdamasError("Pad needs at least one column.")

    def add_columns(self, graph: ColumnGraph) -> None:
        inputs = list(graph.select(self.columns, "lists of numbers", _is_list_of_numbers).values())
        for column_name in self.columns:
            del graph.columns[column_name]
        name = self.name or self.columns[0]
        if self.length is None and name not in graph.learned:
            estimator = Estimator(Longest, self._measure, lambda _, longest: max(longest.length, 1))
            dtype = dtypes.array_of(pl.Float64(), None)
            array = graph.add(name, dtype, inputs, estimator=estimator, is_unsized=True)
            graph.add(f"{name}_mask", dtypes.array_of(pl.Boolean(), None), [array])
            return
        length = self.length or whole_number("length", graph.learned[name])
        dtype = dtypes.array_of(pl.Float64(), (length, len(inputs)))
        graph.add(name, dtype, inputs, compute=partial(self._pad, length))
        mask = partial(self._mask, length)
        graph.add(f"{name}_mask", dtypes.array_of(pl.Boolean(), (length,)), inputs[:1], compute=mask)

    @staticmethod
    def _measure(first: pl.Series, *others: pl.Series) -> Longest:
        return Longest(int(_lengths(first).max(initial=0)))

    def _pad(self, length: int, chunk: Chunk, *lists: pl.Series) -> pl.Series:
        first_name, lengths = shown(self.columns[0]), _lengths(lists[0])
        for name, other_lengths in zip(self.columns, map(_lengths, lists), strict=True):
            if (row := first_true(pl.Series(other_lengths != lengths))) is not None:
                raise RowError(
                    row,
                    f"has {lengths[row]} values in {first_name}, but {other_lengths[row]} in {shown(name)}. "
                    "Give each kind of object its own Pad.",
                )
        too_long = int((lengths > length).sum())
        if self.length is None and too_long:
            problem = f"had more than the {length} values of {first_name} that training had"
            chunk.state.warnings.add(f"{problem}, and lost the rest", too_long)
        items = np.stack([elements(values).cast(pl.Float64).to_numpy() for values in lists], axis=1)
        return dtypes.from_numpy(pad_rows(items, lengths, length))

    @staticmethod
    def _mask(length: int, chunk: Chunk, lists: pl.Series) -> pl.Series:
        return dtypes.from_numpy(np.arange(length) < _lengths(lists)[:, None])


@public_step
class Window(Step):
    """Add an array of shape (length, columns) that holds each row's recent past, the oldest row first.

    Rows that have too little past are left out. Gaps in time are not noticed.

    Args:
        columns: The columns of numbers, booleans or arrays to put in the window.
        length: The number of rows in a window.
        horizon: How many rows before its own row a window ends. To forecast, it is 1 or more.
        group: Columns that tell separate sequences apart. The sequences' rows may be interleaved.
        order: A column that must rise within each sequence. The rows are checked, and never sorted.
        name: The name of the new column.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Window("load", 2, horizon=1)])
        >>> pipeline.transform({"load": [1, 2, 3, 4]}).collect().rows()
        [(3, [[1.0], [2.0]]), (4, [[2.0], [3.0]])]
    """

    columns: Names
    length: int
    horizon: int = 0
    group: Names | None = None
    order: str | None = None
    name: str = "window"

    def __post_init__(self) -> None:
        self._check(columns=check_names, length=whole_number, horizon=partial(whole_number, least=0))
        self._check(group=or_none(check_names), order=or_none(check_text), name=check_text)
        if not self.columns:
            raise AdamasError("Window needs at least one column.")
        dtypes.array_of(pl.Float64(), (self.length + self.horizon,))  # This checks the size.

    def add_columns(self, graph: ColumnGraph) -> None:
        selected = graph.select(self.columns, "numbers, booleans or arrays", dtypes.is_feature)
        for name in selected:
            if not self.horizon and graph.roles.get(name) == "target":
                raise AdamasError(f"a row's window would hold its own target {shown(name)}. Give horizon=1.")
        group = list(graph.select(self.group or [], "single values", dtypes.is_scalar).values())
        order_names = [] if self.order is None else [self.order]
        order = list(graph.select(order_names, "single values", dtypes.is_scalar).values())
        for name, column in selected.items():
            if isinstance(column.dtype, pl.List) and not column.is_unsized:
                raise AdamasError(f"the column {shown(name)} holds lists of any length. Pad it first.")
        values = list(selected.values())
        shape = (self.length, sum(column.width for column in values))
        dtype = dtypes.array_of(pl.Float64(), None if any(column.is_unsized for column in values) else shape)
        compute = partial(self._compute, values, group, order, graph.step)
        window = graph.add(self.name, dtype, [*values, *group, *order], compute=compute, drops_rows=True)
        graph.filters.append(window)

    def _compute(
        self, values: list[Column], group: list[Column], order: list[Column], step: int, chunk: Chunk, *_: Any
    ) -> pl.Series:
        lookback = self.length - 1 + self.horizon
        group_keys = [column.key for column in group] or ["no group"]
        keys = dict.fromkeys(column.key for column in (*values, *group, *order))
        new = chunk.frame.select(*keys, pl.lit(0).alias("no group"))

        # The last rows of each sequence are carried over, until a later chunk continues it.
        carried = chunk.state.carried.get((Window, step), new.clear())
        continued = carried.join(new, group_keys, "semi", nulls_equal=True, maintain_order="left")
        waiting = carried.join(new, group_keys, "anti", nulls_equal=True, maintain_order="left")
        # `row` is the index in the chunk, which is negative for a carried row.
        rows = pl.concat([continued, new]).with_columns(row=pl.int_range(pl.len()) - continued.height)
        rows = rows.sort(group_keys, maintain_order=True).with_columns(
            position=pl.int_range(pl.len()).over(group_keys), total=pl.len().over(group_keys)
        )
        if order:
            self._check_order(rows, order[0])
        last_rows = rows.filter(pl.col("total") - pl.col("position") <= max(lookback, 1))
        chunk.state.carried[Window, step] = pl.concat([waiting, last_rows.select(new.columns)])

        sorted_indices = np.argsort(rows["row"].to_numpy())[continued.height :]
        has_past = rows["position"].to_numpy()[sorted_indices] >= lookback
        chunk.keep(has_past)
        matrix = np.hstack([dtypes.to_numpy(rows[c.key], c.name).reshape(rows.height, -1) for c in values])
        windows = sorted_indices[has_past, None] - lookback + np.arange(self.length)
        return dtypes.from_numpy(matrix.astype(np.float64)[windows])

    def _check_order(self, rows: pl.DataFrame, order: Column) -> None:
        previous = order.values.shift(1)
        rises = (order.values > previous) | (pl.col("position") == 0)
        wrong = rows.with_columns(previous=previous).filter(~rises.fill_null(False)).sort("row")
        if wrong.height:
            raise RowError(
                wrong["row"][0],
                f"has {shown(wrong[order.key][0])} in {shown(self.order)}, after "
                f"{shown(wrong['previous'][0])}. Sort the table by that column, and give Window a group if "
                "it holds several sequences.",
            )
