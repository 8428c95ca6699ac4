"""From scanned cells to the columns' types: evidence that merges, the decision, and the problems to report.

The evidence of separate files merges with `+`, into what one scan of them all would have given.
"""

import re
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import date
from functools import reduce
from operator import add
from pathlib import Path

import polars as pl

from adamas.data.tables.cells.column_scan import YEARS_AHEAD, Cell, ColumnScan
from adamas.data.tables.cells.numbers import PERCENT
from adamas.data.tables.cells.strays import intended_type, sample_of, stray_message
from adamas.data.tables.conventions import AMBIGUOUS_PAIRS, DECIMAL_MARKS, Conventions, cell_type
from adamas.data.tables.messages import missing_option, option_with, type_option
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError, DataWarning


@dataclass(frozen=True)
class ColumnEvidence:
    """What some files show about one column."""

    types: list[pl.DataType]
    """The types that fit every cell, the narrowest first."""
    far_date_types: set[pl.DataType]
    """The types that would put a two-digit year far into the future."""
    conventions: set[str | None]
    """The decimal marks or date orders that the files were found to have."""
    units: list[str]
    """The currency and percent signs, in the order in which they first appear."""
    has_values: bool
    has_markers: bool
    has_plain_numbers: bool

    @staticmethod
    def of(column: ColumnScan) -> "ColumnEvidence":
        """Summarize a finished scan, or raise if a cell does not fit the type that the column must have."""
        if column.wanted is not None and column.rejections and not column.remaining:
            cell = max(column.rejections.values())
            wanted = (
                f"its type is to be {column.forced}" if column.forced else f"should hold {column.wanted}s"
            )
            raise AdamasError(
                f"{column.describe(cell)}, but {wanted}. Mend the cell, "
                f"or declare it missing with {missing_option([cell.word[:200]])}.{column.advice_for(cell)}"
            )
        conventions = {parser.convention for parser in column.remaining}
        return ColumnEvidence(
            types=[parser.dtype for parser in column.remaining] if column.forced is None else [column.forced],
            far_date_types={parser.dtype for parser in column.remaining if parser in column.far_dates},
            conventions=conventions if len(conventions) == 1 else set(),
            units=sorted(column.units, key=column.units.__getitem__),
            has_values=column.has_values,
            has_markers=column.has_markers and not column.wanted,
            has_plain_numbers=column.has_plain_numbers and column.forced is None,
        )

    def __add__(self, other: "ColumnEvidence") -> "ColumnEvidence":
        return ColumnEvidence(
            [dtype for dtype in self.types if dtype in other.types],
            self.far_date_types | other.far_date_types,
            self.conventions | other.conventions,
            list(dict.fromkeys(self.units + other.units)),
            self.has_values or other.has_values,
            self.has_markers or other.has_markers,
            self.has_plain_numbers or other.has_plain_numbers,
        )


@dataclass(frozen=True)
class Evidence:
    """What some files, or none, show about a table."""

    columns: Mapping[str, ColumnEvidence] = field(default_factory=dict)
    layouts: Sequence[tuple[Path, Conventions]] = ()
    """The path, and the column names, delimiter and so on, of the first CSV file of each merged scan."""

    def __add__(self, other: "Evidence") -> "Evidence":
        columns = dict(self.columns)
        for name, evidence in other.columns.items():
            columns[name] = columns[name] + evidence if name in columns else evidence
        return Evidence(columns, [*self.layouts, *other.layouts])


def resolve_conventions(
    columns: Sequence[ColumnScan], options: ReadOptions, delimiter: str | None = None, mark: str | None = None
) -> None:
    """Set the `remaining` parsers of one file's columns, once they have been scanned.

    Where a column fits two conventions, the file's other columns decide, or else an earlier read. `mark` is
    the decimal mark that the file's first rows show, if any.
    """
    for column in columns:
        column.remaining = column.fitting_parsers()
    fitting = {column: {parser.convention for parser in column.remaining} for column in columns}
    shown = set().union(*(conventions for conventions in fitting.values() if len(conventions) == 1))
    earlier = (options.conventions or Conventions()).for_delimiter(delimiter)
    for column, pair in fitting.items():
        if column.first is not None and pair in AMBIGUOUS_PAIRS:
            hints = ({earlier.exceptions.get(column.name)}, shown or {mark}, earlier.table_wide)
            chosen = next((pair & hint for hint in hints if len(pair & hint) == 1), None)
            chosen = chosen or _default_convention(column, column.first, pair, delimiter)
            column.remaining = [parser for parser in column.remaining if parser.convention in chosen]


