"""What all steps share."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.rows import encodable, shown
from adamas.errors import AdamasError

Names = str | Sequence[str]


class Step(ABC):
    """A frozen dataclass whose fields are plain JSON. What it learns is kept by its pipeline."""

    @abstractmethod
    def extend(self, plan: Plan) -> None:
        """Make this step's columns. An error's text goes on from the step's name and a colon."""

    def planning_work(self) -> int:
        """The work that it takes whatever the table, in the units of `work.py`."""
        return 0

    def settle(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        own = ((each, getattr(self, each.name)) for each in fields(self))  # type: ignore[arg-type]
        given = (f"{each.name}={value!r}" for each, value in own if value != each.default)
        return f"{type(self).__name__}({', '.join(given)})"


def text(name: str, given: object) -> str:
    if not isinstance(given, str):
        raise AdamasError(f"{name} must be text, but is {shown(given)}.")
    return encodable(str(given))


def optional_text(name: str, given: object) -> str | None:
    return None if given is None else text(name, given)


def names(name: str, given: object) -> list[str]:
    """One name, or several."""
    found = [text(name, each) for each in several(given)]
    if twice := [each for each, count in Counter(found).items() if count > 1]:
        raise AdamasError(f"{name} names {shown(twice[0])} twice.")
    return found


def optional_names(name: str, given: object) -> list[str] | None:
    return None if given is None else names(name, given)


def several(given: object) -> list[Any]:
    return (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | set) else [given]
    )


def plain(name: str, given: object) -> Any:
    """A value that a cell and JSON can both hold."""
    value = given.item() if isinstance(given, np.generic) else given
    if not isinstance(value, str) and not (
        (isinstance(value, int) and abs(value) < 2**127)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        raise AdamasError(f"{name} must be text, a finite number, True or False, but is {shown(given)}.")
    return encodable(value) if isinstance(value, str) else value


def distinct(name: str, given: object) -> list[Any]:
    """Some values of one kind."""
    values = given if type(given) is list else several(given)
    if not all(type(value) is str and value.isascii() for value in values):
        values = [plain(name, value) for value in values]
    if not values or len(set(values)) < len(values) or len({isinstance(each, str) for each in values}) > 1:
        raise AdamasError(
            f"{name} must be distinct values, all text or all numbers, but is {shown(values[:9])}."
        )
    return list(values)
