"""Attaching what Adamas knows of a lazy table to that object, which has no place for it."""

import weakref
from typing import Generic, TypeVar

import polars as pl

Value = TypeVar("Value")


class TableAttribute(Generic[Value]):
    """A value for each of some tables, which is kept for as long as its table lives.

    The value belongs to one object. A query built on that table, even a filter, has none. Tables are keyed
    by identity, since they cannot be hashed, and a value must not refer to its own table.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[pl.LazyFrame], Value]] = {}

    def set(self, table: pl.LazyFrame, value: Value) -> pl.LazyFrame:
        """Attach the value, and return the same table."""
        key = id(table)
        self._entries[key] = weakref.ref(table, lambda _: self._entries.pop(key, None)), value
        return table

    def get(self, table: object) -> Value | None:
        return entry[1] if (entry := self._entries.get(id(table))) else None