def _default_convention(
    column: ColumnScan, first: Cell, pair: set[str | None], delimiter: str | None
) -> set[str | None]:
    """Assume a decimal point where that is safe, and no convention for an unused column. Otherwise raise."""
    with_mark = column.first_with_mark
    if pair == DECIMAL_MARKS and (with_mark is None or (delimiter != ";" and _implies_point(with_mark.word))):
        return {"."}
    if column.is_unused:
        return set()
    as_text = f"or keep the column as it is written with {type_option(column.name, 'category')}"
    if pair == DECIMAL_MARKS:
        raise AdamasError(
            f"{column.describe(with_mark or first)}, whose mark could be a decimal one or separate "
            f"thousands, and no row settles it. Pass {option_with('decimal', '.')} or "
            f"{option_with('decimal', ',')}, {as_text}."
        )
    raise AdamasError(
        f"{column.describe(first)}, which could be day-first or month-first, and no row settles it. "
        f"Pass {option_with('day_first', True)} or {option_with('day_first', False)}, {as_text}."
    )


def _implies_point(word: str) -> bool:
    """Return True for `1.234` and `$1,234`, but not `1.234 €`, since prices seldom have three decimals."""
    return bool(re.match(r"[(-]*[$£¥₹]", word) or re.fullmatch("[^,€]*[0-9.%)]", word))


@dataclass(frozen=True)
class TypeDecision:
    """The type of one column. A column with an odd unit or a far date is text, and is reported."""

    dtype: pl.DataType
    unit: str | None = None
    """The column's first currency or percent sign."""
    odd_unit: tuple[str, str] | None = None
    """A unit that some cell should not have, and a description of the other cells."""
    far_date_type: pl.DataType | None = None
    """The type that the column would have had, but for a two-digit year far in the future."""


def decide_type(name: str, evidence: ColumnEvidence, options: ReadOptions) -> TypeDecision:
    """Choose a column's type from the evidence of all of the table's files."""
    dtype = evidence.types[0] if evidence.types else pl.String()
    if not evidence.has_values and evidence.has_markers:
        dtype = pl.String()
    elif not evidence.has_values and pl.Float64() in evidence.types:
        dtype = pl.Float64()
    if dtype in evidence.far_date_types:
        return TypeDecision(pl.String(), far_date_type=dtype)
    earlier_unit = options.conventions.units.get(name) if options.conventions else None
    units = list(dict.fromkeys(filter(None, [earlier_unit, *evidence.units])))
    if not units or not dtype.is_numeric():
        return TypeDecision(dtype)
    if len(units) > 1:
        return TypeDecision(pl.String(), odd_unit=(units[1], f"amounts in {units[0]}"))
    if PERCENT in evidence.units and evidence.has_plain_numbers:
        return TypeDecision(pl.String(), odd_unit=(PERCENT, f"numbers with no {PERCENT}"))
    return TypeDecision(dtype, units[0])


def _conventions(evidence: Evidence, decisions: dict[str, TypeDecision], options: ReadOptions) -> Conventions:
    """Return what a later read should know of how this table is written."""
    used = set().union(*(column.conventions for column in evidence.columns.values()))
    mixed = set().union(*(pair for pair in AMBIGUOUS_PAIRS if pair <= used))
    table_wide = used - mixed
    day_first = options.day_first
    if "day" in table_wide or "month" in table_wide:
        day_first = "day" in table_wide
    types = {name: cell_type(decision.dtype) for name, decision in decisions.items()}
    as_asked = {*options.types, *options.unused}  # That these are text says nothing about their cells.
    exceptions = {name: mixed & column.conventions for name, column in evidence.columns.items()}
    return replace(
        evidence.layouts[0][1] if evidence.layouts else Conventions(),
        decimal=options.decimal or next((mark for mark in ".," if mark in table_wide), None),
        thousands=options.thousands,
        day_first=day_first,
        max_year=options.max_year and int(options.max_year),
        missing=options.markers,
        types={name: cells for name, cells in types.items() if cells != "text" or name not in as_asked},
        units={name: decision.unit for name, decision in decisions.items() if decision.unit},
        exceptions={name: min(shown) for name, shown in exceptions.items() if len(shown) == 1},
    )


