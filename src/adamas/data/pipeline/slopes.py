"""The derivatives of a fitted pipeline's features by the table's own columns, for Jacobians in raw units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import Column, ancestors
from adamas.data.pipeline.messages import listed, no_such_column, shown
from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.sql.derivatives import Derivative, chained
from adamas.data.pipeline.steps.categories import CategoryEncoder
from adamas.data.pipeline.steps.structure import Cast, Derive
from adamas.errors import AdamasError


class Slopes:
    """Follows each raw column of numbers through the steps that change it smoothly.

    A step that jumps, such as a category's lookup or a rounding, counts as constant.
    """

    def __init__(self, plan: Plan, index_limits: Mapping[str, Array]) -> None:
        """`index_limits` says, for each of the network's inputs, which elements an embedding looks up."""
        self._plan = plan
        self.features: list[tuple[int, int, Column]] = []
        """The features that are not indices, each after its input's number and its offset in that input."""
        for number, (name, limits) in enumerate(index_limits.items()):
            start = 0
            for column in plan.features[plan.input_key(name)].values():
                if not limits[start : start + column.width].any():
                    self.features.append((number, start, column))
                start += column.width

        self._derivatives: dict[Column, Derivative] = {}
        self._sources: dict[Column, set[str]] = {}
        """The raw columns with which each column changes. Each column comes after its inputs."""
        self._smooth_inputs: dict[Column, list[Column]] = {}
        self._obstacles: dict[Column, dict[str, str]] = {}
        """For each column, the raw columns that reach it through a step with no rule, and that step."""
        for column in sorted(ancestors(column for *_, column in self.features), key=lambda c: int(c.key)):
            self._follow(column)
        reached = {name for *_, column in self.features for name in self._sources[column]}
        self.sources = {c.name: c for c in self._sources if c.is_source and c.name in reached}
        """The raw columns with which some feature changes, in the order of the training table."""

    def _follow(self, column: Column) -> None:
        step, inputs = self._plan.step_of(column), list(column.inputs)
        obstacles = {}
        if not dtypes.is_number(column.dtype) or isinstance(step, CategoryEncoder):
            inputs = []
        elif isinstance(step, Cast):
            inputs = inputs if column.dtype.is_float() else []
        elif isinstance(step, Derive):
            derivative = self._derivatives[column] = Derivative(step.sql)
            named = dict(zip(derivative.names, inputs, strict=True))
            inputs = [named[name] for name in (*derivative.smooth, *derivative.obstacles)]
            obstacles = {named[name]: f", whose {kind} has" for name, kind in derivative.obstacles.items()}
        elif not column.operation:
            obstacles = dict.fromkeys(inputs, ", which has")
        is_raw_number = column.is_source and dtypes.is_number(column.dtype)
        self._sources[column] = {column.name} if is_raw_number else set()
        self._smooth_inputs[column], self._obstacles[column] = inputs, {}
        for source in inputs:
            self._sources[column] |= self._sources[source]
            self._obstacles[column] |= self._obstacles[source]
            if source in obstacles:
                reason = f"{self._plan.spec.title(column.step)}{obstacles[source]}"
                self._obstacles[column] |= dict.fromkeys(self._sources[source], reason)

    def chosen(self, names: Sequence[str] | None) -> list[Column]:
        """Return these raw columns, by default all that have a derivative, or raise for one that has none."""
        if not (names := list(self.sources) if names is None else names):
            raise AdamasError(
                "The Jacobian would be by no column. Categories, text, dates and images have no derivative: "
                "pass the network's own inputs, from pipeline.arrays(table)."
            )
        obstacles = {name: why for *_, c in self.features for name, why in self._obstacles[c].items()}
        for name in names:
            if name not in self._plan.schema:
                raise AdamasError(f"Cannot take the Jacobian: {no_such_column(name, self._plan.schema)}")
            if name not in self.sources:
                raise AdamasError(
                    f"The column {shown(name)} has no derivative, since the network does not take it as a "
                    f"quantity. Those that have one are: {listed(list(self.sources), 40) or 'none'}."
                )
            if name in obstacles:
                raise AdamasError(
                    f"The column {shown(name)} passes through the pipeline's {obstacles[name]} no "
                    "derivative. Choose others with columns=, or pass the network's own inputs, from "
                    "pipeline.arrays(table)."
                )
        return [self.sources[name] for name in names]

    def needed(self, chosen: Sequence[Column]) -> list[Column]:
        """Return the columns whose values `terms` reads."""
        return [*chosen, *(source for column in self._changing(chosen) for source in column.inputs)]

    def _changing(self, chosen: Sequence[Column]) -> list[Column]:
        """Return the columns on the way from these raw columns to the features, each after its inputs."""
        names, used = {column.name for column in chosen}, {column for *_, column in self.features}
        for column in reversed(self._sources):
            if column in used:
                used.update(self._smooth_inputs[column])
        return [column for column, sources in self._sources.items() if column in used and sources & names]

    def terms(
        self, chosen: Sequence[Column], frame: pl.DataFrame
    ) -> Iterator[tuple[int, int, Column, Array]]:
        """Yield each feature's input and offset, a raw column, and the slopes, of shape (rows, elements).

        `frame` holds the `needed` columns, by their keys.
        """
        slopes: dict[Column, dict[Column, Any]] = {}
        for column in self._changing(chosen):
            slopes[column] = {column: np.ones((frame.height, column.width))} if column.is_source else {}
            for source, outer in self._by_input(column, frame):
                for raw, inner in slopes.get(source, {}).items():
                    slopes[column][raw] = slopes[column].get(raw, 0) + chained(outer, inner)
        for number, start, column in self.features:
            yield from ((number, start, raw, slope) for raw, slope in slopes.get(column, {}).items())

    def _by_input(self, column: Column, frame: pl.DataFrame) -> list[tuple[Column, Any]]:
        """Return the column's derivative by each of its own inputs."""
        inputs = [frame[source.key] for source in column.inputs]
        if derivative := self._derivatives.get(column):
            named = dict(zip(derivative.names, column.inputs, strict=True))
            return [(named[name], slope[:, None]) for name, slope in derivative.by_column(inputs).items()]
        if column.operation:
            values = dtypes.to_numpy(inputs[0]).reshape(frame.height, -1).astype(float)
            return [(column.inputs[0], column.operation.slope(values))]
        return [(source, 1.0) for source in column.inputs]
