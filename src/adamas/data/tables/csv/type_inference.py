"""Choosing each column's type, once every row of every file has been seen."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from adamas.data.tables.csv.cell_parsers import Reading
from adamas.data.tables.csv.conventions import RIVALS, Conventions, of_cells
from adamas.data.tables.csv.number_cells import PERCENT
from adamas.data.tables.csv.options import CsvOptions, spelled, spelled_missing, spelled_type
from adamas.data.tables.csv.strays import intended_kind, sample_of, stray_message
from adamas.data.tables.csv.type_evidence import YEARS_AHEAD, Cell, Inference
from adamas.errors import AdamasError, DataWarning
from adamas.process_group import ProcessGroup

Left = dict[Inference, list[Reading]]
"""The readings that are left to each column of each file."""


def settled(
    columns: Sequence[Inference], options: CsvOptions, delimiter: str | None, mark: str | None
) -> Left:
    """Where a column of one file fits two conventions, its other columns decide, or else an earlier read.

    `mark` is the decimal mark that the file's first rows show, if any.
    """
    left = {column: column.possible() for column in columns}
    conventions = {c: {reading.convention for reading in left[c]} for c in columns}
    shown = {convention for found in conventions.values() if len(found) == 1 for convention in found}
    earlier = (options.conventions or Conventions()).for_delimiter(delimiter)
    for column, found in conventions.items():
        if column.first is not None and found in RIVALS:
            sources = ({earlier.exceptions.get(column.name)}, shown or {mark}, earlier.table_wide)
            chosen = next((found & source for source in sources if len(found & source) == 1), None)
            chosen = chosen or _assumed(column, column.first, found, delimiter)
            left[column] = [reading for reading in left[column] if reading.convention in chosen]
    return left


def _assumed(
    column: Inference, first: Cell, rivals: set[str | None], delimiter: str | None
) -> set[str | None]:
    marked = column.first_marked
    if "." in rivals and (marked is None or (delimiter != ";" and _implies_point(marked.word))):
        return {"."}
    if column.is_unused:
        return set()
    as_text = f"or keep the column as it is written with {spelled_type(column.name, 'category')}"
    if "day" in rivals:
        raise AdamasError(
            f"{column.quoted(first)}, which could be day-first or month-first, and no row settles it. "
            f"Pass {spelled('day_first', True)} or {spelled('day_first', False)}, {as_text}."
        )
    raise AdamasError(
        f"{column.quoted(marked or first)}, whose mark could be a decimal one or separate thousands, and no "
        f"row settles it. Pass {spelled('decimal', '.')} or {spelled('decimal', ',')}, {as_text}."
    )


def _implies_point(word: str) -> bool:
    """True of `1.234` and `$1,234`, but not of `1.234 €`, since prices seldom have three decimals."""
    return bool(re.match(r"[(-]*[$£¥₹]", word) or re.fullmatch("[^,€]*[0-9.%)]", word))


@dataclass(frozen=True)
class Evidence:
    """What some files show of one column's type."""

    types: list[pl.DataType]
    """Those that fit every cell, the narrowest first."""
    has_values: bool
    has_markers: bool
    units: list[str]
    has_plain_numbers: bool
    conventions: set[str | None]
    far_types: list[pl.DataType]
    """The types that would put a two-digit year far into the future."""


def evidence_of(left: Left) -> Evidence:
    """From the readings left to a column in each of one or more files."""
    columns = list(left)
    for column in columns:
        if column.wanted is not None and column.readings and not left[column] and column.refusals:
            cell = max(column.refusals.values())
            wanted = (
                f"its type is to be {column.forced}" if column.forced else f"should hold {column.wanted}s"
            )
            raise AdamasError(
                f"{column.quoted(cell)}, but {wanted}. Mend the cell, "
                f"or declare it missing with {spelled_missing([cell.word[:200]])}.{column.advice_for(cell)}"
            )
    forced = columns[0].forced
    conventions = [{reading.convention for reading in left[column]} for column in columns]
    return Evidence(
        _common([[reading.dtype for reading in own] for own in left.values()])
        if forced is None
        else [forced],
        any(column.has_values for column in columns),
        any(column.has_markers and not column.wanted for column in columns),
        list(dict.fromkeys(unit for c in columns for unit in sorted(c.units, key=c.units.__getitem__))),
        any(column.has_plain_numbers and column.forced is None for column in columns),
        set().union(*(found for found in conventions if len(found) == 1)),
        [reading.dtype for column, own in left.items() for reading in own if reading in column.far_dates],
    )


def _common(choices: Sequence[list[pl.DataType]]) -> list[pl.DataType]:
    return [dtype for dtype in choices[0] if all(dtype in others for others in choices)]


