"""`PipelineCore`: the state behind a `Pipeline`, and the interface that the rest of the library uses."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from adamas.data.batches import Array
from adamas.data.pipeline import dtypes, fitting, reading, versions
from adamas.data.pipeline.batches import BoundTable
from adamas.data.pipeline.columns import Column, ancestors, source_types
from adamas.data.pipeline.plan import Learned, PipelineSpec, Plan, Schema
from adamas.data.pipeline.reading import Options, ReadFiles, read_files
from adamas.data.pipeline.steps.base import step_to_json
from adamas.data.pipeline.targets import scalings_of
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.row_order import is_ordered
from adamas.data.tables.table import Table, from_frames
from adamas.errors import AdamasError

FORMAT = "adamas pipeline"
MAX_BYTES = 56 << 20
_MAX_CACHED_PLANS = 4


@dataclass(frozen=True, eq=False)
class PipelineCore:
    """A pipeline's arguments and all that it has learned. `core_of` and `pipeline_of` convert."""

    spec: PipelineSpec
    latest_plan: Plan | None = None
    """The plan for the training table, which may be only partly fitted. It is None before any fit."""
    conventions: Conventions | None = None
    """How the training files were written."""
    version: int = versions.VERSION
    """The version of the JSON that the pipeline was read from, and is written in."""
    unrounded: frozenset[str] = frozenset()
    """The keys of the inputs whose arrays are int64 or float64, since a network casts them to integers."""
    _later_plans: dict[str, Plan] = field(default_factory=dict, init=False)
    """The plans for recent tables whose types were not those of training, by their schemas."""

    @property
    def is_fitted(self) -> bool:
        return self.latest_plan is not None and self.latest_plan.is_fitted

    @property
    def plan(self) -> Plan:
        """The fitted plan. Using it, or anything that depends on it, before a fit is an error."""
        if self.latest_plan is None or not self.latest_plan.is_fitted:
            raise AdamasError(
                "The pipeline is not fitted. Use the one that pipeline.fit(training_rows) returns."
            )
        return self.latest_plan

    @property
    def training_columns(self) -> list[str]:
        """The names of all the columns of the table that it was fitted on."""
        return list(self.plan.schema)

    @property
    def labels(self) -> list[Any] | None:
        labels = self.plan.targets.labels
        return None if labels is None else list(labels)

    @property
    def vocabulary_sizes(self) -> dict[str, int]:
        """For each of a network's inputs, its number of codes, or 0 unless it is a single column of codes."""
        sizes = {}
        for key, columns in self.plan.features.items():
            first, *others = columns.values()
            is_codes = not others and dtypes.element_type(first.dtype) == pl.Int32
            sizes[key] = len(self.plan.graph.categories.get(first, ())) if is_codes else 0
        return sizes

    @property
    def target_width(self) -> int:
        return sum(column.width for column in self.plan.targets.y)

    @property
    def scales_target(self) -> bool:
        return any(map(scalings_of, self.plan.targets.y))

    @property
    def target_unit(self) -> float | None:
        """What adding 1 to the output adds to the target, or None unless that is always one same number."""
        y = self.plan.targets.y
        if self.labels is not None or len(y) != 1 or y[0].dtype.is_nested():
            return None
        first, second = np.diff(self.unscale(np.array([[0.0], [1.0], [2.0]]))[:, 0]).tolist()
        return float(first) if math.isclose(first, second, rel_tol=1e-4) else None

    def unscale(self, outputs: Array) -> Array:
        """Return a network's outputs in the target's own units. They become float64 if it was scaled."""
        y = self.plan.targets.y
        scalings = [scalings_of(column) for column in y]
        if not any(scalings):
            return outputs
        values = outputs.reshape(len(outputs), math.prod(outputs.shape[1:])).astype(float)
        start = 0
        for column, operations in zip(y, scalings, strict=True):
            stop = start + column.width
            for operation in operations:
                values[:, start:stop] = operation.undo(values[:, start:stop])
            start = stop
        return values.reshape(outputs.shape)

    def plan_for(self, source: Any, learned: Learned | None = None) -> Plan:
        """Return a new plan for a table or its schema, given what was `learned`, by default nothing."""
        schema = {name: dtypes.normalized(dtype) for name, dtype in reading.schema_of(source).items()}
        return Plan(self.spec, schema, learned or [{}] * (len(self.spec.steps) + 1))

    def with_plan(self, plan: Plan, conventions: Conventions | None) -> "PipelineCore":
        core = PipelineCore(self.spec, plan, conventions, unrounded=self.unrounded)
        if plan.is_fitted and len(compact_json(core.to_json())) > MAX_BYTES:
            raise AdamasError(
                f"What the pipeline learned is past the limit of {MAX_BYTES >> 20} MiB. Keep fewer values "
                "with most=."
            )
        return core

    def for_casts(self, names: Iterable[str]) -> "PipelineCore":
        """Return the pipeline for a network that casts its inputs of these names to integers."""
        features, keys = self.plan.features, set()
        for key in map(self.plan.input_key, names):
            types = {dtypes.element_type(column.dtype) for column in features.get(key, {}).values()}
            if types != {pl.Int32()} and types - {pl.Boolean(), pl.UInt8(), pl.Float32()}:
                keys.add(key)
        return replace(self, unrounded=frozenset(keys)) if keys else self

    def refuse_casts(self, names: Iterable[str], where: str, fix: str) -> None:
        """Raise if float32, which is all that there is in some place, may round what a network casts."""
        if self.for_casts(names).unrounded:
            raise AdamasError(
                f"The network casts an input to integers, but {where} the pipeline rounds its columns to "
                f"float32 first. {fix}"
            )

    def with_learned(self, learned: Learned) -> "PipelineCore":
        return self.with_plan(self.plan.with_learned(learned), self.conventions)

    def fit(self, source: Any) -> "PipelineCore":
        """Return the pipeline fitted afresh on a table."""
        table = reading.open_table(source)
        return self.with_plan(fitting.fit(self.plan_for(table), table), table.conventions)

    @property
    def has_statistics(self) -> bool:
        """Whether `refit` has anything to learn."""
        return not fitting.without_statistics(self.plan).is_fitted

    def refit(self, source: Any) -> "PipelineCore":
        """Return the fitted pipeline with its fill values, scales and class weights learned from this table.

        Categories, vocabularies, lengths and labels stay as they are, so the arrays keep their shapes. So
        does a statistic that the table cannot give, such as the mean of a column that is always missing. The
        table needs only the columns that training reads.
        """
        bound = self.bind_for_training(source)
        plan = fitting.fit(fitting.without_statistics(bound.plan), bound.table, bound.plan.learned)
        return self.with_learned(plan.learned)

    def bind_for_training(
        self, source: Any, keep: Schema | None = None, options: Options | None = None
    ) -> BoundTable:
        return self.bind(source, self.plan.training_outputs(), keep, options)

    def bind_for_prediction(
        self, source: Any, keep: Schema | None = None, options: Options | None = None
    ) -> BoundTable:
        return self.bind(source, self.plan.prediction_outputs(), keep, options)

    def bind(
        self,
        source: Any,
        columns: list[Column],
        keep: Schema | None = None,
        options: Options | None = None,
        read: ReadFiles = read_files,
    ) -> BoundTable:
        """Open a table for computing these columns of `plan`, and check that it has what they need.

        `keep` names further columns to read, each with String if it must stay text, or else with any type.
        Files are opened by `read`, with the `options` and what training learned about reading them.
        """
        needed = source_types(columns)
        reader = reading.LaterTableReader(self.plan, self.conventions, needed, options or {})
        table = reader.open(source, keep or {}, read)
        given = reading.schema_of(table)
        types = {name: dtypes.reconciled(dtype, given[name]) for name, dtype in needed.items()}
        plan = self._plan_with_schema({**self.plan.schema, **types})
        return BoundTable(table, plan, list(keep or ()), self.unrounded)

    def _plan_with_schema(self, schema: Schema) -> Plan:
        if schema == self.plan.schema:
            return self.plan
        plan = self._later_plans.get(str(schema))
        if plan is None:
            if len(self._later_plans) >= _MAX_CACHED_PLANS:
                self._later_plans.clear()
            plan = self._later_plans[str(schema)] = Plan(self.spec, schema, self.plan.learned)
        return plan

    def transform(self, source: Any, names: list[str]) -> Table:
        """Return these columns of the table after the last step, lazily."""
        bound = self.bind(source, self.plan.transform_outputs(names))
        schema = pl.Schema({name: bound.plan.graph.columns[name].dtype for name in names})
        reading.check_columns(schema, schema)
        # The same rows are dropped whichever of the columns a query then asks for.
        filters = [column for column in ancestors(bound.plan.transform_outputs(names)) if column.drops_rows]
        return from_frames(
            schema, lambda asked: bound.frames(asked or names, filters), is_ordered=is_ordered(source)
        )

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Pipeline`."""
        target = self.spec.target
        columns = {"target": target.columns or None, "weight": target.weight, "inputs": self.spec.inputs}
        return columns | {"task": target.task, "labels": target.labels, "balance": target.balance}

    def content(self) -> dict[str, Any]:
        """Return all that decides the pipeline's outputs for a table, as JSON of the newest version."""
        steps = [step_to_json(step) for step in self.spec.steps]
        record = {"format": FORMAT, "version": versions.VERSION, "steps": steps, **self.arguments()}
        if plan := self.latest_plan:
            record["schema"] = [[name, dtypes.to_json(dtype)] for name, dtype in plan.schema.items()]
            record["learned"] = list(plan.learned)
        return record

    def to_json(self) -> dict[str, Any]:
        """Return the JSON to store, in the version that the pipeline was read from."""
        record = self.content()
        if self.conventions:
            record["reading"] = self.conventions.to_json()
        return versions.as_version_1(record) if self.version == 1 else record

    def digest(self) -> str:
        """Return a SHA-256 digest of `content`, without the schema."""
        return hashlib.sha256(compact_json({**self.content(), "schema": None})).hexdigest()


def compact_json(record: object) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()
