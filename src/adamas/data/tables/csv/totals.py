"""Noticing that a file's last row holds totals, and is no data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from adamas.data.tables.cells.parsers import is_number
from adamas.data.tables.csv.chunks import Chunk
from adamas.data.tables.csv.columns import CsvColumn
from adamas.data.tables.csv.file import CsvFile
from adamas.data.tables.messages import option_with

_TOTAL = (
    "(?:grand |sub-?|overall )?totals?|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|(?:eind)?totaal"
    "|total g[eé]n[eé]ral|total geral|totale(?: complessivo)?|totaux|somme|suma|soma|summa|totalt|i alt|razem"
    "|celkem|összesen|yhteensä|toplam|итого|всего|общий итог|разом|合計|総計|總計|合计|总计|합계|총계"
)
_LABEL = re.compile(f"(?:{_TOTAL})[ :.]*")
_LONGER_LABEL = re.compile(rf".*\b(?:{_TOTAL})\b.*")
_MEAN = re.compile("(?:average|avg|mean|mittelwert|durchschnitt|moyenne|media|promedio|среднее|平均)[ :.]*")
_MAX_SUMMED_COLUMNS = 50


@dataclass(frozen=True)
class _LastValue:
    """How a column's last value compares with the values above it."""

    is_sum: bool = False
    is_mean: bool = False
    is_largest: bool = False
    """Whether it is the largest in magnitude."""
    terms: int = 0
    """The number of values above that are not zero."""
    are_integers: bool = True


def totals_message(file: CsvFile, schema: pl.Schema, chunks: Sequence[Chunk]) -> str | None:
    """Return a message if the file's last row looks like the sums or the means of the other rows."""
    last = file.last_row
    if last is None or not any(map(is_number, last.cells)):
        return None
    numeric = [
        c for c in file.columns.values() if schema[c.name].is_numeric() and is_number(last.cells[c.index])
    ]
    values = [_compare_last(column, schema[column.name]) for column in numeric[:_MAX_SUMMED_COLUMNS]]
    sums = [value for value in values if value.is_sum and value.terms > 1]

    def is_labelled(pattern: re.Pattern[str]) -> bool:
        # A label that other rows have too is a category.
        return any(
            pattern.fullmatch(cell.lower()[:100]) and file.count_cells(index, cell, chunks) == 1
            for index, cell in enumerate(last.cells)
        )

    # Small integers add up by chance, as 1, 2 and 3 do, so a row without a label needs more evidence.
    are_mostly_sums = len(sums) > max(1, len(values) // 2)
    has_enough_rows = file.row_count > 2 or (file.row_count == 2 and any(value.is_sum for value in values))
    is_total = (
        any(value.is_largest and value.terms > (4 if value.are_integers else 2) for value in sums)
        or (are_mostly_sums and not all(value.are_integers for value in sums))
        or (are_mostly_sums and "" in last.cells)
        or (are_mostly_sums and all(value.is_largest and value.terms > 2 for value in sums))
        or (has_enough_rows and is_labelled(_LABEL))
        or (bool(sums) and is_labelled(_LONGER_LABEL))
        or (any(value.is_mean and value.terms > 2 for value in values) and is_labelled(_MEAN))
    )
    if not is_total:
        return None
    return (
        f"{file.layout.text.place(last.offset)} looks like a row of totals, not of data. Drop each file's "
        f"last line with {option_with('skip_footer', 1)}, or keep it with {option_with('skip_footer', 0)}."
    )


@np.errstate(over="ignore", invalid="ignore")
def _compare_last(column: CsvColumn, dtype: pl.DataType) -> _LastValue:
    *earlier_blocks, last_block = sorted(column.blocks)
    values = column.floats(last_block, dtype)
    above, last = values[:-1], float(values[-1])
    # A large file is added up only if its last value stands out, since that takes a pass over the column.
    recent = np.nan_to_num(above[-1000:], posinf=0, neginf=0)
    is_ordinary = abs(last) < max(abs(recent.sum()) / 2, np.abs(recent).max(initial=0))
    if not np.isfinite(last) or (earlier_blocks and is_ordinary):
        return _LastValue()
    total = largest = 0.0
    count = terms = 0
    are_integers = last.is_integer()
    for block in chain([above], (column.floats(number, dtype) for number in earlier_blocks)):
        finite = block[np.isfinite(block)]
        total += finite.sum()
        largest = np.abs(finite).max(initial=largest)
        count += len(finite)
        terms += int(np.count_nonzero(finite))
        are_integers = are_integers and bool((finite == np.rint(finite)).all())
    is_largest = abs(last) > largest
    # A spreadsheet adds up more digits than it shows.
    relative_error = 1e-3 if is_largest and terms > 4 else 1e-9
    tolerance = 0 if are_integers else relative_error * abs(last)
    is_sum = last != 0 and abs(total - last) <= tolerance
    is_mean = count > 0 and abs(total / count - last) <= 0.01 * abs(last)
    return _LastValue(is_sum, is_mean, is_largest, terms, are_integers)
