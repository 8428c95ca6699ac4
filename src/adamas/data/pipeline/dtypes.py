"""The few column types that a pipeline works in, and conversion to them. Missing values are nulls."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.pipeline.chunk import first_true
from adamas.data.pipeline.messages import shown
from adamas.data.tables.casts import elements
from adamas.data.tables.table import explained
from adamas.errors import AdamasError, RowError

UNSUPPORTED = pl.Object()
"""The stand-in for any type that a pipeline can only drop."""
_MAX_ELEMENTS = 1 << 27
_SCALARS_BY_NAME = {
    str(dtype): dtype()
    for dtype in (
        *(pl.Boolean, pl.UInt8, pl.Int32, pl.Int64, pl.UInt64, pl.Int128, pl.Float32, pl.Float64),
        *(pl.String, pl.Date, pl.Time, pl.Object),
    )
} | {"Duration": pl.Duration("us")}
_BOOLEAN_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def element_type(dtype: pl.DataType) -> pl.DataType:
    """Return the type inside any lists and arrays. A scalar type is its own element type."""
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner  # type: ignore[assignment]
    return dtype


def with_element_type(dtype: pl.DataType, element: pl.DataType) -> pl.DataType:
    if isinstance(dtype, pl.Array):
        return pl.Array(element, dtype.shape)
    return pl.List(element) if isinstance(dtype, pl.List) else element


def shape_of(dtype: pl.DataType) -> tuple[int, ...]:
    """Return the shape of an array type, or () for any other."""
    return tuple(dtype.shape) if isinstance(dtype, pl.Array) else ()


def array_of(element: pl.DataType, shape: tuple[int, ...] | None) -> pl.DataType:
    """Return an array type, or a list type to stand in for it while its shape is still to be learned."""
    if shape is None:
        return pl.List(element)
    if not 0 < math.prod(shape) <= _MAX_ELEMENTS:
        raise AdamasError(f"a row of shape {shape} is past the limits of 1 to {_MAX_ELEMENTS:,} elements.")
    return pl.Array(element, shape)


def is_scalar(dtype: pl.DataType) -> bool:
    return not dtype.is_nested()


def is_number(dtype: pl.DataType) -> bool:
    """Return whether the type is a number, or a list or an array of numbers."""
    return element_type(dtype).is_numeric()


def is_quantity(dtype: pl.DataType) -> bool:
    """Return whether the type holds numbers other than Int32, which is kept for the codes that steps make."""
    return is_number(dtype) and element_type(dtype) != pl.Int32


def is_text(dtype: pl.DataType) -> bool:
    return dtype == pl.String


def is_category(dtype: pl.DataType) -> bool:
    return is_text(dtype) or dtype.is_numeric() or dtype == pl.Boolean


def is_date(dtype: pl.DataType) -> bool:
    """Return whether the type is a date, with or without a time of day."""
    return isinstance(dtype, pl.Date | pl.Datetime)


def is_feature(dtype: pl.DataType) -> bool:
    """Return whether the type's elements are numbers or booleans, which a network can take."""
    return is_number(dtype) or element_type(dtype) == pl.Boolean


def normalized(dtype: pl.DataType) -> pl.DataType:
    """Return the type that a column is read as. Only digits past float64 and microseconds are lost."""
    if isinstance(dtype, pl.Array) and element_type(dtype) in (pl.UInt8, pl.Float32):
        return dtype
    if isinstance(dtype, pl.List | pl.Array):
        element = normalized(element_type(dtype))
        has_one_level = with_element_type(dtype, element_type(dtype)) == dtype
        return with_element_type(dtype, element) if is_feature(element) and has_one_level else UNSUPPORTED
    if dtype.is_integer():
        return dtype if dtype in (pl.UInt64, pl.Int128) else pl.Int64()
    if dtype.is_numeric() or dtype == pl.Null:
        return pl.Float64()
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String()
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone)
    return _SCALARS_BY_NAME.get(str(dtype.base_type()), UNSUPPORTED)


def reconciled(trained: pl.DataType, given: pl.DataType) -> pl.DataType:
    """Return the type to read a later table's column as: training's, unless that would cut values short."""
    given = normalized(given)
    if is_number(trained) and is_number(given) and (element_type(trained).is_integer() or shape_of(trained)):
        return with_element_type(trained, element_type(given))
    return given if trained == pl.Date and isinstance(given, pl.Datetime) else trained


