"""`split` and `folds`, which divide a table into rows to train on and rows held out."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.arguments import flag
from adamas.data.splits import stratified
from adamas.data.splits.duplicates import keep_together
from adamas.data.splits.groups_and_times import choose_groups, last_training_time
from adamas.data.splits.row_hashes import find_duplicates
from adamas.data.splits.table_hashes import TableHasher
from adamas.data.tables.reader import read_table
from adamas.data.tables.row_order import ordered
from adamas.data.tables.table import ROW_NUMBER, Table, explained, frames
from adamas.errors import AdamasError

_FOLD = "adamas: fold"
_CHUNK_ROWS = 1 << 16
_MAX_SHARE_COPIED_ACROSS_FOLDS = 0.05  # A few rows that are equal by chance cannot change a score much.


def split(
    table: Any,
    share: float = 0.2,
    *,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
    seed: int = 0,
    split_copies: bool = False,
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Divide a table into rows to train on and rows held out, without loading it into memory.

    Rows are held out at random, unless one of `stratify`, `group` and `time` names a column.

    Args:
        table: A table, or anything that `read_table` takes.
        share: The share of the rows to hold out, between 0 and 1.
        stratify: A column of classes, each of which gives the same share of its rows.
        group: A column, such as a patient's id, whose rows with equal values stay on one side.
        time: A column of dates, times or numbers. The latest rows are held out.
        seed: The seed of the random choice.
        split_copies: Whether a random split may separate identical rows and identical image files. By default
            they stay on one side, unless the table has so few distinct rows that they repeat naturally.

    Returns:
        `(train, held_out)`, two lazy tables whose rows keep their order.

    Example:
        >>> table = {"size": range(10), "kind": ["a", "b"] * 5}
        >>> train, held_out = ad.data.split(table, 0.2, stratify="kind")
        >>> train.collect().height, sorted(held_out.collect()["kind"])
        (8, ['a', 'b'])
    """
    stratified.check_share(share, seed)
    split_copies = flag("split_copies", split_copies)
    options = {"stratify": stratify, "group": group, "time": time}
    named = [option for option, column in options.items() if column is not None]
    if len(named) > 1:
        raise AdamasError(f"A split goes by one of stratify, group and time, but got {' and '.join(named)}.")
    table = _ordered_table(table)
    if group is not None:
        return _split_by_group(table, group, share, seed)
    if time is not None:
        return _split_by_time(table, time, share)
    return split_at_random(table, share, seed, stratify, split_copies=split_copies)


def folds(
    table: Any, k: int, *, id: str, split_copies: bool = False
) -> list[tuple[pl.LazyFrame, pl.LazyFrame]]:
    """Divide a table for k-fold cross-validation. Fold `i` holds out the rows where `id % k == i`.

    Args:
        table: A table, or anything that `read_table` takes.
        k: The number of folds, at least 2.
        id: A column of whole numbers or of text. Text counts as the first 8 bytes, big-endian, of the SHA-256
            of its UTF-8.
        split_copies: Whether to allow many rows that differ only in their ids. By default that is an error,
            since such rows would be both trained on and held out.

    Returns:
        `(train, held_out)` for each fold, as lazy tables whose rows keep their order.

    Example:
        >>> table = {"event": range(6), "energy": [1.5, 2.5, 0.5, 4.0, 3.0, 2.0]}
        >>> [held_out.collect()["event"].to_list() for _, held_out in ad.data.folds(table, 3, id="event")]
        [[0, 3], [1, 4], [2, 5]]
    """
    if not isinstance(k, Integral) or not 2 <= int(k) < 2**31:
        raise AdamasError(f"The number of folds must be a whole number of at least 2, but is {k!r}.")
    table, k = _ordered_table(table), int(k)
    column = _key_column(table, "id", id)
    filled: set[int] = set()
    for ids in _read_keys(table, column):
        _check_ids(ids)
        filled.update(_fold_numbers(ids, k).unique())
    if len(filled) < k:
        empty = next(fold for fold in range(k) if fold not in filled)
        raise AdamasError(
            f"Fold {empty} of {k} would be empty: the values of {id!r} fall in only {len(filled)} of them. "
            "Choose another k, or another id."
        )
    fold_numbers = column.map_batches(partial(_fold_numbers, k=k), pl.Int64, is_elementwise=True)
    if not flag("split_copies", split_copies):
        _check_copies_share_folds(table, id, fold_numbers)
    return [_sides(table, fold_numbers == fold) for fold in range(k)]


