"""Making Polars columns from lists and NumPy or Awkward arrays, refusing what Polars would coerce."""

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
from adamas.data.tables.cells.parsers import USUAL_MARKERS
from adamas.data.tables.messages import shown
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError

_SCALARS = {str, bool, int, float}
_PLAIN_TYPES: dict[type, pl.DataType] = {str: pl.String(), bool: pl.Boolean(), float: pl.Float64()}
_CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, RecursionError, pl.exceptions.PolarsError)


def from_array(name: str, array: NDArray[Any]) -> pl.Series:
    """Convert a NumPy array, whose axes after the first make a `pl.Array`."""
    dtype = array.dtype
    if dtype.kind in "cVO" or (dtype.kind == "f" and dtype.itemsize > 8):
        raise AdamasError(f"column {name!r} is of NumPy's type {dtype}, which a table cannot hold.")
    flat = np.ascontiguousarray(array, dtype if dtype.isnative else dtype.newbyteorder("=")).reshape(-1)
    if dtype.kind in "mM" and (unit := np.datetime_data(dtype)[0]) not in ("ms", "us", "ns"):
        is_date = dtype.kind == "M" and unit in ("Y", "M", "W", "D")
        is_coarse = unit in ("W", "D", "h", "m", "s", "generic")
        if not is_date and not is_coarse:
            raise AdamasError(f"column {name!r} is {dtype}. Convert it to a unit from days to nanoseconds.")
        flat = flat.astype(f"{dtype.kind}8[{'D' if is_date else 'ms'}]")
    column = pl.Series(name, flat)
    if dtype.kind == "S":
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
    options: ReadOptions,
    place: Callable[[int], str] = "row {:,}".format,
    mixes_as_text: bool = False,
) -> pl.Series:
    """Convert a list of values. `place` says where the value with an index came from, for messages.

    Text among numbers is an error, unless the column has a wanted type or `mixes_as_text` is set. Then all
    its values become text, for the cell parsers.
    """
    classes = set(map(type, values)) - {type(None)}
    if not classes <= _SCALARS:
        values = [_plain(value) for value in values]
        classes = set(map(type, values)) - {type(None)}
    if classes == {str, float}:  # pandas writes NaN for missing text.
        values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
        classes = set(map(type, values)) - {type(None)}
    wanted = options.types.get(name)
    if isinstance(wanted, TEXTS) and classes <= {*_SCALARS, list, dict}:
        values = _as_text(values)
    elif str in classes and len(classes) > 1:
        markers = {*USUAL_MARKERS, *options.markers}
        has_words = any(isinstance(value, str) and value not in markers for value in values)
        will_be_parsed = wanted or name in options.dates or mixes_as_text
        if has_words and will_be_parsed and classes <= _SCALARS:
            values = _as_text(values)
        else:
            values = [None if isinstance(value, str) and value in markers else value for value in values]
    elif wanted is not None and wanted.is_float() and classes == {int, float}:
        return pl.Series(name, values, pl.Float64)
    if (column := _series(name, values)) is not None:
        return column
    # Find the first value that no type holds together with those before it.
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
    """Convert another library's scalar or array to Python's own types."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return from_array("", np.array([value]))[0]
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values.
        return None
    if _is_array(type(value)):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _is_array(cls: type) -> bool:
    """Return whether this is an array or a scalar of NumPy, Awkward, PyTorch or the like."""
    return hasattr(cls, "tolist")


def _series(name: str, values: Sequence[Any]) -> pl.Series | None:
    try:
        return pl.Series(name, values, _exact_type(values))
    except _CONVERSION_ERRORS:
        return None


def _exact_type(values: Iterable[Any]) -> pl.DataType:
    """Return the type that holds all the values exactly, or raise `TypeError`."""
    present = [value for value in values if value is not None]
    classes = set(map(type, present))
    if any(_is_array(cls) or issubclass(cls, tuple) for cls in classes):
        return _exact_type(map(_plain, present))
    if not classes:
        return pl.Null()
    if classes == {int}:
        least, most = min(present), max(present)
        if least >= 0 and 2**63 <= most < 2**64:
            return pl.UInt64()
        if dtype := integer_type(min(least, -(2**63)), most) or integer_type(least, most):
            return dtype
    elif classes == {int, float}:
        if all(float(value) == value for value in present if isinstance(value, int)):
            return pl.Float64()
    elif classes == {list}:
        return pl.List(_exact_type(chain.from_iterable(present)))
    elif classes == {dict}:
        return pl.Struct({key: _exact_type(row.get(key) for row in present) for key in keys_of(present)})
    elif classes <= {str, bool, float} and len(classes) == 1:
        return _PLAIN_TYPES[classes.pop()]
    # Polars would take a time with no zone, beside one with a zone, for UTC.
    elif len({(type(value), getattr(value, "tzinfo", None) is None) for value in present}) == 1:
        dtype = pl.Series(present).dtype
        if dtype != pl.Object:
            return dtype
    raise TypeError


def keys_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the rows' keys, in the order in which they first appear."""
    return list(dict.fromkeys(chain.from_iterable(rows)))


def from_awkward(array: Any) -> pl.Series:
    """Convert an Awkward array, such as uproot returns, without PyArrow."""
    import awkward as ak

    row_type = array.type.content
    if isinstance(row_type, ak.types.OptionType):
        is_present = ~ak.to_numpy(ak.is_none(array))
        indices = pl.Series(np.cumsum(is_present) - 1).set(pl.Series(~is_present), None)
        present = from_awkward(ak.drop_none(array, axis=0))
        return present.gather(indices) if len(present) else present.extend_constant(None, len(array))
    if isinstance(row_type, ak.types.UnknownType):  # No value shows the type, as in lists that are all empty.
        return pl.Series(dtype=pl.Null)
    if row_type.parameter("__array__") == "string":
        return pl.Series(array.to_list(), dtype=pl.String)
    if row_type.parameter("__array__") == "bytestring" or isinstance(row_type, ak.types.NumpyType):
        return from_array("", ak.to_numpy(array))
    if isinstance(row_type, ak.types.RecordType) and array.fields:
        return pl.DataFrame({field: from_awkward(array[field]) for field in array.fields}).to_struct()
    if not isinstance(row_type, ak.types.ListType | ak.types.RegularType):
        raise AdamasError(f"a table cannot hold values of type {row_type}.")
    column = _lists(from_awkward(ak.flatten(array, axis=1)), ak.to_numpy(ak.num(array, axis=1)))
    return column.list.to_array(row_type.size) if isinstance(row_type, ak.types.RegularType) else column


def _lists(values: pl.Series, lengths: NDArray[Any]) -> pl.Series:
    """Cut values into lists. Polars cannot make lists from offsets, but it groups sorted rows by slicing."""
    rows = pl.Series(np.repeat(np.arange(len(lengths)), lengths)).set_sorted()
    groups = pl.DataFrame({"row": rows, "value": values}).group_by("row", maintain_order=True).agg("value")
    empty_and_filled = pl.concat([values.clear().implode(), groups["value"]])
    is_filled = lengths > 0
    return empty_and_filled.gather(np.where(is_filled, np.cumsum(is_filled), 0))
