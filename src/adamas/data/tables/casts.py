"""Changing a column's type without changing its values, and making markers missing."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache

import polars as pl

from adamas.data.tables.csv.cell_parsers import USUAL_MARKERS
from adamas.data.tables.csv.options import spelled_missing, spelled_type
from adamas.data.tables.part import shown
from adamas.errors import AdamasError

TEXTS = (pl.String, pl.Categorical, pl.Enum)
_INTEGERS: dict[pl.DataType, range] = {
    kind(): range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if kind.is_signed_integer() else range(2**bits)
    for bits in (8, 16, 32, 64, 128)
    for kind in (getattr(pl, f"Int{bits}"), getattr(pl, f"UInt{bits}"))
}
_UNITS = ("ms", "us", "ns")


def integer_type(least: int, most: int) -> pl.DataType | None:
    """The narrowest that holds both."""
    return next((kind for kind, span in _INTEGERS.items() if least in span and most in span), None)


def wider(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """A type for the values of both, if there is one. `cast` refuses an integer too long for a float."""
    if a == b or b == pl.Null:
        return a
    if a == pl.Null:
        return b
    if a.is_integer() and b.is_integer():
        return integer_type(min(_INTEGERS[a][0], _INTEGERS[b][0]), max(_INTEGERS[a][-1], _INTEGERS[b][-1]))
    if all(kind.is_integer() or kind.is_float() for kind in (a, b)):
        small = (pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.Float16, pl.Float32)
        return pl.Float32() if a in small and b in small else pl.Float64()
    if isinstance(a, TEXTS) and isinstance(b, TEXTS):
        return pl.String()
    if isinstance(a, pl.List | pl.Array) and isinstance(b, pl.List | pl.Array):
        if (inner := wider(inner_type(a), inner_type(b))) is None:
            return None
        if isinstance(a, pl.Array) and isinstance(b, pl.Array):
            return pl.Array(inner, a.size) if a.size == b.size else None
        return pl.List(inner)
    if isinstance(a, pl.Struct) and isinstance(b, pl.Struct):
        ours, theirs = pl.Schema(a.to_schema()), pl.Schema(b.to_schema())
        fields = {
            name: wider(ours.get(name, pl.Null()), theirs.get(name, pl.Null())) for name in ours | theirs
        }
        found = {name: kind for name, kind in fields.items() if kind is not None}
        return pl.Struct(found) if len(found) == len(fields) else None
    return _wider_time(a, b) or _wider_time(b, a)


def _wider_time(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """`a`, if it holds the times of `b`."""
    if isinstance(a, pl.Datetime) and b == pl.Date:
        return None if a.time_zone else a
    if isinstance(a, pl.Datetime | pl.Duration) and isinstance(b, type(a)):
        is_same_zone = getattr(a, "time_zone", None) == getattr(b, "time_zone", None)
        return a if is_same_zone and _UNITS.index(a.time_unit) > _UNITS.index(b.time_unit) else None
    return None


def inner_type(kind: pl.List | pl.Array) -> pl.DataType:
    return kind.inner if isinstance(kind.inner, pl.DataType) else kind.inner()


def items(column: pl.Series) -> pl.Series:
    """The values inside lists and arrays, however deep."""
    while isinstance(column.dtype, pl.List | pl.Array):
        column = column.explode(empty_as_null=False, keep_nulls=False)
    return column


def cast(column: pl.Series, kind: pl.DataType, may_round: bool = False) -> pl.Series:
    """Refuses to lose or alter a value, except that `may_round` allows the nearest float."""
    if column.dtype == kind:
        return column
    if isinstance(column.dtype, TEXTS) and not isinstance(kind, TEXTS):
        column = without_markers(column.cast(pl.String).str.strip_chars(), list(USUAL_MARKERS))
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=kind).extend_constant(None, len(column))
    try:
        result = _converted(column, kind)
        before, after = items(column), items(result)
        if result.dtype != kind or len(before) != len(after):
            raise pl.exceptions.InvalidOperationError
        if isinstance(before.dtype, pl.Struct) and isinstance(after.dtype, pl.Struct):
            for field in before.struct.unnest():
                cast(field, after.struct.field(field.name).dtype, may_round)
        altered = before.filter(_is_altered(before, after, may_round))
    except pl.exceptions.PolarsError:
        raise AdamasError(f"column {column.name!r} is {column.dtype}, which cannot become {kind}.") from None
    if len(altered):
        raise AdamasError(
            f"column {column.name!r} holds {shown(altered[0])}, which {kind} cannot hold exactly. "
            + advice_for(column.name, altered[0])
        )
    return result


def advice_for(name: str, value: object) -> str:
    """What to do about a value that does not fit its column."""
    is_marker = isinstance(value, str | int | float) and not isinstance(value, bool)
    marker = f", or declare the value missing with {spelled_missing([str(value)[:40]])}" if is_marker else ""
    return f"Read the column as text with {spelled_type(name, 'text')}{marker}."


def _converted(column: pl.Series, kind: pl.DataType) -> pl.Series:
    """With null for what does not fit."""
    if column.dtype == pl.String and kind == pl.Time:
        return column.str.to_time(strict=False)
    if isinstance(kind, TEXTS) and not column.dtype.is_nested():
        column = column.cast(pl.String)
    return column.cast(kind, strict=False)


def _is_altered(before: pl.Series, after: pl.Series, may_round: bool) -> pl.Series:
    is_lost = before.is_not_null() & after.is_null()
    if (
        before.dtype == pl.Null
        or isinstance(before.dtype, (*TEXTS, pl.Struct))
        or isinstance(after.dtype, TEXTS)
    ):
        return is_lost
    if may_round and after.dtype.is_float():
        return is_lost | (after.is_infinite() & before.cast(pl.Float64).is_finite())
    return is_lost | before.ne_missing(after.cast(before.dtype, strict=False))


def without_markers(column: pl.Series, markers: Sequence[str]) -> pl.Series:
    return frame_without_markers(column.to_frame(), markers).to_series()


def frame_without_markers(frame: pl.DataFrame, markers: Sequence[str]) -> pl.DataFrame:
    """Markers are compared in each column's own type, so that a float32 matches -999.9."""
    blanked = _blanked_columns(tuple(frame.schema.items()), tuple(markers)) if markers else ()
    return frame.with_columns(blanked) if blanked else frame