def _type_of(evidence: Sequence[Evidence]) -> pl.DataType:
    types = _common([each.types for each in evidence])
    if not any(each.has_values for each in evidence):
        if any(each.has_markers for each in evidence):
            return pl.String()
        if pl.Float64() in types:
            return pl.Float64()
    return types[0] if types else pl.String()


class Decision:
    """The types of a table's columns, from the evidence of all ranks."""

    def __init__(
        self, left: Left, evidence: Sequence[Mapping[str, Evidence]], options: CsvOptions, ranks: ProcessGroup
    ) -> None:
        self._options, self._ranks = options, ranks
        self._evidence = {name: [each[name] for each in evidence] for name in evidence[0]}
        self._columns: dict[str, list[Inference]] = {name: [] for name in self._evidence}
        for column in left:
            self._columns[column.name].append(column)
        self.schema = pl.Schema({name: _type_of(shown) for name, shown in self._evidence.items()})
        self._problems: dict[str, str | None] = {}
        for name, columns in self._columns.items():
            chosen = {c: next((r for r in left[c] if r.dtype == self.schema[name]), None) for c in columns}
            far = next(((c, c.far_dates[r]) for c, r in chosen.items() if r in c.far_dates), None)
            if self.schema[name].is_numeric() and (unit := self._odd_unit(name)):
                self._problems[name] = _mixed_units(columns, *unit)
            elif any(self.schema[name] in each.far_types for each in self._evidence[name]):
                self._problems[name] = far and _far_date(*far)
            if name in self._problems:
                self.schema[name] = pl.String()
            for column in columns:
                column.reading = None if name in self._problems else chosen[column]

    def _units(self, name: str) -> list[str]:
        earlier = self._options.conventions.units.get(name) if self._options.conventions else None
        own = [unit for each in self._evidence[name] for unit in each.units]
        return list(dict.fromkeys([earlier, *own] if earlier else own))

    def _odd_unit(self, name: str) -> tuple[str, str] | None:
        """A unit that the column cannot have, and what the other cells have."""
        units, evidence = self._units(name), self._evidence[name]
        if len(units) > 1:
            return units[1], f"amounts in {units[0]}"
        if any(PERCENT in each.units for each in evidence) and any(e.has_plain_numbers for e in evidence):
            return PERCENT, f"numbers with no {PERCENT}"
        return None

    def check(self) -> None:
        """Raise for the first column that has stray words, mixed units or a doubtful century."""
        used = [name for name in self.schema if name not in self._options.unused]
        texts = [name for name in used if self.schema[name] == pl.String]
        inferred = {name: [c for c in self._columns[name] if c.forced is None] for name in texts}
        own = {name: sample_of(inferred[name]) for name in texts}
        samples = self._ranks.gather("sampling text columns", own)
        problems = dict(self._problems)
        for name in texts:
            sample = sum((each[name] for each in samples), Counter[str]())
            if name not in problems and (kind := intended_kind(sample)):
                problems[name] = stray_message(inferred[name], kind, sample)
        everyones = self._ranks.gather("choosing columns' types", problems)
        for name in used:
            report(
                next(filter(None, (each.get(name) for each in everyones)), None), self._options, self._ranks
            )

    def conventions(self) -> Conventions:
        """The conventions that the cells showed. The caller adds those of the file's layout."""
        shown = {n: set().union(*(each.conventions for each in own)) for n, own in self._evidence.items()}
        units = {name: own[0] for name in self.schema if (own := self._units(name))}
        return of_cells(self.schema, self._options, shown, units)


def report(problem: str | None, options: CsvOptions, ranks: ProcessGroup) -> None:
    """Raise it, unless the table is only to be shown. All ranks must pass the same."""
    if problem and not options.lenient:
        raise AdamasError(problem)
    if problem and ranks.rank == 0:
        warnings.warn(problem, DataWarning, stacklevel=2)


def _mixed_units(columns: Sequence[Inference], unit: str, others: str) -> str | None:
    if (column := next((column for column in columns if unit in column.units), None)) is None:
        return None
    cell = column.units[unit]
    return (
        f"{column.quoted(cell)} among {others}. Give the column one unit, or make the cell a missing value "
        f"with {spelled_missing([cell.word])}, or keep the column as it is written with "
        f"{spelled_type(column.name, 'category')}."
    )


def _far_date(column: Inference, cell: Cell) -> str:
    return (
        f"{column.quoted(cell)}, whose two-digit year would be over {YEARS_AHEAD} years ahead. Give the "
        f"latest year that two digits can mean: {spelled('max_year', date.today().year)} for dates in the "
        f"past, or {spelled('max_year', 2099)} for this century."
    )