def split_at_random(
    table: pl.LazyFrame,
    share: float,
    seed: int,
    stratify: str | None = None,
    *,
    features: Sequence[str] | None = None,
    target: str | None = None,
    split_copies: bool = False,
) -> tuple[Table, Table]:
    """Make `split`'s random split. Rows are copies if they agree in `features` (or all) and in `target`."""
    table = _ordered_table(table)
    classes: stratified.ClassReader
    if stratify is None:
        classes = partial(_read_one_class, table.count_rows())
    else:
        classes = partial(_read_classes, table, _key_column(table, "stratify", stratify))
    mask = stratified.hold_out_streaming(classes, share, seed)
    if not split_copies:
        targets = [name for name in (stratify, target) if name is not None]
        if features is None:
            features = [name for name in table.collect_schema() if name not in targets]
        mask = keep_together(mask, TableHasher(table, features, targets), classes, seed)

    def is_held(rows: pl.Series) -> pl.Series:
        if len(rows) and rows[-1] >= 8 * len(mask):
            raise AdamasError("The table has more rows than when it was split. Split it again.")
        return pl.Series(stratified.is_held(mask, rows.to_numpy()))

    return _sides(table, pl.col(ROW_NUMBER).map_batches(is_held, pl.Boolean, is_elementwise=True))


def _read_one_class(rows: int) -> Iterator[stratified.Integers]:
    return (np.zeros(min(_CHUNK_ROWS, rows - start), np.uint8) for start in range(0, rows, _CHUNK_ROWS))


def _read_classes(table: Table, column: pl.Expr) -> Iterator[stratified.Integers]:
    """Yield each row's class number. Classes are numbered in the order in which they first appear."""
    numbers: dict[object, int] = {}
    for labels in _read_keys(table, column):
        distinct = labels.unique(maintain_order=True)
        codes = [numbers.setdefault(label, len(numbers)) for label in distinct.to_physical()]
        yield labels.replace_strict(distinct, pl.Series(codes), return_dtype=pl.Int64).to_numpy()


def _split_by_group(table: Table, name: str, share: float, seed: int) -> tuple[Table, Table]:
    column = _key_column(table, "group", name)
    with explained("read the table"):
        groups = table.select(group=column).group_by("group").len().collect(engine="streaming").sort("group")
    if _is_missing(groups["group"]).any():
        for _ in _read_keys(table, column):  # This raises, with the row's number.
            pass
    sizes = groups["len"].cast(pl.Int64).to_numpy()
    stratified.rows_to_hold_out(int(sizes.sum()), share)  # This raises if there are too few rows.
    if len(sizes) < 2:
        raise AdamasError(f"A split by group needs two groups, but {name!r} is always {groups[0, 0]!r}.")
    held_groups = groups["group"].gather(choose_groups(sizes, share, seed))
    return _sides(table, column.is_in(held_groups.implode()))


def _split_by_time(table: Table, name: str, share: float) -> tuple[Table, Table]:
    column = _key_column(table, "time", name)
    dtype = table.select(column).collect_schema().dtypes()[0]
    if not (dtype.is_temporal() or dtype.is_numeric()):
        raise AdamasError(
            f"time needs a column of dates, times or numbers, but {name!r} holds {dtype}. Convert it first, "
            f"as with table.with_columns(pl.col({name!r}).str.to_datetime(FORMAT))."
        )
    last = last_training_time(lambda: map(_ordinals, _read_keys(table, column)), share)
    if last is None:
        raise AdamasError(
            f"A split by time needs two different times, but {name!r} is the same in every row."
        )

    def is_later(times: pl.Series) -> pl.Series:
        return pl.Series(_ordinals(times) > np.uint64(last))

    return _sides(table, column.map_batches(is_later, pl.Boolean, is_elementwise=True))


