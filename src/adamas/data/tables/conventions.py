"""What reading a table showed of how it is written, for reading later files that are too short to show it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import polars as pl

from adamas.data.tables.option_checks import check_dialect, checked_delimiter, checked_names
from adamas.errors import AdamasError

DECIMAL_MARKS = {".", ","}
DATE_ORDERS = {"day", "month"}
"""Whether the day or the month comes first."""
AMBIGUOUS_PAIRS = (DECIMAL_MARKS, DATE_ORDERS)
"""A cell such as 1,234 or 01/02/2024 fits both conventions of one of these pairs."""

_CELL_TYPES = {"number", "date", "boolean", "text"}
_ALLOWED_VALUES = {"types": _CELL_TYPES, "units": set(), "exceptions": DECIMAL_MARKS | DATE_ORDERS}


@dataclass(frozen=True)
class Conventions:
    """How a table was written. A later read uses this only where its options and its cells leave a doubt.

    A field with the name of a reading option means the same, and is None if the table did not show it.
    """

    header: bool | None = None
    names: tuple[str, ...] = ()
    """The names of all the file's columns, in its order."""
    replaced_header: tuple[str, ...] = ()
    """The header's own cells, if the option `names` replaced them."""
    delimiter: str | None = None
    quoting: bool | None = None
    skip_lines: int | None = None
    encoding: str | None = None
    """The file's code page, or None for Unicode."""
    decimal: str | None = None
    thousands: str | None = None
    day_first: bool | None = None
    max_year: int | None = None
    missing: tuple[str, ...] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    """The `cell_type` of each column, unless it was asked for as text."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The currency or percent sign of any column that had one."""
    exceptions: Mapping[str, str] = field(default_factory=dict)
    """Each column's own decimal mark or date order, where the table had both of a pair."""

    @property
    def table_wide(self) -> set[str | None]:
        """The decimal mark and the date order that all columns had."""
        return {self.decimal, {None: None, True: "day", False: "month"}[self.day_first]}

    def for_delimiter(self, delimiter: str | None) -> "Conventions":
        """Return the conventions that still hold for a file with this delimiter.

        A file with another delimiter was saved by another program, so its decimal mark may differ too.
        """
        if delimiter is None or self.delimiter in (None, delimiter):
            return self
        orders = {name: order for name, order in self.exceptions.items() if order in DATE_ORDERS}
        return replace(self, decimal=None, quoting=None, exceptions=orders)

    def with_columns(self, other: "Conventions") -> "Conventions":
        """Add what other columns of the same table showed.

        If they show another decimal mark or date order, neither is kept, so a later file must show its own.
        """
        marks = {self.decimal, other.decimal} - {None}
        orders = {self.day_first, other.day_first} - {None}
        return replace(
            self,
            decimal=marks.pop() if len(marks) == 1 else None,
            day_first=orders.pop() if len(orders) == 1 else None,
            types={**self.types, **other.types},
            units={**self.units, **other.units},
            exceptions={**self.exceptions, **other.exceptions},
        )

    def to_json(self) -> dict[str, Any]:
        """Return the JSON to store, without the empty fields."""
        values = {name: value for name, value in asdict(self).items() if value not in (None, (), {})}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @staticmethod
    def from_json(record: Any) -> "Conventions":
        """Read what `to_json` gave. The record may come from anyone, so every field is checked."""
        known = {declared.name for declared in fields(Conventions)}
        if not isinstance(record, dict) or not known.issuperset(record):
            raise AdamasError(
                f"The conventions of reading should be an object with keys from {sorted(known)}."
            )
        checked_delimiter(record.get("delimiter"))
        check_dialect(record)
        tuples: dict[str, Any] = {}
        for name in ("names", "replaced_header", "missing"):
            words = record.get(name, [])
            if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
                raise AdamasError(f"In the conventions of reading, {name} should be a list of strings.")
            tuples[name] = tuple(words)
        checked_names("names", record.get("names"))
        for name, allowed in _ALLOWED_VALUES.items():
            by_column = record.get(name, {})
            if not isinstance(by_column, dict) or not all(
                isinstance(word, str) and (word in allowed or not allowed) for word in by_column.values()
            ):
                raise AdamasError(f"In the conventions of reading, {name} has an unknown value.")
        return Conventions(**record | tuples)


def cell_type(dtype: pl.DataType) -> str:
    """Return "number", "date", "boolean" or "text": what the cells of a column of this type hold."""
    if dtype.is_numeric():
        return "number"
    if dtype.is_temporal():
        return "date"
    return "boolean" if dtype == pl.Boolean else "text"
