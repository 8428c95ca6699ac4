"""Changing a column's type without changing its values, and turning markers of missing values into nulls."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache

import polars as pl

from adamas.data.tables.cells.parsers import USUAL_MARKERS
from adamas.data.tables.messages import missing_option, shown, type_option
from adamas.errors import AdamasError

TEXTS = (pl.String, pl.Categorical, pl.Enum)
_INTEGER_RANGES: dict[pl.DataType, range] = {
    dtype(): range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if dtype.is_signed_integer() else range(2**bits)
    for bits in (8, 16, 32, 64, 128)
    for dtype in (getattr(pl, f"Int{bits}"), getattr(pl, f"UInt{bits}"))
}
_TIME_UNITS = ("ms", "us", "ns")


def integer_type(least: int, most: int) -> pl.DataType | None:
    """Return the narrowest integer type that holds both numbers."""
    return next((dtype for dtype, span in _INTEGER_RANGES.items() if least in span and most in span), None)


def common_type(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """Return a type for the values of both types, or None. `cast` refuses an integer too long for a float."""
    if a == b or b == pl.Null:
        return a
    if a == pl.Null:
        return b
    if a.is_integer() and b.is_integer():
        a_range, b_range = _INTEGER_RANGES[a], _INTEGER_RANGES[b]
        return integer_type(min(a_range[0], b_range[0]), max(a_range[-1], b_range[-1]))
    if all(dtype.is_integer() or dtype.is_float() for dtype in (a, b)):
        small = (pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.Float16, pl.Float32)
        return pl.Float32() if a in small and b in small else pl.Float64()
    if isinstance(a, TEXTS) and isinstance(b, TEXTS):
        return pl.String()
    if isinstance(a, pl.List | pl.Array) and isinstance(b, pl.List | pl.Array):
        if (inner := common_type(_inner_type(a), _inner_type(b))) is None:
            return None
        if isinstance(a, pl.Array) and isinstance(b, pl.Array):
            return pl.Array(inner, a.size) if a.size == b.size else None
        return pl.List(inner)
    if isinstance(a, pl.Struct) and isinstance(b, pl.Struct):
        a_fields, b_fields = pl.Schema(a.to_schema()), pl.Schema(b.to_schema())
        fields = {
            name: common_type(a_fields.get(name, pl.Null()), b_fields.get(name, pl.Null()))
            for name in a_fields | b_fields
        }
        typed = {name: dtype for name, dtype in fields.items() if dtype is not None}
        return pl.Struct(typed) if len(typed) == len(fields) else None
    return _wider_time(a, b) or _wider_time(b, a)


def _wider_time(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """Return `a` if it holds the dates or times of `b`."""
    if isinstance(a, pl.Datetime) and b == pl.Date:
        return None if a.time_zone else a
    if isinstance(a, pl.Datetime | pl.Duration) and isinstance(b, type(a)):
        is_same_zone = getattr(a, "time_zone", None) == getattr(b, "time_zone", None)
        return a if is_same_zone and _TIME_UNITS.index(a.time_unit) > _TIME_UNITS.index(b.time_unit) else None
    return None


def _inner_type(dtype: pl.List | pl.Array) -> pl.DataType:
    return dtype.inner if isinstance(dtype.inner, pl.DataType) else dtype.inner()


def elements(column: pl.Series) -> pl.Series:
    """Return the values inside a column's lists and arrays, however deep, as one flat series."""
    while isinstance(column.dtype, pl.List | pl.Array):
        column = column.explode(empty_as_null=False, keep_nulls=False)
    return column


def cast(column: pl.Series, dtype: pl.DataType, may_round: bool = False) -> pl.Series:
    """Convert a column, or raise if a value would change. `may_round` allows the nearest float."""
    if column.dtype == dtype:
        return column
    if isinstance(column.dtype, TEXTS) and not isinstance(dtype, TEXTS):
        column = without_markers(column.cast(pl.String).str.strip_chars(), list(USUAL_MARKERS))
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=dtype).extend_constant(None, len(column))
    try:
        result = _converted(column, dtype)
        before, after = elements(column), elements(result)
        if result.dtype != dtype or len(before) != len(after):
            raise pl.exceptions.InvalidOperationError
        if isinstance(before.dtype, pl.Struct) and isinstance(after.dtype, pl.Struct):
            for field in before.struct.unnest():
                cast(field, after.struct.field(field.name).dtype, may_round)
        altered = before.filter(_is_altered(before, after, may_round))
    except pl.exceptions.PolarsError:
        raise AdamasError(f"column {column.name!r} is {column.dtype}, which cannot become {dtype}.") from None
    if len(altered):
        raise AdamasError(
            f"column {column.name!r} holds {shown(altered[0])}, which {dtype} cannot hold exactly. "
            + advice_for(column.name, altered[0])
        )
    return result


