"""A pipeline as it was declared, and its plan for one schema."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from adamas.data.pipeline import dtypes, limits
from adamas.data.pipeline.columns import Column, ColumnGraph, ancestors
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.steps.base import Step
from adamas.data.pipeline.steps.structure import Rename
from adamas.data.pipeline.targets import TargetSpec
from adamas.errors import AdamasError

Schema = Mapping[str, pl.DataType]
Learned = Sequence[Mapping[str, Any]]
"""For each step, and last for the target, what it has learned about each column, as plain JSON."""
SINGLE_INPUT = ""
"""The name of the network's input, where the pipeline does not name its inputs."""


@dataclass(frozen=True)
class PipelineSpec:
    """The checked arguments of a `Pipeline`."""

    steps: Sequence[Step]
    inputs: Sequence[str] | Mapping[str, Sequence[str]] | None
    target: TargetSpec
    planning_work: int

    def title(self, index: int) -> str:
        """Return what messages call the step at `index`. The target comes after the last step."""
        if index == len(self.steps):
            return "target or weight"
        return f"step {index + 1}, {type(self.steps[index]).__name__}"

    @contextmanager
    def naming_step(self, index: int) -> Iterator[None]:
        """Put the step's title before the message of any error from this block."""
        try:
            yield
        except AdamasError as error:
            raise AdamasError(f"In the pipeline's {self.title(index)}: {error}") from None

    def roles_by_step(self) -> list[dict[str, str]]:
        """Return, for each step and for the end, what the targets and the weight are called before it."""
        roles = dict.fromkeys(self.target.columns, "target")
        if self.target.weight:
            roles[self.target.weight] = "weight"
        history = [roles]
        for step in reversed(self.steps):
            if isinstance(step, Rename):
                renamed = {old: roles[new] for old, new in step.names.items() if new in roles}
                roles = {name: role for name, role in roles.items() if name not in step.names} | renamed
            history.append(roles)
        return history[::-1]


class Plan:
    """The columns that a pipeline computes from a table of one schema, given what it has learned so far."""

    def __init__(self, spec: PipelineSpec, schema: Schema, learned: Learned) -> None:
        self.spec = spec
        self.schema = schema
        self.learned = learned
        self.schemas: list[pl.Schema] = []
        """The schema after each step."""
        graph = self.graph = ColumnGraph(schema)
        graph.add_work(spec.planning_work)
        for index, roles in enumerate(spec.roles_by_step()):
            graph.step = index
            graph.roles = roles
            graph.learned = learned[index]
            with spec.naming_step(index):
                if index == len(spec.steps):
                    self.targets = spec.target.plan(graph)
                else:
                    graph.add_work(limits.WORK_PER_COLUMN_IN_STEP * len(graph.columns))
                    spec.steps[index].add_columns(graph)
                    self.schemas.append(pl.Schema({name: c.dtype for name, c in graph.columns.items()}))

    def with_learned(self, learned: Learned) -> "Plan":
        return Plan(self.spec, self.schema, learned)

    @cached_property
    def is_fitted(self) -> bool:
        return not any(column.estimator for column in self.graph.nodes)

    def step_of(self, column: Column) -> Step | None:
        """Return the step that makes a feature's column, or None for a column of the table."""
        return None if column.is_source else self.spec.steps[column.step]

    @cached_property
    def features(self) -> dict[str, dict[str, Column]]:
        """The columns of each of the network's inputs, by name.

        They are checked on first use, since a pipeline that only transforms tables need not suit a network.
        """
        inputs = self.spec.inputs
        if inputs is None:
            inputs = [name for name in self.graph.columns if name not in self.graph.roles]
        features = {}
        for key, names in (inputs if isinstance(inputs, Mapping) else {SINGLE_INPUT: inputs}).items():
            if not names:
                raise AdamasError("The pipeline leaves no column for a network to take.")
            try:
                features[key] = {name: self._feature(name) for name in names}
            except AdamasError as error:
                raise AdamasError(f"In the pipeline's inputs: {error}") from None
        return features

    def input_key(self, name: str) -> str:
        """Return the key in `features` of the network's input that has this name."""
        return name if name in self.features else SINGLE_INPUT

    def _feature(self, name: str) -> Column:
        column = self.graph.find(name)
        if role := self.graph.roles.get(name):
            raise AdamasError(f"{shown(name)} is the {role}, which a network must not be given.")
        if isinstance(column.dtype, pl.List):
            advice = "Add a step such as Pad, or Drop it."
        elif dtypes.is_feature(column.dtype):
            return column
        elif dtypes.is_text(column.dtype):
            advice = "Add a step such as OneHot, Index or Tokenize, or Drop it."
        elif dtypes.is_date(column.dtype):
            advice = "Add a step such as DateParts, or Drop it."
        else:
            advice = "Drop it."
        raise AdamasError(
            f"the column {shown(name)} holds {column.dtype}, but a network takes numbers. {advice}"
        )

    def filters_for(self, columns: Sequence[Column]) -> list[Column]:
        """Return the filters that read only those of the table's columns that `columns` need anyway."""
        needed = ancestors(columns)
        return [f for f in self.graph.filters if all(c in needed for c in ancestors([f]) if c.is_source)]

    def feature_columns(self) -> list[Column]:
        return [column for columns in self.features.values() for column in columns.values()]

    def prediction_outputs(self) -> list[Column]:
        """Return the columns to compute for prediction: the features, and the filters that apply to them."""
        features = self.feature_columns()
        return features + self.filters_for(features)

    def training_outputs(self) -> list[Column]:
        """Return the columns to compute for training: the features, targets, weight and all the filters."""
        weight = [self.targets.weight] if self.targets.weight else []
        return [*self.feature_columns(), *self.targets.y, *weight, *self.graph.filters]

    def transform_outputs(self, names: Sequence[str]) -> list[Column]:
        """Return these columns after the last step, and their filters, which for the whole table are all."""
        columns = [self.graph.columns[name] for name in names]
        is_whole_table = len(names) == len(self.graph.columns)
        return columns + (self.graph.filters if is_whole_table else self.filters_for(columns))
