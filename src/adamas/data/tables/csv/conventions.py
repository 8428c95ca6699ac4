"""What reading a table learned, for reading later files that are too short to show it themselves."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import polars as pl

from adamas.data.tables.attributes import TableAttribute
from adamas.data.tables.csv.options import CsvOptions
from adamas.errors import AdamasError

RIVALS = ({".", ","}, {"day", "month"})
"""Pairs of conventions that a cell can fit both of."""

_KINDS = ("number", "date", "boolean", "text")
_LIKE_OPTIONS = (
    "header",
    "delimiter",
    "quoting",
    "encoding",
    "decimal",
    "thousands",
    "day_first",
    "max_year",
)
_QUERIES = (
    *("filter", "remove", "drop_nulls", "drop_nans", "unique", "sort", "reverse", "head", "tail", "slice"),
    *("select", "drop", "rename", "cast", "with_columns", "with_row_index", "join"),
)
_of_tables = TableAttribute["Conventions"]()


@dataclass(frozen=True)
class Conventions:
    """A later read uses these only where its options and its own cells leave a doubt.

    A field with the name of an option means the same. It is None if the table did not show it.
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
    """For each column "number", "date", "boolean" or "text", unless it was asked for as text."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The currency or percent sign of any column that had one."""
    exceptions: Mapping[str, str] = field(default_factory=dict)
    """Each column's decimal mark or date order, where the table had both."""

    @staticmethod
    def of_cells(
        schema: pl.Schema, options: CsvOptions, shown: Mapping[str, set[str | None]], units: Mapping[str, str]
    ) -> "Conventions":
        """`shown` has the conventions that each column was read with."""
        used = set().union(*shown.values())
        mixed = set().union(*(pair for pair in RIVALS if pair <= used))
        only = used - mixed
        return Conventions(
            decimal=options.decimal or next((mark for mark in ".," if mark in only), None),
            thousands=options.thousands,
            day_first=True if "day" in only else False if "month" in only else options.day_first,
            max_year=options.max_year and int(options.max_year),
            missing=tuple(dict.fromkeys(map(str, options.missing))),
            types={
                name: _kind(dtype)
                for name, dtype in schema.items()
                if _kind(dtype) != "text" or (name not in options.types and name not in options.unused)
            },
            units={name: unit for name, unit in units.items() if schema[name].is_numeric()},
            exceptions={name: min(own) for name in shown if len(own := mixed & shown[name]) == 1},
        )

    @property
    def shared(self) -> set[str | None]:
        """The decimal mark and the date order."""
        return {self.decimal, {None: None, True: "day", False: "month"}[self.day_first]}

    def for_delimiter(self, delimiter: str | None) -> "Conventions":
        """A file with another delimiter was saved by another program, so its decimal mark may differ too."""
        if delimiter is None or self.delimiter in (None, delimiter):
            return self
        orders = {name: order for name, order in self.exceptions.items() if order not in RIVALS[0]}
        return replace(self, decimal=None, quoting=None, exceptions=orders)

    def with_columns(self, other: "Conventions") -> "Conventions":
        """Add what other columns of the same table showed.

        If they show another decimal mark or date order, neither is kept, so a later file must show its own.
        """
        marks, orders = {self.decimal, other.decimal} - {None}, {self.day_first, other.day_first} - {None}
        return replace(
            self,
            decimal=marks.pop() if len(marks) == 1 else None,
            day_first=orders.pop() if len(orders) == 1 else None,
            types={**self.types, **other.types},
            units={**self.units, **other.units},
            exceptions={**self.exceptions, **other.exceptions},
        )

    def to_json(self) -> dict[str, Any]:
        """The JSON to store. Empty fields are left out."""
        values = {name: value for name, value in asdict(self).items() if value not in (None, (), {})}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @staticmethod
    def from_json(record: Any) -> "Conventions":
        """The record may come from anyone, so every field is checked."""
        known = {each.name for each in fields(Conventions)}
        if not isinstance(record, dict) or not known.issuperset(record):
            raise AdamasError(
                f"The conventions of reading should be an object with keys from {sorted(known)}."
            )
        CsvOptions(**{name: record[name] for name in (*_LIKE_OPTIONS, "skip_lines") if name in record})
        lists = {name: record.get(name, []) for name in ("names", "replaced_header", "missing")}
        for name, value in lists.items():
            if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
                raise AdamasError(f"In the conventions of reading, {name} should be a list of strings.")
        CsvOptions(names=lists["names"])
        for name, allowed in {"types": _KINDS, "units": (), "exceptions": (*RIVALS[0], *RIVALS[1])}.items():
            value = record.get(name, {})
            if not isinstance(value, dict) or not all(
                isinstance(word, str) and (word in allowed or not allowed) for word in value.values()
            ):
                raise AdamasError(f"In the conventions of reading, {name} has an unknown value.")
        tuples: dict[str, Any] = {name: tuple(value) for name, value in lists.items()}
        return Conventions(**record | tuples)


def _kind(dtype: pl.DataType) -> str:
    if dtype.is_numeric():
        return "number"
    return "date" if dtype.is_temporal() else "boolean" if dtype == pl.Boolean else "text"


def with_earlier_options(options: CsvOptions) -> CsvOptions:
    """Add what an earlier read was told that no cell can show."""
    if (earlier := options.conventions) is None:
        return options
    return replace(
        options,
        missing=(*options.missing, *earlier.missing),
        max_year=options.max_year or earlier.max_year,
        # Every other separator is detected.
        thousands=options.thousands or ("_" if earlier.thousands == "_" else None),
    )


def _keeping_conventions(method: Callable[..., pl.LazyFrame]) -> Any:
    @functools.wraps(method)
    def query(table: pl.LazyFrame, /, *args: Any, **kwargs: Any) -> pl.LazyFrame:
        return with_conventions(method(table, *args, **kwargs), conventions_of(table))

    return query


class _LazyFrame(pl.LazyFrame):
    """A table whose queries keep its conventions, so that a pipeline fitted on one of them learns those."""


for _name in _QUERIES:
    setattr(_LazyFrame, _name, _keeping_conventions(getattr(pl.LazyFrame, _name)))


def with_conventions(table: pl.LazyFrame, conventions: Conventions | None) -> pl.LazyFrame:
    """The same table, for which `conventions_of` then gives these."""
    if conventions is None:
        return table
    table.__class__ = _LazyFrame
    return _of_tables.set(table, conventions)


def conventions_of(table: object) -> Conventions | None:
    """What was learned in reading this table, or the one that it is a query of."""
    return _of_tables.get(table)