class TypeInference(ABC):
    """Infers the types of a table's columns from some of its rows, in the steps that `infer_types` takes.

    Each step's result may be merged with the results for the table's other rows before the next step gets it.
    """

    schema: pl.Schema
    """The columns' types, which `choose_types` sets."""
    conventions: Conventions
    """How the table is written, which `choose_types` sets."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self._scans: dict[str, list[ColumnScan]] = {}
        """For each column, its scan in each file."""
        self._decisions: dict[str, TypeDecision] = {}

    @abstractmethod
    def scan(self) -> Evidence:
        """Go through every cell, and return what the cells show."""

    def choose_types(self, evidence: Evidence) -> None:
        """Choose each column's type and parser, given the evidence of all of the table's rows."""
        for name, column in evidence.columns.items():
            decision = self._decisions[name] = decide_type(name, column, self.options)
            for scan in self._scans.setdefault(name, []):
                scan.parser = scan.parser_for(decision.dtype)
        self.schema = pl.Schema({name: decision.dtype for name, decision in self._decisions.items()})
        self.conventions = _conventions(evidence, self._decisions, self.options)

    def sample_text(self) -> dict[str, Counter[str]]:
        """Count some words of each column that is text, since it may be numbers with a stray word."""
        texts = [name for name, dtype in self.schema.items() if dtype == pl.String]
        return {name: sample_of(self._scans[name]) for name in texts if name not in self.options.unused}

    def find_problems(self, samples: Mapping[str, Counter[str]]) -> list[str | None]:
        """Return a message or None for each check, given the samples of all of the table's rows."""
        return [self._problem_of(name, sample) for name, sample in samples.items()]

    def report(self, problems: Iterable[str | None]) -> None:
        """Raise the first problem, or warn of them all if the table is only to be shown."""
        for problem in filter(None, problems):
            if not self.options.lenient:
                raise AdamasError(problem)
            warnings.warn(problem, DataWarning, stacklevel=2)

    def close(self) -> None:  # noqa: B027
        """Free whatever only the inference needs."""

    def _column_evidence(self) -> dict[str, ColumnEvidence]:
        return {name: reduce(add, map(ColumnEvidence.of, scans)) for name, scans in self._scans.items()}

    def _problem_of(self, name: str, sample: Counter[str]) -> str | None:
        decision = self._decisions[name]
        if decision.odd_unit:
            return _odd_unit_message(self._scans[name], *decision.odd_unit)
        if decision.far_date_type:
            return _far_date_message(self._scans[name], decision.far_date_type)
        intended = intended_type(sample)
        return stray_message(self._scans[name], intended, sample) if intended else None


def infer_types(inference: TypeInference) -> None:
    """Take an inference that has all of a table's rows through its steps."""
    with closing(inference):
        inference.choose_types(inference.scan())
        inference.report(inference.find_problems(inference.sample_text()))


def _odd_unit_message(scans: Sequence[ColumnScan], unit: str, other_cells: str) -> str | None:
    for scan in scans:
        if cell := scan.units.get(unit):
            return (
                f"{scan.describe(cell)} among {other_cells}. Give the column one unit, or make the cell a "
                f"missing value with {missing_option([cell.word])}, or keep the column as it is written with "
                f"{type_option(scan.name, 'category')}."
            )
    return None


def _far_date_message(scans: Sequence[ColumnScan], dtype: pl.DataType) -> str | None:
    for scan in scans:
        if (parser := scan.parser_for(dtype)) in scan.far_dates:
            return (
                f"{scan.describe(scan.far_dates[parser])}, whose two-digit year would be over {YEARS_AHEAD} "
                "years ahead. Give the latest year that two digits can mean: "
                f"{option_with('max_year', date.today().year)} for dates in the past, or "
                f"{option_with('max_year', 2099)} for this century."
            )
    return None
