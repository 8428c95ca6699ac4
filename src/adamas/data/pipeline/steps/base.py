"""The base class of steps, their form in JSON, and the checks of the arguments that they take."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from adamas.arguments import one_of, strict
from adamas.data.pipeline.columns import ColumnGraph
from adamas.data.pipeline.dtypes import check_unicode
from adamas.data.pipeline.messages import shown
from adamas.errors import AdamasError
from adamas.untrusted import field

Names = str | Sequence[str]
Check = Callable[[str, Any], Any]
"""A function of an argument's name and value that returns the value in its stored form, or raises."""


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

    def _check(self, **checks: Check) -> None:
        """Replace these arguments with their checked forms, although the dataclass is frozen."""
        for name, check in checks.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


STEPS: dict[str, type[Step]] = {}
StepType = TypeVar("StepType", bound=type[Step])


@dataclass_transform(frozen_default=True)
def public_step(cls: StepType) -> StepType:
    """Make a step a frozen dataclass that refuses unknown arguments, and register it under its name."""
    STEPS[cls.__name__] = strict(dataclass(frozen=True, repr=False)(cls))
    return cls


def step_to_json(step: Step) -> dict[str, Any]:
    """Return the step with every argument, so that a later change of a default changes no stored pipeline."""
    arguments = {argument.name: getattr(step, argument.name) for argument in fields(step)}
    as_lists = {name: list(value) for name, value in arguments.items() if isinstance(value, tuple)}
    return {"step": type(step).__name__, **arguments, **as_lists}


def step_from_json(record: dict[str, Any]) -> Step:
    name = field(record, "step", str)
    if name not in STEPS:
        raise AdamasError(f"there is no step {shown(name)}. The steps are {', '.join(sorted(STEPS))}.")
    arguments = {key: value for key, value in record.items() if key != "step"}
    known = [argument.name for argument in fields(STEPS[name])]
    if unknown := arguments.keys() - known:
        raise AdamasError(f"{name} has no argument {shown(min(unknown))}. It has {', '.join(known)}.")
    return STEPS[name](**arguments)


def or_none(check: Check) -> Check:
    """Return a check that also allows None."""
    return lambda argument, value: None if value is None else check(argument, value)


def choice(description: str, *choices: str) -> Check:
    """Return a check that the value spells one of the choices, in any case."""
    return lambda _, value: one_of(description, value, dict(zip(choices, choices, strict=True)))


def as_list(value: object) -> list[Any]:
    """Return the items of an ordered collection, or else the value as the only item."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | set)
    return list(value) if is_collection else [value]  # type: ignore[call-overload]


def check_text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise AdamasError(f"{argument} must be text, but is {shown(value)}.")
    return check_unicode(str(value))


def check_names(argument: str, value: object) -> list[str]:
    """Return one name, or several distinct names, as a list."""
    names = [check_text(argument, name) for name in as_list(value)]
    for name, count in Counter(names).items():
        if count > 1:
            raise AdamasError(f"{argument} names {shown(name)} twice.")
    return names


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
