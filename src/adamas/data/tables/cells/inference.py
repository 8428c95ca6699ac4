"""The steps from scanning a table's cells to its columns' types, and the problems that they can find."""

import functools
import operator
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from datetime import date

import polars as pl

from adamas.data.tables.cells.column_scan import YEARS_AHEAD, ColumnScan
from adamas.data.tables.cells.evidence import (
    ColumnEvidence,
    Evidence,
    TypeDecision,
    conventions_from,
    decide_type,
)
from adamas.data.tables.cells.strays import intended_type, sample_of, stray_message
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.messages import missing_option, option_with, type_option
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError, DataWarning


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
                scan.parser = next(
                    (parser for parser in scan.remaining if parser.dtype == decision.dtype), None
                )
        self.schema = pl.Schema({name: decision.dtype for name, decision in self._decisions.items()})
        self.conventions = conventions_from(evidence, self._decisions, self.options)

    def sample_text(self) -> dict[str, Counter[str]]:
        """Count some words of each column that is text, since it may be numbers with a stray word."""
        return {
            name: sample_of(self._unforced_scans(name))
            for name, dtype in self.schema.items()
            if dtype == pl.String and name not in self.options.unused
        }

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
        return {
            name: functools.reduce(operator.add, map(ColumnEvidence.of, scans))
            for name, scans in self._scans.items()
        }

    def _unforced_scans(self, name: str) -> list[ColumnScan]:
        return [scan for scan in self._scans[name] if scan.forced is None]

    def _problem_of(self, name: str, sample: Counter[str]) -> str | None:
        decision = self._decisions[name]
        if decision.odd_unit:
            return _odd_unit_message(self._scans[name], *decision.odd_unit)
        if decision.far_date_type:
            return _far_date_message(self._scans[name], decision.far_date_type)
        intended = intended_type(sample)
        return stray_message(self._unforced_scans(name), intended, sample) if intended else None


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
        parser = next((parser for parser in scan.remaining if parser.dtype == dtype), None)
        if parser in scan.far_dates:
            return (
                f"{scan.describe(scan.far_dates[parser])}, whose two-digit year would be over {YEARS_AHEAD} "
                "years ahead. Give the latest year that two digits can mean: "
                f"{option_with('max_year', date.today().year)} for dates in the past, or "
                f"{option_with('max_year', 2099)} for this century."
            )
    return None
