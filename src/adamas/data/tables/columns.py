"""Polars columns from NumPy arrays and from Python's values, refusing what Polars would coerce."""

import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.tables.casts import TEXTS, advice_for, integer_type
from adamas.data.tables.csv.cell_parsers import USUAL_MARKERS
from adamas.data.tables.part import Request, shown
from adamas.errors import AdamasError

_PLAIN: dict[type, pl.DataType] = {str: pl.String(), bool: pl.Boolean(), float: pl.Float64()}
_UNFIT = (TypeError, ValueError, OverflowError, RecursionError, pl.exceptions.PolarsError)


def from_array(name: str, array: NDArray[Any]) -> pl.Series:
    """Axes after the first make a `pl.Array`."""
    kind = array.dtype
    if kind.kind in "cVO" or (kind.kind == "f" and kind.itemsize > 8):
        raise AdamasError(f"column {name!r} is of NumPy's type {kind}, which a table cannot hold.")
    flat = np.ascontiguousarray(array, kind if kind.isnative else kind.newbyteorder("=")).reshape(-1)
    if kind.kind in "mM" and (unit := np.datetime_data(kind)[0]) not in ("ms", "us", "ns"):
        is_date = kind.kind == "M" and unit in ("Y", "M", "W", "D")
        is_coarse = unit in ("W", "D", "h", "m", "s", "generic")
        if not is_date and not is_coarse:
            raise AdamasError(f"column {name!r} is {kind}. Convert it to a unit from days to nanoseconds.")
        flat = flat.astype(f"{kind.kind}8[{'D' if is_date else 'ms'}]")
    column = pl.Series(name, flat)
    if kind.kind == "S":
        try:
            column = column.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise AdamasError(f"column {name!r} holds bytes that are not UTF-8 text.") from None
    if np.ma.is_masked(array):
        column = column.scatter(np.flatnonzero(np.ma.getmaskarray(array)), None)
    if array.ndim == 1:
        return column
    if 0 in array.shape[1:]:
        raise AdamasError(f"column {name!r} has rows of shape {array.shape[1:]}, which hold nothing.")
    return column.reshape(array.shape)


def from_values(
    name: str,
    values: Sequence[Any],
    request: Request,
    place: Callable[[int], str] = "row {:,}".format,
    mixes_as_text: bool = False,
) -> pl.Series:
    """`place` says where the value of an index came from.

    Text among numbers is an error, unless the column has a wanted type or `mixes_as_text` is set. Then all
    its values become text, for the cell parsers to judge.
    """
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {str, bool, int, float}:
        values = [_plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if kinds == {str, float}:  # pandas writes NaN for missing text.
        values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    wanted = request.types.get(name)
    if isinstance(wanted, TEXTS) and kinds <= {str, bool, int, float, list, dict}:
        values = _as_text(values)
    elif str in kinds and len(kinds) > 1:
        markers = {*USUAL_MARKERS, *request.missing}
        has_words = any(isinstance(value, str) and value not in markers for value in values)
        if (
            has_words
            and kinds <= {str, bool, int, float}
            and (wanted or name in request.dates or mixes_as_text)
        ):
            values = _as_text(values)
        else:
            values = [None if isinstance(value, str) and value in markers else value for value in values]
    elif wanted is not None and wanted.is_float() and kinds == {int, float}:
        return pl.Series(name, values, pl.Float64)
    if (column := _series(name, values)) is not None:
        return column
    index = bisect_left(range(len(values)), True, key=lambda i: _series(name, values[: i + 1]) is None)
    first = next((value for value in values[:index] if value is not None), None)
    clash = "no type holds" if first is None else f"no type holds both that and values such as {shown(first)}"
    raise AdamasError(
        f"{place(index)} has {shown(values[index])} in column {name!r}, and {clash} exactly. "
        + advice_for(name, values[index])
    )


def _as_text(values: Sequence[Any]) -> list[str | None]:
    return [v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in values]


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return from_array("", np.array([value]))[0]
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values.
        return None
    if _is_array(type(value)):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _is_array(kind: type) -> bool:
    """Whether this is an array or a scalar of NumPy, Awkward, PyTorch or the like."""
    return hasattr(kind, "tolist")


def _series(name: str, values: Sequence[Any]) -> pl.Series | None:
    try:
        return pl.Series(name, values, _type(values))
    except _UNFIT:
        return None


def _type(values: Iterable[Any]) -> pl.DataType:
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if any(_is_array(kind) or issubclass(kind, tuple) for kind in kinds):
        return _type(map(_plain, present))
    if not kinds:
        return pl.Null()
    if kinds == {int}:
        least, most = min(present), max(present)
        for kind in (integer_type(min(least, -(2**63)), most), integer_type(least, most)):
            if kind is not None:
                return pl.UInt64() if least >= 0 and 2**63 <= most < 2**64 else kind
    elif kinds == {int, float}:
        if all(float(value) == value for value in present if isinstance(value, int)):
            return pl.Float64()
    elif kinds == {list}:
        return pl.List(_type(chain.from_iterable(present)))
    elif kinds == {dict}:
        return pl.Struct({key: _type(row.get(key) for row in present) for key in keys_of(present)})
    elif kinds <= {str, bool, float} and len(kinds) == 1:
        return _PLAIN[kinds.pop()]
    # Polars would take a time with no zone, beside one with a zone, for UTC.
    elif len({(type(value), getattr(value, "tzinfo", None) is None) for value in present}) == 1:
        kind = pl.Series(present).dtype
        if kind != pl.Object:
            return kind
    raise TypeError


def keys_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows)))
