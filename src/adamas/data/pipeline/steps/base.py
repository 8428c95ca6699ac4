"""The base class of steps, and the checks of the arguments that they take."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from adamas.arguments import one_of
from adamas.data.pipeline.columns import ColumnGraph
from adamas.data.pipeline.dtypes import check_unicode
from adamas.data.pipeline.messages import shown
from adamas.errors import AdamasError

Names = str | Sequence[str]


@dataclass(frozen=True, repr=False)
class Step(ABC):
    """One step of a pipeline. Its fields are plain JSON, and what it learns is kept by its pipeline."""

    @abstractmethod
    def add_columns(self, graph: ColumnGraph) -> None:
        """Add the step's columns to the graph. An error's message is a clause to follow the step's name."""

    @property
    def planning_work(self) -> int:
        """The work that planning the step takes for any table, in the units of `limits.py`."""
        return 0

    def _store(self, **checked: object) -> None:
        """Replace arguments with their checked forms, although the dataclass is frozen."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


def as_list(value: object) -> list[Any]:
    """Return the items of an ordered collection, or else the value as the only item."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | set)
    return list(value) if is_collection else [value]  # type: ignore[call-overload]


def check_text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise AdamasError(f"{argument} must be text, but is {shown(value)}.")
    return check_unicode(str(value))


def optional_text(argument: str, value: object) -> str | None:
    return None if value is None else check_text(argument, value)


def check_names(argument: str, value: object) -> list[str]:
    """Return one name, or several distinct names, as a list."""
    names = [check_text(argument, name) for name in as_list(value)]
    for name, count in Counter(names).items():
        if count > 1:
            raise AdamasError(f"{argument} names {shown(name)} twice.")
    return names


def optional_names(argument: str, value: object) -> list[str] | None:
    return None if value is None else check_names(argument, value)


def check_choice(description: str, value: object, choices: Iterable[str]) -> str:
    """Return the one of `choices` that `value` spells, in any case."""
    return one_of(description, value, {choice: choice for choice in choices})


def check_value(argument: str, value: object) -> Any:
    """Return a value that both a table's cell and JSON can hold, as a plain Python object."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, str):
        return check_unicode(plain)
    is_integer = isinstance(plain, int) and abs(plain) < 2**127
    if is_integer or (isinstance(plain, float) and math.isfinite(plain)):
        return plain
    raise AdamasError(f"{argument} must be text, a finite number, True or False, but is {shown(value)}.")


def check_distinct(argument: str, value: object) -> list[Any]:
    """Return one or more distinct values, which are all text or all numbers, as a list."""
    values = as_list(value)
    if not all(type(item) is str and item.isascii() for item in values):  # A large vocabulary skips this.
        values = [check_value(argument, item) for item in values]
    if not values or len(set(values)) < len(values) or len({isinstance(item, str) for item in values}) > 1:
        raise AdamasError(
            f"{argument} must be distinct values, all text or all numbers, but is {shown(values[:9])}."
        )
    return values
