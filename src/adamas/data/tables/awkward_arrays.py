"""Polars columns from Awkward arrays, which uproot returns and users pass in dicts."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.tables.columns import from_array
from adamas.errors import AdamasError


def from_awkward(array: Any) -> pl.Series:
    """Convert an array to a column, without PyArrow."""
    import awkward as ak

    kind = array.type.content
    if isinstance(kind, ak.types.OptionType):
        is_present = ~ak.to_numpy(ak.is_none(array))
        places = pl.Series(np.cumsum(is_present) - 1).set(pl.Series(~is_present), None)
        present = from_awkward(ak.drop_none(array, axis=0))
        return present.gather(places) if len(present) else present.extend_constant(None, len(array))
    if isinstance(kind, ak.types.UnknownType):  # No value shows the type, as in lists that are all empty.
        return pl.Series(dtype=pl.Null)
    if kind.parameter("__array__") == "string":
        return pl.Series(array.to_list(), dtype=pl.String)
    if kind.parameter("__array__") == "bytestring":
        return from_array("", ak.to_numpy(array))
    if isinstance(kind, ak.types.NumpyType):
        return from_array("", ak.to_numpy(array))
    if isinstance(kind, ak.types.RecordType) and array.fields:
        return pl.DataFrame({field: from_awkward(array[field]) for field in array.fields}).to_struct()
    if not isinstance(kind, ak.types.ListType | ak.types.RegularType):
        raise AdamasError(f"a table cannot hold values of type {kind}.")
    column = _lists(from_awkward(ak.flatten(array, axis=1)), ak.to_numpy(ak.num(array, axis=1)))
    return column.list.to_array(kind.size) if isinstance(kind, ak.types.RegularType) else column


def _lists(values: pl.Series, lengths: NDArray[Any]) -> pl.Series:
    """Polars has no public way to make lists from offsets, but it groups sorted rows by slicing."""
    rows = pl.Series(np.repeat(np.arange(len(lengths)), lengths)).set_sorted()
    groups = pl.DataFrame({"row": rows, "value": values}).group_by("row", maintain_order=True).agg("value")
    empty_and_filled = pl.concat([values.clear().implode(), groups["value"]])
    return empty_and_filled.gather(np.cumsum(lengths > 0) * (lengths > 0))
