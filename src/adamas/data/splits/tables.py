"""Splitting a table into rows to train on and rows held out."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.arguments import flag
from adamas.data.splits.duplicates import copies_together
from adamas.data.splits.groups import held_groups, last_training_time
from adamas.data.splits.row_hashes import find_copies
from adamas.data.splits.row_keys import TableRows
from adamas.data.splits.stratified import Classes, check_share, held_rows, is_held, wanted_rows
from adamas.data.tables import read_table
from adamas.data.tables.csv import conventions_of, with_conventions
from adamas.data.tables.frames import explained, frames
from adamas.data.tables.row_order import mark_ordered, ordered
from adamas.errors import AdamasError

Sides: TypeAlias = tuple[pl.LazyFrame, pl.LazyFrame]

_ROW, _HELD = "adamas: row number", "adamas: is held out"
_CHUNK = 1 << 16
# A few rows that are equal by chance cannot change a score much.
_MAX_COPIES_ACROSS_FOLDS = 0.05


def split(
    table: Any,
    share: float = 0.2,
    *,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
    seed: int = 0,
    split_copies: bool = False,
) -> Sides:
    """`(train, held_out)`: lazy tables that share out the rows and keep their order.

    Rows are held out at random, unless one column is named. With `stratify` each class gives its share, with
    `group` whole groups are held out, and with `time` the latest rows are.

    Identical rows and identical image files stay on one side, unless the table has so few distinct rows that
    they repeat naturally. `split_copies=True` treats them as unrelated rows.
    """
    check_share(share, seed)
    split_copies = flag("split_copies", split_copies)
    options = {"stratify": stratify, "group": group, "time": time}
    if len(given := [option for option, column in options.items() if column is not None]) > 1:
        raise AdamasError(f"A split goes by one of stratify, group and time, but got {' and '.join(given)}.")
    table = _lazy(table)
    if group is not None:
        return _by_group(table, group, share, seed)
    if time is not None:
        return _by_time(table, time, share)
    return split_at_random(table, share, seed, stratify, split_copies=split_copies)


def folds(table: Any, k: int, *, id: str, split_copies: bool = False) -> list[Sides]:
    """`(train, held_out)` for each of `k` folds. Fold `i` holds out the rows where `id % k == i`.

    An id that is text counts as the first 8 bytes, big-endian, of the SHA-256 of its UTF-8.

    Rows that differ only in their ids would be both trained on and held out. If there are many, that is an
    error, unless `split_copies` is true.
    """
    if not isinstance(k, Integral) or not 2 <= int(k) < 2**31:
        raise AdamasError(f"The number of folds must be a whole number of at least 2, but is {k!r}.")
    table, k = _lazy(table), int(k)
    ids = _column(table, "id", id)
    filled: set[int] = set()
    for chunk in _values(table, ids):
        _check_ids(chunk)
        filled.update(_fold_numbers(chunk, k).unique())
    if len(filled) < k:
        empty = next(fold for fold in range(k) if fold not in filled)
        raise AdamasError(
            f"Fold {empty} of {k} would be empty: the values of {id!r} fall in only {len(filled)} of them. "
            "Choose another k, or another id."
        )
    numbers = ids.map_batches(partial(_fold_numbers, k=k), pl.Int64, is_elementwise=True)
    if not flag("split_copies", split_copies):
        _check_copies_share_folds(table, id, numbers)
    return [_sides(table, numbers == fold) for fold in range(k)]


def _check_copies_share_folds(table: pl.LazyFrame, id: str, fold_numbers: pl.Expr) -> None:
    if not (others := [name for name in table.collect_schema() if name != id]):
        return
    rows = TableRows(table, others)
    with find_copies(rows) as copies:
        limit = _MAX_COPIES_ACROSS_FOLDS * copies.rows
        if copies.rows - copies.distinct <= limit or copies.are_natural():
            return
    with find_copies(TableRows(table, [*others, fold_numbers])) as by_fold:
        if by_fold.distinct - copies.distinct > limit:
            raise AdamasError(
                f"{copies.rows - copies.distinct:,} of the {copies.rows:,} rows are copies of other rows in "
                f"all but {id!r}, so a fold would hold out rows that it also trains on. Give copies the same "
                "id, or drop them. If they are separate observations, pass split_copies=True."
            )


def split_at_random(
    table: pl.LazyFrame,
    share: float,
    seed: int,
    stratify: str | None = None,
    *,
    features: Sequence[str | pl.Expr] | None = None,
    target: str | None = None,
    split_copies: bool = False,
) -> Sides:
    """The random split. Rows are copies if they agree in `features` (by default, all) and in the target."""
    table = _lazy(table)
    classes: Classes
    if stratify is None:
        with explained("read the table"):
            count = table.select(pl.len()).collect(engine="streaming").item()
        classes = partial(_one_class, count)
    else:
        classes = partial(_class_numbers, table, _column(table, "stratify", stratify))
    mask = held_rows(classes, share, seed)
    if not split_copies:
        targets = [name for name in (stratify, target) if name is not None]
        if features is None:
            features = [name for name in table.collect_schema() if name not in targets]
        mask = copies_together(mask, TableRows(table, features, targets), classes, seed)

    def look_up(numbers: pl.Series) -> pl.Series:
        if len(numbers) and numbers[-1] >= 8 * len(mask):
            raise AdamasError("The table has more rows than when it was split. Split it again.")
        return pl.Series(is_held(mask, numbers.to_numpy()))

    held = pl.col(_ROW).map_batches(look_up, pl.Boolean, is_elementwise=True)
    train, held_out = _sides(table.with_row_index(_ROW), held)
    return _part_of(table, train.drop(_ROW)), _part_of(table, held_out.drop(_ROW))


def _one_class(rows: int) -> Iterator[NDArray[np.integer[Any]]]:
    return (np.zeros(min(_CHUNK, rows - start), np.uint8) for start in range(0, rows, _CHUNK))


def _class_numbers(table: pl.LazyFrame, column: pl.Expr) -> Iterator[NDArray[np.int64]]:
    """Classes are numbered as they first appear."""
    numbers: dict[object, int] = {}
    for chunk in _values(table, column):
        found = chunk.unique(maintain_order=True)
        known = [numbers.setdefault(value, len(numbers)) for value in found.to_physical()]
        yield chunk.replace_strict(found, pl.Series(known), return_dtype=pl.Int64).to_numpy()


def _by_group(table: pl.LazyFrame, name: str, share: float, seed: int) -> Sides:
    column = _column(table, "group", name)
    with explained("read the table"):
        counted = table.select(group=column).group_by("group").len().collect(engine="streaming").sort("group")
    if _missing(counted["group"]).any():
        for _ in _values(table, column):  # Raises, with the row.
            pass
    sizes = counted["len"].cast(pl.Int64).to_numpy()
    wanted_rows(int(sizes.sum()), share)
    if len(sizes) < 2:
        raise AdamasError(f"A split by group needs two groups, but {name!r} is always {counted[0, 0]!r}.")
    return _sides(table, column.is_in(counted["group"].gather(held_groups(sizes, share, seed)).implode()))


def _by_time(table: pl.LazyFrame, name: str, share: float) -> Sides:
    column = _column(table, "time", name)
    kind = table.select(column).collect_schema().dtypes()[0]
    if not (kind.is_temporal() or kind.is_numeric()):
        raise AdamasError(
            f"time needs a column of dates, times or numbers, but {name!r} holds {kind}. Convert it first, "
            f"as with table.with_columns(pl.col({name!r}).str.to_datetime(FORMAT))."
        )
    last = last_training_time(lambda: map(_ordinals, _values(table, column)), share)
    if last is None:
        raise AdamasError(
            f"A split by time needs two different times, but {name!r} is the same in every row."
        )

    def is_later(times: pl.Series) -> pl.Series:
        return pl.Series(_ordinals(times) > np.uint64(last))

    return _sides(table, column.map_batches(is_later, pl.Boolean, is_elementwise=True))


def _ordinals(times: pl.Series) -> NDArray[np.uint64]:
    """Unsigned integers in the same order as the times, and equal where they are."""
    times = (times.to_physical() if times.dtype.is_temporal() else times).fill_null(strategy="zero")
    sign = np.uint64(1 << 63)
    if times.dtype == pl.UInt64:
        return np.asarray(times.to_numpy())
    if times.dtype.is_integer() and times.dtype not in (pl.Int128, pl.UInt128):
        return np.asarray(times.cast(pl.Int64).to_numpy().view(np.uint64) ^ sign)
    bits: NDArray[np.uint64] = (times.cast(pl.Float64).to_numpy() + 0.0).view(
        np.uint64
    )  # Adding 0 makes -0 into 0.
    return np.asarray(np.where(bits >= sign, ~bits, bits | sign))


def _check_ids(ids: pl.Series) -> None:
    if ids.dtype in (pl.Float32, pl.Float64):
        exact = 2 ** (24 if ids.dtype == pl.Float32 else 53)
        if len(unfit := ids.filter((ids != ids.floor()) | (ids.abs() >= exact))):
            raise AdamasError(
                f"An id must be text or an exact whole number, but {ids.name!r} holds the float {unfit[0]}. "
                "Read the column as integers or as text."
            )
    elif not (ids.dtype.is_integer() or ids.dtype == pl.String):
        raise AdamasError(f"An id must be text or a whole number, but {ids.name!r} holds {ids.dtype}.")


def _fold_numbers(ids: pl.Series, k: int) -> pl.Series:
    if ids.dtype == pl.String:
        digests = (hashlib.sha256(text.encode()).digest() for text in ids.fill_null("").to_list())
        return pl.Series([int.from_bytes(digest[:8]) % k for digest in digests], dtype=pl.Int64)
    if ids.dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        ids = ids.cast(pl.Int64, strict=False)
    return (ids % pl.Series([k], dtype=ids.dtype)).cast(pl.Int64)


def _sides(table: pl.LazyFrame, held: pl.Expr) -> Sides:
    """By a column, since Polars would pickle a bare filter for our readers, and need cloudpickle for that."""
    marked = table.with_columns(held.alias(_HELD))
    train, held_out = marked.filter(~pl.col(_HELD)), marked.filter(pl.col(_HELD))
    return _part_of(table, train.drop(_HELD)), _part_of(table, held_out.drop(_HELD))


def _part_of(table: pl.LazyFrame, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Rows of an ordered table are ordered too, and a pipeline must know how their files were read."""
    return with_conventions(mark_ordered(rows), conventions_of(table))