def to_json(dtype: pl.DataType) -> Any:
    if isinstance(dtype, pl.Array):
        return {"array": to_json(element_type(dtype)), "shape": list(dtype.shape)}
    if isinstance(dtype, pl.List):
        return {"list": to_json(element_type(dtype))}
    return {"datetime": dtype.time_zone} if isinstance(dtype, pl.Datetime) else str(dtype.base_type())


def from_json(record: object) -> pl.DataType:
    match record:
        case str(name) if name in _SCALARS_BY_NAME:
            return _SCALARS_BY_NAME[name]
        case {"datetime": None | str() as zone}:
            with explained(f"use the time zone {shown(zone)}"):
                empty = pl.Series(dtype=pl.Datetime("us"))
                return empty.dt.replace_time_zone(zone and check_unicode(zone)).dtype
        case {"list": str(name)} if is_feature(_SCALARS_BY_NAME.get(name, UNSUPPORTED)):
            return pl.List(_SCALARS_BY_NAME[name])
        case {"array": str(name), "shape": [*shape]} if is_feature(_SCALARS_BY_NAME.get(name, UNSUPPORTED)):
            if 0 < len(shape) < 8 and all(type(length) is int and length > 0 for length in shape):
                return array_of(_SCALARS_BY_NAME[name], tuple(shape))
    raise AdamasError(f"there is no type {shown(record)}.")


def check_unicode(text: str) -> str:
    """Return the text, unless it has half of a surrogate pair, which Polars' UTF-8 cannot hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise AdamasError(f"{shown(text)} is not valid Unicode.") from None
    return text


def map_elements(dtype: pl.DataType, values: pl.Expr, function: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """Return the expression that applies `function` to each element of `values`, whose type is `dtype`."""
    if not isinstance(dtype, pl.List | pl.Array):
        return function(values)
    inner = map_elements(dtype.inner, pl.element(), function)  # type: ignore[arg-type]
    return values.list.eval(inner) if isinstance(dtype, pl.List) else values.arr.eval(inner)


def any_element(values: pl.Series, condition: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Return, for each row, whether any of its elements meets the condition."""
    shape = shape_of(values.dtype)
    if len(shape) > 1:
        values = from_numpy(to_numpy(values).reshape(-1, math.prod(shape)))
    meets = values.to_frame("x").select(map_elements(values.dtype, pl.col("x"), condition)).to_series()
    return meets.cast(pl.List(pl.Boolean)).list.any() if values.dtype.is_nested() else meets


def nan_to_null(values: pl.Series) -> pl.Series:
    # A sum is the quickest way to find that there is no NaN.
    if not element_type(values.dtype).is_float() or not math.isnan(elements(values).sum()):
        return values
    nulled = map_elements(values.dtype, pl.col("x"), lambda x: x.fill_nan(None))
    return values.to_frame("x").select(nulled).to_series()


def from_numpy(array: NDArray[Any]) -> pl.Series:
    """Return a series with one array for each row of `array`, without a copy."""
    flat = pl.Series(array.reshape(-1), nan_to_null=True)
    return flat.reshape(array.shape) if len(array) else pl.Series(dtype=pl.Array(flat.dtype, array.shape[1:]))


def to_numpy(values: pl.Series, name: str = "") -> NDArray[Any]:
    """Return a series of scalars or arrays as one array, with NaN for nulls. `name` is for the error."""
    if isinstance(values.dtype, pl.List):
        raise AdamasError(f"The column {shown(name)} holds lists of any length. Pad it first.")
    shape = shape_of(values.dtype)
    if not shape:
        needs_floats = values.has_nulls() or values.dtype == pl.Int128
        return (values.cast(pl.Float64) if needs_floats else values).to_numpy()
    present = to_numpy(values.explode(empty_as_null=False, keep_nulls=False), name).reshape(-1, *shape)
    if not values.has_nulls():
        return present
    array = np.full((len(values), *shape), np.nan)
    array[values.is_not_null().to_numpy()] = present
    return array


