"""A pipeline for one schema: its columns, and which of them a network takes and learns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from adamas.data.pipeline import kinds, work
from adamas.data.pipeline.plan import Column, Plan, ancestors
from adamas.data.pipeline.rows import shown
from adamas.data.pipeline.steps.base import Step
from adamas.data.pipeline.steps.structure import Rename
from adamas.data.pipeline.targets import Aim
from adamas.errors import AdamasError

Inputs = Sequence[str] | Mapping[str, Sequence[str]] | None
ONLY = ""
"""The name of a network's input where there is one."""


@dataclass(frozen=True)
class Declaration:
    steps: Sequence[Step]
    inputs: Inputs
    aim: Aim
    planning_work: int

    @contextmanager
    def at(self, place: int) -> Iterator[None]:
        """Say in an error where it arose. The targets come after the last step."""
        try:
            yield
        except AdamasError as error:
            where = (
                f"step {place + 1}, {type(self.steps[place]).__name__}" if place < len(self.steps) else None
            )
            raise AdamasError(f"In the pipeline's {where or 'target or weight'}: {error}") from None

    def reserved(self) -> list[dict[str, str]]:
        """For each step, what the target and the weight are called before it."""
        roles = dict.fromkeys(self.aim.target, "target") | (
            {self.aim.weight: "weight"} if self.aim.weight else {}
        )
        found = [roles]
        for step in reversed(self.steps):
            renamed = step.names if isinstance(step, Rename) else {}
            kept = {name: role for name, role in found[-1].items() if name not in renamed}
            found.append(kept | {old: found[-1][new] for old, new in renamed.items() if new in found[-1]})
        return found[::-1]


class Flow:
    def __init__(
        self, declared: Declaration, schema: Mapping[str, pl.DataType], learned: Sequence[Mapping[str, Any]]
    ) -> None:
        self.declared, self.schema, self.learned = declared, schema, learned
        plan = self.plan = Plan(schema)
        plan.add_work(declared.planning_work)
        for plan.step, (plan.reserved, plan.learned) in enumerate(
            zip(declared.reserved(), learned, strict=True)
        ):
            with declared.at(plan.step):
                if plan.step < len(declared.steps):
                    plan.add_work(work.PER_COLUMN_IN_STEP * len(plan.columns))
                    declared.steps[plan.step].extend(plan)
                    plan.schemas.append(pl.Schema({name: c.dtype for name, c in plan.columns.items()}))
                else:
                    self.targets = declared.aim.targets(plan)

    @property
    def is_fitted(self) -> bool:
        return not any(column.lesson for column in self.plan.made)

    def features(self) -> dict[str, dict[str, Column]]:
        """For each of a network's inputs, its columns by name."""
        plan, inputs = self.plan, self.declared.inputs
        if inputs is None:
            inputs = [name for name in plan.columns if name not in plan.reserved]
        found = {}
        for port, names in (inputs if isinstance(inputs, Mapping) else {ONLY: inputs}).items():
            try:
                found[port] = {name: _as_feature(name, plan) for name in names}
            except AdamasError as error:
                raise AdamasError(f"In the pipeline's inputs: {error}") from None
            if not names:
                raise AdamasError("The pipeline leaves no column for a network to take.")
        return found

    def answers(self) -> list[Column]:
        """The columns of y, and then any of the weights."""
        return [*self.targets.y, *filter(None, [self.targets.weight])]

    def filters_for(self, columns: Sequence[Column]) -> list[Column]:
        """Those that read nothing of the table but what these columns do."""
        read = ancestors(columns)
        return [f for f in self.plan.filters if all(c in read for c in ancestors([f]) if c.is_given)]


def _as_feature(name: str, plan: Plan) -> Column:
    dtype = plan.find(name).dtype
    if name in plan.reserved:
        raise AdamasError(f"{shown(name)} is the {plan.reserved[name]}, which a network must not be given.")
    if kinds.is_feature(dtype) and not isinstance(dtype, pl.List):
        return plan.columns[name]
    steps = (
        "OneHot, Index or Tokenize"
        if kinds.is_text(dtype)
        else "DateParts"
        if kinds.is_moment(dtype)
        else None
    )
    steps = "Pad" if isinstance(dtype, pl.List) else steps
    raise AdamasError(
        f"the column {shown(name)} holds {dtype}, but a network takes numbers. "
        + (f"Add a step such as {steps}, or Drop it." if steps else "Drop it.")
    )


def row_shape(columns: Sequence[Column]) -> tuple[int, ...]:
    """One array keeps its shape. Several columns are flattened, side by side."""
    shapes = [kinds.shape_of(column.dtype) for column in columns]
    return shapes[0] if len(shapes) == 1 and shapes[0] else (sum(map(math.prod, shapes)),)
