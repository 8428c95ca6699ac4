"""Reading tables from files of several formats and from memory.

`reader` has `read_table`. It finds the files with `paths`, and `opening` hands each to its reader: one in
`formats/`, or `memory`, or `csv/` for delimited text. `binding` gives the sources the same columns and types,
and `cells/` infers types from text. The result is a `Table`, which carries the files' `conventions`.

This module imports no Polars, since `is_table` is asked about arrays too.
"""

import os

_TABLE_CLASSES = {
    ("polars", "DataFrame"),
    ("polars", "LazyFrame"),
    ("pandas", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}


def is_table(source: object) -> bool:
    """Return whether this is a path, a Polars, pandas or Arrow table, or a list of those."""
    if isinstance(source, list | tuple):
        return bool(source) and all(map(_is_one_table, source))
    return _is_one_table(source)


def _is_one_table(source: object) -> bool:
    return isinstance(source, str | os.PathLike) or any(
        (cls.__module__.partition(".")[0], cls.__name__) in _TABLE_CLASSES for cls in type(source).__mro__
    )