def convert(name: str, values: pl.Series, to: pl.DataType, date_format: str | None = None) -> pl.Series:
    """Return the column `name` in another type, or raise for the first row whose value would be lost."""
    values = nan_to_null(values)
    if values.dtype == to:
        return values
    if values.null_count() == len(values):
        return pl.repeat(None, len(values), dtype=to, eager=True)
    try:
        converted = _cast(values, to, date_format)
    except pl.exceptions.PolarsError:
        converted = None
    if converted is None:
        raise AdamasError(f"The column {shown(name)} holds {values.dtype}, which cannot be read as {to}.")

    is_lost = converted.is_null() & values.is_not_null()
    if is_number(values.dtype) and element_type(to) == pl.Boolean:
        is_lost |= any_element(values, lambda x: (x != 0) & (x != 1))
    elif (to.is_integer() and values.dtype.is_float()) or (to == pl.Date and values.dtype == pl.Datetime):
        exact = values.dt.replace_time_zone(None) if to == pl.Date else values
        is_lost |= converted.cast(exact.dtype) != exact
    if (row := first_true(is_lost)) is None:
        return nan_to_null(converted)
    problem = f"has {shown(values[row])} in the column {shown(name)}, which cannot be read as"
    advice = " If it means that the value is missing, say so with missing=." if to.is_float() else ""
    if is_date(to) and is_text(values.dtype):
        advice = ' Give Cast a format, such as "%d/%m/%Y".'
    raise RowError(row, f"{problem} {to.base_type()}.{advice}")


def _cast(values: pl.Series, to: pl.DataType, date_format: str | None) -> pl.Series | None:
    """Return the values as `to`, with nulls where that fails, or None if the types have nothing in common."""
    if isinstance(values.dtype, pl.Categorical | pl.Enum):
        values = values.cast(pl.String)
    old = values.dtype
    if is_text(old) and not is_text(to):
        return _parse(values.str.strip_chars(), to, date_format)
    if isinstance(old, pl.Datetime) and isinstance(to, pl.Datetime) and old.time_zone != to.time_zone:
        return values.dt.convert_time_zone(to.time_zone).cast(to) if old.time_zone and to.time_zone else None
    if old.is_float() and is_text(to):  # pandas makes floats of integer codes that have gaps.
        integers = values.cast(pl.Int128, strict=False).cast(to)
        return integers.zip_with((values == values.floor()) & integers.is_not_null(), values.cast(to))
    are_alike = (is_date(old) and is_date(to)) or old.base_type() == to.base_type()
    if (old.is_temporal() or to.is_temporal()) and not are_alike and not is_text(to):
        return None
    if old.is_nested() != to.is_nested():
        return None
    return values.cast(to, strict=to.is_nested())


def _parse(texts: pl.Series, to: pl.DataType, date_format: str | None) -> pl.Series:
    if to == pl.Boolean:
        return texts.str.to_lowercase().replace_strict(_BOOLEAN_WORDS, default=None, return_dtype=to)
    if to.is_integer():
        texts = texts.str.replace(r"\.0*$", "")
    if not is_date(to):
        return texts.cast(to, strict=False)
    # Given no format, Polars would guess one from the first row of each chunk, with the day first.
    formats = [date_format] if date_format else _iso_formats(has_zone=bool(getattr(to, "time_zone", None)))
    text, date = pl.col("text"), pl.col("date")
    parsed = pl.coalesce(text.str.to_datetime(pattern, time_unit="us", strict=False) for pattern in formats)
    # Polars takes the 20 of "1/2/20" for the year 20.
    year = date.dt.year()
    is_valid = (year >= 1000) | text.str.contains(year.cast(pl.String).str.zfill(4), literal=True)
    if to == pl.Date:
        is_valid &= date.dt.time() == pl.time(0)
    frame = texts.to_frame("text").with_columns(date=parsed)
    return frame.select(pl.when(is_valid).then(date)).to_series().cast(to)


def _iso_formats(has_zone: bool) -> list[str]:
    formats = [f"%Y-%m-%d{gap}%H:%M{seconds}" for gap in "T " for seconds in (":%S%.f", "")]
    return [f"{pattern}%#z" for pattern in formats] if has_zone else ["%Y-%m-%d", *formats]