def _lazy(table: Any) -> pl.LazyFrame:
    """A table that gives the same rows each time, since the split and each of its sides all read it."""
    if isinstance(table, pl.DataFrame):
        return mark_ordered(table.lazy())
    table = table if isinstance(table, pl.LazyFrame) else read_table(table)
    return _part_of(table, ordered(table))


def _column(table: pl.LazyFrame, option: str, name: object) -> pl.Expr:
    with explained("read the table"):
        schema = table.collect_schema()
    if not isinstance(name, str) or name not in schema:
        got = repr(name) if isinstance(name, str) else f"a {type(name).__name__}"
        names = ", ".join(schema.names()[:20]) + (", ..." if len(schema) > 20 else "")
        raise AdamasError(f"{option} must be the name of a column ({names}), but is {got}.")
    kind = schema[name]
    if kind.is_nested() or kind == pl.Object:
        raise AdamasError(f"{option} needs a column with one plain value a row, but {name!r} holds {kind}.")
    if re.fullmatch(r"\*|\^.*\$", name):
        raise AdamasError(f"Polars takes the name {name!r} for a pattern. Rename the column.")
    column = pl.col(name)
    # A category's code depends on what else the process has read.
    return column.cast(pl.String) if isinstance(kind, pl.Categorical | pl.Enum) else column


def _values(table: pl.LazyFrame, column: pl.Expr) -> Iterator[pl.Series]:
    start = 0
    for frame in frames(table.select(column), _CHUNK):
        values = frame.to_series()
        if (missing := _missing(values)).any():
            raise AdamasError(
                f"Row {start + missing.arg_true()[0]:,} (counting from 0) has no value for {values.name!r}, "
                "which decides its side. Fill in the missing values, or drop those rows first."
            )
        yield values
        start += len(values)


def _missing(values: pl.Series) -> pl.Series:
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_null()
