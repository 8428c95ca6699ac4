"""The few types that a pipeline works in, their names in JSON, and how a table is brought to them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.pipeline.rows import Rows, encodable, shown
from adamas.data.tables.frames import explained
from adamas.errors import AdamasError, RowError

OTHER = pl.Object()
"""Stands for a type that a pipeline can only leave out."""
_MOST_ELEMENTS = 1 << 27
_PLAIN = {
    str(kind): kind()
    for kind in (
        *(pl.Boolean, pl.UInt8, pl.Int32, pl.Int64, pl.UInt64, pl.Int128, pl.Float32, pl.Float64),
        *(pl.String, pl.Date, pl.Time, pl.Object),
    )
} | {"Duration": pl.Duration("us")}


def element(dtype: pl.DataType) -> pl.DataType:
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner  # type: ignore[assignment]
    return dtype


def with_element(dtype: pl.DataType, new: pl.DataType) -> pl.DataType:
    if isinstance(dtype, pl.Array):
        return pl.Array(new, dtype.shape)
    return pl.List(new) if isinstance(dtype, pl.List) else new


def shape_of(dtype: pl.DataType) -> tuple[int, ...]:
    return tuple(dtype.shape) if isinstance(dtype, pl.Array) else ()


def array_of(inner: pl.DataType, shape: tuple[int, ...] | None) -> pl.DataType:
    """A list stands for an array whose shape is still to be fitted."""
    if shape is not None and not 0 < math.prod(shape) <= _MOST_ELEMENTS:
        raise AdamasError(f"a row of shape {shape} is past the limits of 1 to {_MOST_ELEMENTS:,} elements.")
    return pl.List(inner) if shape is None else pl.Array(inner, shape)


def is_number(dtype: pl.DataType) -> bool:
    """Or lists or arrays of them."""
    return element(dtype).is_numeric()


def is_quantity(dtype: pl.DataType) -> bool:
    """What steps on numbers take by default: not the Int32 codes that other steps made."""
    return is_number(dtype) and element(dtype) != pl.Int32


def is_text(dtype: pl.DataType) -> bool:
    return dtype == pl.String


def is_category(dtype: pl.DataType) -> bool:
    return is_text(dtype) or dtype.is_numeric() or dtype == pl.Boolean


def is_moment(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime)


def is_feature(dtype: pl.DataType) -> bool:
    return is_number(dtype) or element(dtype) == pl.Boolean


def usual(dtype: pl.DataType) -> pl.DataType:
    """The type that a column is read as. Nothing is lost, but for digits past float64 and microseconds."""
    if isinstance(dtype, pl.Array) and element(dtype) in (pl.UInt8, pl.Float32):
        return dtype
    if isinstance(dtype, pl.List | pl.Array):
        inner = usual(element(dtype))
        nested = with_element(dtype, element(dtype))
        return with_element(dtype, inner) if is_feature(inner) and nested == dtype else OTHER
    if dtype.is_integer():
        return dtype if dtype in (pl.UInt64, pl.Int128) else pl.Int64()
    if dtype.is_numeric() or dtype == pl.Null:
        return pl.Float64()
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String()
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone)
    return _PLAIN.get(str(dtype.base_type()), OTHER)


def agreed(fitted: pl.DataType, given: pl.DataType) -> pl.DataType:
    """The type to read a column as, when it had another in training. No number or time is cut short."""
    given = usual(given)
    if is_number(fitted) and is_number(given) and (element(fitted).is_integer() or shape_of(fitted)):
        return with_element(fitted, element(given))
    return given if fitted == pl.Date and isinstance(given, pl.Datetime) else fitted


def each_element(dtype: pl.DataType, values: pl.Expr, change: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    if not isinstance(dtype, pl.List | pl.Array):
        return change(values)
    inner = each_element(dtype.inner, pl.element(), change)  # type: ignore[arg-type]
    return values.list.eval(inner) if isinstance(dtype, pl.List) else values.arr.eval(inner)


def elements(values: pl.Series) -> pl.Series:
    while values.dtype.is_nested():
        values = values.explode(empty_as_null=False, keep_nulls=False)
    return values


def any_element(values: pl.Series, holds: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """For each row, whether this holds of any of its elements."""
    dtype = values.dtype
    if len(shape := shape_of(dtype)) > 1:
        values = as_series(as_rows("", values).reshape(-1, math.prod(shape)))
    found = values.to_frame("x").select(each_element(values.dtype, pl.col("x"), holds)).to_series()
    return found.cast(pl.List(pl.Boolean)).list.any() if dtype.is_nested() else found


def without_nan(values: pl.Series) -> pl.Series:
    """Missing is always null. A sum is the quickest way to find that there is nothing to do."""
    if not element(values.dtype).is_float() or not math.isnan(elements(values).sum()):
        return values
    return values.to_frame("x").select(each_element(values.dtype, pl.col("x"), _nan_as_null)).to_series()


def _nan_as_null(values: pl.Expr) -> pl.Expr:
    return values.fill_nan(None)


def converted(
    name: str, values: pl.Series, to: pl.DataType, rows: Rows, pattern: str | None = None
) -> pl.Series:
    """The same values in another type, or an error with the first row that has no such value."""
    values = without_nan(values)
    if values.dtype == to:
        return values
    if values.null_count() == len(values):
        return pl.repeat(None, len(values), dtype=to, eager=True)
    try:
        new = _cast(values, to, pattern)
    except pl.exceptions.PolarsError:
        new = None
    if new is None:
        raise AdamasError(f"The column {shown(name)} holds {values.dtype}, which cannot be read as {to}.")
    is_lost = new.is_null() & values.is_not_null()
    if is_number(values.dtype) and element(to) == pl.Boolean:
        is_lost |= any_element(values, lambda x: (x != 0) & (x != 1))
    elif (to.is_integer() and values.dtype.is_float()) or (to == pl.Date and values.dtype == pl.Datetime):
        exact = values.dt.replace_time_zone(None) if to == pl.Date else values
        is_lost |= new.cast(exact.dtype) != exact
    if bad := rows.first(is_lost):
        hint = ' Give Cast a format, such as "%d/%m/%Y".' if is_moment(to) and is_text(values.dtype) else ""
        hint = " If it means that the value is missing, say so with missing=." if to.is_float() else hint
        raise RowError(
            bad[1],
            f"has {shown(values[bad[0]])} in the column {shown(name)}, "
            f"which cannot be read as {to.base_type()}.{hint}",
        )
    return without_nan(new)


def _cast(values: pl.Series, to: pl.DataType, pattern: str | None) -> pl.Series | None:
    if isinstance(values.dtype, pl.Categorical | pl.Enum):
        values = values.cast(pl.String)
    old = values.dtype
    if is_text(old) and not is_text(to):
        return _parsed(values.str.strip_chars(), to, pattern)
    if isinstance(old, pl.Datetime) and isinstance(to, pl.Datetime) and old.time_zone != to.time_zone:
        is_known = old.time_zone and to.time_zone
        return values.dt.convert_time_zone(str(to.time_zone)).cast(to) if is_known else None
    if old.is_float() and is_text(to):  # pandas makes floats of codes with gaps.
        whole = values.cast(pl.Int128, strict=False).cast(to)
        return whole.zip_with((values == values.floor()) & whole.is_not_null(), values.cast(to))
    is_alike = (is_moment(old) and is_moment(to)) or old.base_type() == to.base_type()
    if (old.is_temporal() or to.is_temporal()) and not is_alike and not is_text(to):
        return None
    if old.is_nested() != to.is_nested():
        return None
    return values.cast(to, strict=to.is_nested())


def _parsed(text: pl.Series, to: pl.DataType, pattern: str | None) -> pl.Series:
    if to == pl.Boolean:
        truths = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
        return text.str.to_lowercase().replace_strict(truths, default=None, return_dtype=to)
    if not is_moment(to):
        return (text.str.replace(r"\.0*$", "") if to.is_integer() else text).cast(to, strict=False)
    # Polars would guess a format from the first row of each part, day first.
    zone = "%#z" if getattr(to, "time_zone", None) else ""
    clocks = [f"%Y-%m-%d{gap}%H:%M{rest}{zone}" for gap in "T " for rest in (":%S%.f", "")]
    patterns = [pattern] if pattern else ["%Y-%m-%d"] * (not zone) + clocks
    tries = (pl.first().str.to_datetime(each, time_unit="us", strict=False) for each in patterns)
    moments, year = pl.coalesce(tries), pl.col("moment").dt.year()
    # Polars takes the 20 of "1/2/20" for a whole year.
    is_sound = (year >= 1000) | pl.first().str.contains(year.cast(pl.String).str.zfill(4), literal=True)
    if to == pl.Date:
        is_sound &= pl.col("moment").dt.time() == pl.time(0)
    found = text.to_frame("text").with_columns(moment=moments)
    return found.select(pl.when(is_sound).then("moment")).to_series().cast(to)


def to_json(dtype: pl.DataType) -> Any:
    if isinstance(dtype, pl.Array):
        return {"array": to_json(element(dtype)), "shape": list(dtype.shape)}
    if isinstance(dtype, pl.List):
        return {"list": to_json(element(dtype))}
    return {"datetime": dtype.time_zone} if isinstance(dtype, pl.Datetime) else str(dtype.base_type())


def from_json(record: object) -> pl.DataType:
    match record:
        case str(name) if name in _PLAIN:
            return _PLAIN[name]
        case {"datetime": None | str() as zone}:
            with explained(f"use the time zone {shown(zone)}"):
                return pl.Series(dtype=pl.Datetime("us")).dt.replace_time_zone(zone and encodable(zone)).dtype
        case {"list": str(name)} if is_feature(_PLAIN.get(name, OTHER)):
            return pl.List(_PLAIN[name])
        case {"array": str(name), "shape": list(shape)} if is_feature(_PLAIN.get(name, OTHER)):
            if 0 < len(shape) < 8 and all(type(length) is int and length > 0 for length in shape):
                return array_of(_PLAIN[name], tuple(shape))
    raise AdamasError(f"there is no type {shown(record)}.")


def as_series(array: NDArray[Any]) -> pl.Series:
    """An array for each row, without a copy."""
    flat = pl.Series(array.reshape(-1), nan_to_null=True)
    return flat.reshape(array.shape) if len(array) else pl.Series(dtype=pl.Array(flat.dtype, array.shape[1:]))


def as_rows(name: str, values: pl.Series) -> NDArray[Any]:
    """With NaN for what is missing."""
    if isinstance(values.dtype, pl.List):
        raise AdamasError(f"The column {shown(name)} holds lists of any length. Pad it first.")
    if not (shape := shape_of(values.dtype)):
        return (
            values.cast(pl.Float64) if values.has_nulls() or values.dtype == pl.Int128 else values
        ).to_numpy()
    rows = as_rows(name, values.explode(empty_as_null=False, keep_nulls=False)).reshape(-1, *shape)
    if values.has_nulls():
        whole = np.full((len(values), *shape), np.nan)
        whole[values.is_not_null().to_numpy()] = rows
        return whole
    return rows