def advice_for(name: str, value: object) -> str:
    """Return what to do about a value that does not fit its column."""
    is_marker = isinstance(value, str | int | float) and not isinstance(value, bool)
    marker = f", or declare the value missing with {missing_option([str(value)[:40]])}" if is_marker else ""
    return f"Read the column as text with {type_option(name, 'text')}{marker}."


def _converted(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Convert a column, with null for any value that does not fit."""
    if column.dtype == pl.String and dtype == pl.Time:
        return column.str.to_time(strict=False)
    if isinstance(dtype, TEXTS) and not column.dtype.is_nested():
        column = column.cast(pl.String)
    return column.cast(dtype, strict=False)


def _is_altered(before: pl.Series, after: pl.Series, may_round: bool) -> pl.Series:
    """Return for each value whether its conversion lost or changed it."""
    is_lost = before.is_not_null() & after.is_null()
    if isinstance(before.dtype, (*TEXTS, pl.Struct, pl.Null)) or isinstance(after.dtype, TEXTS):
        return is_lost
    if may_round and after.dtype.is_float():
        return is_lost | (after.is_infinite() & before.cast(pl.Float64).is_finite())
    return is_lost | before.ne_missing(after.cast(before.dtype, strict=False))


def without_markers(column: pl.Series, markers: Sequence[str]) -> pl.Series:
    return frame_without_markers(column.to_frame(), markers).to_series()


def frame_without_markers(frame: pl.DataFrame, markers: Sequence[str]) -> pl.DataFrame:
    """Make markers null. They are compared in each column's own type, so that a float32 matches -999.9."""
    blanked = _blanked_columns(tuple(frame.schema.items()), tuple(markers)) if markers else ()
    return frame.with_columns(blanked) if blanked else frame


@lru_cache(maxsize=16)
def _blanked_columns(schema: tuple[tuple[str, pl.DataType], ...], markers: tuple[str, ...]) -> list[pl.Expr]:
    """Return an expression for each column that can hold a marker. Thousands of files may have one schema."""
    by_name = {name: _blanked(pl.nth(index), dtype, markers) for index, (name, dtype) in enumerate(schema)}
    return [values.alias(name) for name, values in by_name.items() if values is not None]


def _blanked(values: pl.Expr, dtype: pl.DataType, markers: Sequence[str]) -> pl.Expr | None:
    """Return the values with null for the markers, or None if their type can hold no marker."""
    if isinstance(dtype, pl.List | pl.Array):
        if (inner := _blanked(pl.element(), _inner_type(dtype), markers)) is None:
            return None
        return values.list.eval(inner) if isinstance(dtype, pl.List) else values.arr.eval(inner)
    if isinstance(dtype, pl.Struct):
        inner_types = pl.Schema(dtype.to_schema())
        fields = (_blanked(pl.field(name), inner, markers) for name, inner in inner_types.items())
        return values.struct.with_fields(field for field in fields if field is not None)
    if isinstance(dtype, TEXTS):
        return pl.when(~values.cast(pl.String).is_in(list(markers))).then(values)
    numbers = [number for number in map(_as_number, markers) if number is not None]
    if dtype.is_integer():
        span = _INTEGER_RANGES[dtype]
        integers = [int(n) for n in numbers if n.is_finite() and span[0] <= n <= span[-1] and n == int(n)]
        typed_markers = pl.Series(integers, dtype=dtype)
    elif dtype.is_float():
        floats = pl.Series([float(number) for number in numbers], dtype=pl.Float64).cast(dtype)
        are_infinite = pl.Series([number.is_infinite() for number in numbers], dtype=pl.Boolean)
        # 1e99 must not match float32's infinity.
        typed_markers = floats.filter(floats.is_infinite() == are_infinite)
    elif dtype.is_decimal():
        return pl.when(~values.cast(pl.Float64).is_in([float(number) for number in numbers])).then(values)
    else:
        return None
    if typed_markers.is_empty():
        return None
    is_no_marker = pl.all_horizontal(values != pl.lit(marker, dtype) for marker in typed_markers)
    return pl.when(is_no_marker).then(values)


def _as_number(marker: str) -> Decimal | None:
    try:
        number = Decimal(marker)
    except InvalidOperation:
        return None
    return None if number.is_snan() else number
