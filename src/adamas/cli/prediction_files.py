"""Writing predictions as CSV or Parquet. The CSV may be opened in a spreadsheet, or shown in a terminal."""

from collections.abc import Collection
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import polars as pl

from adamas.cli.terminal import printable
from adamas.data.tables.table import explained, frames
from adamas.destinations import check_replaceable, check_writable
from adamas.errors import AdamasError
from adamas.files import replacing

_FORMULA = r"(?s)^\s*[=+\-@].|^[\t\r]"
_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_destination(path: Path, passed_through: Collection[str], overwrite: bool) -> None:
    """Refuse to replace any file but earlier predictions, which may have the `passed_through` columns too."""
    check_writable(path, "predictions.csv")
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise AdamasError(f"--out must end in .csv or .parquet, but is {path}.")
    is_earlier = partial(_holds_predictions, passed_through)
    check_replaceable(path, "a table of predictions", is_earlier, overwrite)


def _holds_predictions(passed_through: Collection[str], path: Path) -> bool:
    """Judge by all the columns' names, since a user's own table may have one named prediction too."""
    scan = pl.scan_parquet if path.suffix.lower() == ".parquet" else partial(pl.scan_csv, infer_schema=False)
    try:
        names = scan(path, glob=False).collect_schema().names()
    except pl.exceptions.PolarsError:
        return False
    kept = list(takewhile(lambda name: name.partition("_")[0] != "prediction", names))
    prefixes = [name.partition("_")[0] for name in names[len(kept) :]]
    has_classes = len(prefixes) > 2 and set(prefixes[1:]) == {"probability"}
    return has_classes or (set(prefixes) == {"prediction"} and set(kept) <= set(passed_through))


def save(table: pl.LazyFrame, path: Path) -> None:
    with explained(f"write {path}"), replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            table.sink_parquet(file)
        else:
            write_csv(table, file, is_terminal=False)


def write_csv(table: pl.LazyFrame, file: BinaryIO, is_terminal: bool) -> None:
    """Write the table. The header goes out with the first rows, so a table that is refused prints nothing."""
    schema = table.collect_schema()
    header = pl.DataFrame([pl.Series(str(index), [name]) for index, name in enumerate(schema)])
    pending = _csv_bytes(header, is_terminal)
    for frame in frames(table):
        file.write(pending + _csv_bytes(frame, is_terminal))
        pending = b""
    file.write(pending)


def _csv_bytes(frame: pl.DataFrame, is_terminal: bool) -> bytes:
    columns = [_escaped(column, is_terminal) if column.dtype == pl.String else column for column in frame]
    null = '""' if frame.width == 1 else ""  # An empty line would not count as a row.
    with explained("write the predictions as CSV"):
        text = pl.DataFrame(columns).write_csv(include_header=False, null_value=null)
    return text.encode()


def _escaped(cells: pl.Series, is_terminal: bool) -> pl.Series:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    if is_terminal:
        cells = pl.Series(cells.name, [cell and printable(cell) for cell in cells], pl.String)
    is_formula = (cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(is_formula, cells).alias(cells.name) if is_formula.any() else cells