def _ordinals(times: pl.Series) -> NDArray[np.uint64]:
    """Return unsigned integers that compare with each other as the times do."""
    times = (times.to_physical() if times.dtype.is_temporal() else times).fill_null(strategy="zero")
    sign = np.uint64(1 << 63)
    if times.dtype == pl.UInt64:
        return np.asarray(times.to_numpy())
    if times.dtype.is_integer() and times.dtype not in (pl.Int128, pl.UInt128):
        return np.asarray(times.cast(pl.Int64).to_numpy().view(np.uint64) ^ sign)
    floats = times.cast(pl.Float64).to_numpy() + 0.0  # Adding 0 makes -0 into 0.
    bits = floats.view(np.uint64)
    return np.asarray(np.where(bits >= sign, ~bits, bits | sign))


def _check_ids(ids: pl.Series) -> None:
    if ids.dtype in (pl.Float32, pl.Float64):
        limit = 2 ** (24 if ids.dtype == pl.Float32 else 53)
        inexact = ids.filter((ids != ids.floor()) | (ids.abs() >= limit))
        if len(inexact):
            raise AdamasError(
                f"An id must be text or an exact whole number, but {ids.name!r} holds the float "
                f"{inexact[0]}. Read the column as integers or as text."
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


def _check_copies_share_folds(table: Table, id: str, fold_numbers: pl.Expr) -> None:
    """Raise if many rows that differ only in their ids fall in different folds."""
    others = [name for name in table.collect_schema() if name != id]
    if not others:
        return
    with find_duplicates(TableHasher(table, others)) as duplicates:
        copies = duplicates.rows - duplicates.distinct
        limit = _MAX_SHARE_COPIED_ACROSS_FOLDS * duplicates.rows
        if copies <= limit or duplicates.are_natural():
            return
    with_folds = Table.of(table.with_columns(fold_numbers.alias(_FOLD)))
    with find_duplicates(TableHasher(with_folds, [*others, _FOLD])) as within_folds:
        if within_folds.distinct - duplicates.distinct > limit:
            raise AdamasError(
                f"{copies:,} of the {duplicates.rows:,} rows are copies of other rows in all but {id!r}, so "
                "a fold would hold out rows that it also trains on. Give copies the same id, or drop them. "
                "If they are separate observations, pass split_copies=True."
            )


def _sides(table: Table, is_held: pl.Expr) -> tuple[Table, Table]:
    return table.where(~is_held), table.where(is_held)


def _ordered_table(source: Any) -> Table:
    """Return a table that gives the same rows each time, since the split and both of its sides read it."""
    if isinstance(source, pl.DataFrame):
        return Table.of(source.lazy(), is_ordered=True)
    return ordered(source if isinstance(source, pl.LazyFrame) else read_table(source))


def _key_column(table: Table, option: str, name: object) -> pl.Expr:
    """Check that the argument `option` names a column that can decide a row's side, and return the column."""
    with explained("read the table"):
        schema = table.collect_schema()
    if not isinstance(name, str) or name not in schema:
        shown = repr(name) if isinstance(name, str) else f"a {type(name).__name__}"
        names = ", ".join(schema.names()[:20]) + (", ..." if len(schema) > 20 else "")
        raise AdamasError(f"{option} must be the name of a column ({names}), but is {shown}.")
    dtype = schema[name]
    if dtype.is_nested() or dtype == pl.Object:
        raise AdamasError(f"{option} needs a column with one plain value a row, but {name!r} holds {dtype}.")
    if re.fullmatch(r"\*|\^.*\$", name):
        raise AdamasError(f"Polars takes the name {name!r} for a pattern. Rename the column.")
    # A category's code depends on what else the process has read, so its text is used.
    return pl.col(name).cast(pl.String) if isinstance(dtype, pl.Categorical | pl.Enum) else pl.col(name)


def _read_keys(table: Table, column: pl.Expr) -> Iterator[pl.Series]:
    """Yield the values of a `_key_column` in chunks, and raise at the first that is missing."""
    start = 0
    for frame in frames(table, _CHUNK_ROWS, column.meta.root_names()):
        values = frame.select(column).to_series()
        is_missing = _is_missing(values)
        if is_missing.any():
            raise AdamasError(
                f"Row {start + is_missing.arg_true()[0]:,} (counting from 0) has no value for "
                f"{values.name!r}, which decides its side. Fill in the missing values, or drop those rows "
                "first."
            )
        yield values
        start += len(values)


def _is_missing(values: pl.Series) -> pl.Series:
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_null()
