"""Finding a last row of totals."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from adamas.data.decoding import Text
from adamas.data.tables.csv.cell_parsers import is_number
from adamas.data.tables.csv.columns import Column
from adamas.data.tables.csv.options import spelled

_TOTAL = (
    "(?:grand |sub-?|overall )?totals?|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|(?:eind)?totaal"
    "|total g[eé]n[eé]ral|total geral|totale(?: complessivo)?|totaux|somme|suma|soma|summa|totalt|i alt|razem"
    "|celkem|összesen|yhteensä|toplam|итого|всего|общий итог|разом|合計|総計|總計|合计|总计|합계|총계"
)
_LABEL = re.compile(f"(?:{_TOTAL})[ :.]*")
_LONGER_LABEL = re.compile(rf".*\b(?:{_TOTAL})\b.*")
_MEAN = re.compile("(?:average|avg|mean|mittelwert|durchschnitt|moyenne|media|promedio|среднее|平均)[ :.]*")
_MOST_COLUMNS = 50
"""At most this many columns are added up."""


@dataclass(frozen=True)
class LastRow:
    offset: int
    cells: list[str]


@dataclass(frozen=True)
class _Sum:
    """How a column's last value compares with those above it."""

    is_sum: bool = False
    is_mean: bool = False
    terms: int = 0
    """The values above that are not zero."""
    is_extreme: bool = False
    is_whole: bool = True


def totals_message(
    text: Text, last: LastRow, columns: Sequence[Column], schema: pl.Schema, count: Callable[[int], int]
) -> str | None:
    """`count` gives the number of rows that have the last row's cell in a column, by its index."""
    if not any(map(is_number, last.cells)):
        return None
    words = [cell.lower() for cell in last.cells]
    filled = [c for c in columns if schema[c.name].is_numeric() and is_number(last.cells[c.index])]
    sums = [_compared(column, schema[column.name]) for column in filled[:_MOST_COLUMNS]]
    matches = [each for each in sums if each.is_sum and each.terms > 1]
    rows = columns[0].row_count

    def is_labelled(pattern: re.Pattern[str]) -> bool:
        """A label that other rows have too is a category."""
        return any(pattern.fullmatch(word[:100]) and count(index) == 1 for index, word in enumerate(words))

    # Small whole numbers add up by chance, as 1, 2 and 3 do, so an unlabelled row needs more evidence.
    most_match = len(matches) > max(1, len(sums) // 2)
    is_total = (
        any(each.is_extreme and each.terms > (4 if each.is_whole else 2) for each in matches)
        or (most_match and not all(each.is_whole for each in matches))
        or (most_match and ("" in words or all(each.is_extreme and each.terms > 2 for each in matches)))
        or ((rows > 2 or (rows == 2 and any(each.is_sum for each in sums))) and is_labelled(_LABEL))
        or (bool(matches) and is_labelled(_LONGER_LABEL))
        or (any(each.is_mean and each.terms > 2 for each in sums) and is_labelled(_MEAN))
    )
    if not is_total:
        return None
    return (
        f"{text.place(last.offset)} looks like a row of totals, not of data. Drop each file's last line with "
        f"{spelled('skip_footer', 1)}, or keep it with {spelled('skip_footer', 0)}."
    )


@np.errstate(over="ignore", invalid="ignore")
def _compared(column: Column, dtype: pl.DataType) -> _Sum:
    *earlier, final = sorted(column.pieces)
    values = column.floats(final, dtype)
    above, value = values[:-1], float(values[-1])
    # A large file is added up only if its last value stands out, since that takes a pass over the column.
    recent = np.nan_to_num(above[-1000:], posinf=0, neginf=0)
    is_ordinary = abs(value) < max(abs(recent.sum()) / 2, np.abs(recent).max(initial=0))
    if not np.isfinite(value) or (earlier and is_ordinary):
        return _Sum()
    total, largest, count, terms, is_whole = 0.0, 0.0, 0, 0, value.is_integer()
    for part in chain([above], (column.floats(number, dtype) for number in earlier)):
        finite = part[np.isfinite(part)]
        total, largest = total + finite.sum(), np.abs(finite).max(initial=largest)
        count, terms = count + len(finite), terms + int(np.count_nonzero(finite))
        is_whole = is_whole and bool((finite == np.rint(finite)).all())
    is_extreme = abs(value) > largest
    # A spreadsheet adds up more digits than it shows.
    slack = 0 if is_whole else (1e-3 if is_extreme and terms > 4 else 1e-9) * abs(value)
    is_mean = count > 0 and abs(total / count - value) <= 0.01 * abs(value)
    return _Sum(value != 0 and abs(total - value) <= slack, is_mean, terms, is_extreme, is_whole)