@lru_cache(maxsize=16)
def _blanked_columns(schema: tuple[tuple[str, pl.DataType], ...], markers: tuple[str, ...]) -> list[pl.Expr]:
    """Cached, since thousands of files may have one schema."""
    found = {name: _blanked(pl.nth(place), kind, markers) for place, (name, kind) in enumerate(schema)}
    return [values.alias(name) for name, values in found.items() if values is not None]


def _blanked(values: pl.Expr, kind: pl.DataType, markers: Sequence[str]) -> pl.Expr | None:
    if isinstance(kind, pl.List | pl.Array):
        if (inner := _blanked(pl.element(), inner_type(kind), markers)) is None:
            return None
        return values.list.eval(inner) if isinstance(kind, pl.List) else values.arr.eval(inner)
    if isinstance(kind, pl.Struct):
        fields = (
            _blanked(pl.field(name), inner, markers) for name, inner in pl.Schema(kind.to_schema()).items()
        )
        return values.struct.with_fields(field for field in fields if field is not None)
    if isinstance(kind, TEXTS):
        return pl.when(~values.cast(pl.String).is_in(list(markers))).then(values)
    numbers = [number for number in map(_number, markers) if number is not None]
    if kind.is_integer():
        span = _INTEGERS[kind]
        whole = [int(n) for n in numbers if n.is_finite() and span[0] <= n <= span[-1] and n == int(n)]
        found = pl.Series(whole, dtype=kind)
    elif kind.is_float():
        floats = pl.Series([float(number) for number in numbers], dtype=pl.Float64).cast(kind)
        are_infinite = pl.Series([number.is_infinite() for number in numbers], dtype=pl.Boolean)
        found = floats.filter(floats.is_infinite() == are_infinite)
    elif kind.is_decimal():
        return pl.when(~values.cast(pl.Float64).is_in([float(number) for number in numbers])).then(values)
    else:
        return None
    if found.is_empty():
        return None
    return pl.when(pl.all_horizontal(values != pl.lit(marker, kind) for marker in found)).then(values)


def _number(marker: str) -> Decimal | None:
    try:
        number = Decimal(marker)
    except InvalidOperation:
        return None
    return None if number.is_snan() else number
