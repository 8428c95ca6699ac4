"""Opening a table that is in memory: one of Polars, pandas or Arrow, a dict of columns or a list of rows."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.tables.columns import from_array, from_awkward, from_values, keys_of
from adamas.data.tables.messages import decoding, reason_of, shown
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.source import FRAME_ROWS, TableSource
from adamas.data.tables.table import explained, frames, select_by_name
from adamas.errors import AdamasError


def open_in_memory(source: Any, options: ReadOptions) -> TableSource:
    if isinstance(source, pl.LazyFrame):
        return _open_lazy(source, options)
    frame = _as_frame(source, options)

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        return frame[columns].iter_slices(FRAME_ROWS)

    return TableSource(frame.schema, read)


def _open_lazy(table: pl.LazyFrame, options: ReadOptions) -> TableSource:
    with explained("read the lazy table"):
        schema = table.collect_schema()

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        return frames(select_by_name(table, columns))

    return TableSource({name: schema[name] for name in options.choose_columns(schema)}, read)


def _as_frame(source: Any, options: ReadOptions) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source[options.choose_columns(source.columns)]
    if _is_from("pandas", source, "DataFrame"):
        levels = [i for i, name in enumerate(source.index.names) if name is not None and name not in source]
        pairs = [(source.index.names[i], source.index.get_level_values(i)) for i in levels]
        return _from_columns([*pairs, *source.items()], options)
    if isinstance(source, Mapping):
        return _from_columns(list(source.items()), options)
    if isinstance(source, list | tuple):
        return _from_columns([(key, [row.get(key) for row in source]) for key in keys_of(source)], options)
    with decoding("an Arrow table"):
        return pl.DataFrame(source.select(options.choose_columns(source.schema.names)))


def _is_from(package: str, value: object, *classes: str) -> bool:
    """Return whether the value is of one of the package's classes, without importing the package."""
    module = sys.modules.get(package)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in classes))


def _from_columns(pairs: list[tuple[object, Any]], options: ReadOptions) -> pl.DataFrame:
    names = options.choose_columns(str(name) for name, _ in pairs)
    given = {str(name): values for name, values in pairs}
    columns = [_checked_column(name, given[name], options) for name in names]
    first = columns[0]
    for column in columns:
        if len(column) != len(first):
            raise AdamasError(
                f"column {column.name!r} has {len(column):,} rows, but {first.name!r} has {len(first):,}."
            )
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _checked_column(name: str, values: Any, options: ReadOptions) -> pl.Series:
    try:
        return _column(name, values, options)
    except (AdamasError, Warning):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # Each array library has its own classes.
        raise AdamasError(
            f"column {name!r}, of type {type(values).__name__}, cannot be converted ({reason_of(error)})."
        ) from None


def _column(name: str, values: Any, options: ReadOptions) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _is_from("awkward", values, "Array"):
        try:
            return from_awkward(values).alias(name)
        except AdamasError as error:
            raise AdamasError(f"in column {name!r}, {error}") from None
    if (pandas := sys.modules.get("pandas")) and isinstance(values, pandas.api.extensions.ExtensionArray):
        values = pandas.Series(values)
    if _is_from("pandas", values, "Series", "Index"):
        return _from_pandas(name, values, options)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return pl.Series(name, values)
    if hasattr(values, "__array__") and (array := np.asanyarray(values)).ndim:
        if array.dtype.kind not in "OT":
            return from_array(name, array)
        values = array.tolist()
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        raise AdamasError(
            f"column {name!r} should be a list or an array, but is {shown(values)}. "
            "Give a single row as a list of one dict."
        )
    return from_values(name, list(values), options)


def _from_pandas(name: str, values: Any, options: ReadOptions) -> pl.Series:
    """Convert a column without PyArrow, which Polars' own conversion needs. To pandas, NaN means missing."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        column = from_array(name, values.to_numpy())
        return column.fill_nan(None) if dtype.kind == "f" else column
    if zone := getattr(dtype, "tz", None):
        in_utc = from_array(name, values.array.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        try:
            return in_utc.dt.convert_time_zone(str(zone))
        except pl.exceptions.PolarsError:  # A bare offset has no name, and the instants are the same in UTC.
            return in_utc
    is_missing = np.asarray(values.isna())
    if (plain := getattr(dtype, "numpy_dtype", None)) is not None and plain.kind in "biuf":
        return from_array(name, np.ma.array(values.to_numpy(plain, na_value=plain.type(0)), mask=is_missing))
    if dtype.name.startswith(("period", "interval")) or (dtype.name == "category" and _has_intervals(dtype)):
        values = values.astype(str)
    objects = values.astype(object).to_numpy(copy=True)
    objects[is_missing] = None
    column = from_values(name, objects.tolist(), options)
    return column.cast(pl.String) if column.dtype == pl.Null and dtype.name.startswith("str") else column


def _has_intervals(categorical: Any) -> bool:
    """Return whether the categories are intervals, as `pandas.cut` makes them."""
    return bool(categorical.categories.dtype.name.startswith("interval"))
