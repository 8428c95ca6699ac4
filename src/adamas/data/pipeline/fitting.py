"""Fitting a plan: measuring statistics of a table, and learning from them what the steps need.

One pass serves several steps in a row. A column that has yet to learn how to fill or scale is skipped, and
later steps measure its input instead. Once it is fitted, their statistics are corrected to what they would
have been. A column that cannot be treated so waits for another pass.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, PassState
from adamas.data.pipeline.columns import Column, Estimator, ancestors, to_polars
from adamas.data.pipeline.execution import Executor
from adamas.data.pipeline.fusion import fuse_markers
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.operations import Fill, Logarithm, Operation, Scale
from adamas.data.pipeline.plan import Learned, Plan, Schema
from adamas.data.pipeline.reading import check_columns, schema_of
from adamas.data.statistics import Counts, Longest, Moments, Quantiles
from adamas.data.tables.conventions import Conventions
from adamas.data.tables.table import Table
from adamas.errors import AdamasError


@final
@dataclass(frozen=True, repr=False)
class Statistics:
    """What `Pipeline.measure` found in some rows. Those of separate rows add up with `+`."""

    digest: str
    """The digest of the pipeline that measured them."""
    schema: Schema
    rows: int
    by_key: Mapping[str, Any]
    conventions: Conventions | None

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics) or other.digest != self.digest:
            raise AdamasError("Only statistics that the same pipeline measured can be added.")
        if not self.rows or not other.rows:
            return self if self.rows else other
        if list(self.schema) != list(other.schema):
            raise AdamasError(
                "Only statistics of tables with the same columns, in the same order, can be added."
            )
        schema = {name: _common_type(name, dtype, other.schema[name]) for name, dtype in self.schema.items()}
        by_key = dict(self.by_key)
        for key, statistic in other.by_key.items():
            _accumulate(by_key, key, statistic)
        conventions = self.conventions or other.conventions
        if self.conventions and other.conventions:  # One part may show a date order that the other does not.
            conventions = Conventions.from_json(other.conventions.to_json() | self.conventions.to_json())
        return Statistics(self.digest, schema, self.rows + other.rows, by_key, conventions)

    def __radd__(self, other: object) -> "Statistics":
        return self if other == 0 else NotImplemented  # The built-in `sum` starts from 0.


def _common_type(name: str, a: pl.DataType, b: pl.DataType) -> pl.DataType:
    if a != b and not (a.is_numeric() and b.is_numeric()):
        raise AdamasError(
            f"The column {shown(name)} holds {a} in one part and {b} in another. Give it one type."
        )
    return a if a == b else pl.Float64()


def _accumulate(totals: dict[Any, Any], key: str, statistic: Any) -> None:
    totals[key] = totals[key] + statistic if key in totals else statistic


def fit(plan: Plan, table: Table, fallback: Learned | None = None) -> Plan:
    """Return the plan once it has learned all that it needs, in as many passes as that takes."""
    while not plan.is_fitted:
        plan = learn(plan, measure(plan, table), fallback)
    return plan


def measure(plan: Plan, table: Table, digest: str = "") -> Statistics:
    """Measure all that the plan's next pass can."""
    schedule = _PassSchedule(plan)
    if not schedule.measurements:
        return Statistics(digest, plan.schema, 1, {}, table.conventions)
    executor = Executor(schedule.nodes, schedule.outputs)
    check_columns(schema_of(table), {column.name: column.dtype for column in executor.sources})
    state = PassState()
    rows = sum(chunk.raw.height for chunk in executor.run(table, state))
    by_key = {key: state.carried[key] for key, _ in schedule.measurements.values() if key in state.carried}
    return Statistics(digest, plan.schema, rows, by_key, table.conventions)


def learn(plan: Plan, statistics: Statistics, fallback: Learned | None = None) -> Plan:
    """Return the plan with every step fitted that these statistics serve.

    A value that the statistics cannot give is taken from `fallback`, or else is an error.
    """
    measurements = _PassSchedule(plan).measurements
    for step in sorted({column.step for column in measurements}):
        learned = [dict(values) for values in plan.learned]
        # The plan is made anew after each step, and its columns keep their indices.
        nodes = plan.graph.nodes
        with plan.spec.naming_step(step):
            for planned, (key, skipped) in measurements.items():
                column = nodes[int(planned.key)]
                if column.step != step or column.estimator is None:
                    continue
                if key not in statistics.by_key:
                    raise AdamasError("there are no rows to fit it on.")
                operations = [nodes[int(earlier.key)].operation for earlier in skipped]
                statistic = _corrected(statistics.by_key[key], operations)
                try:
                    learned[step][column.name] = column.estimator.learn(column.name, statistic)
                except AdamasError:
                    if fallback is None:
                        raise
                    learned[step][column.name] = fallback[step][column.name]
        plan = plan.with_learned(learned)
    return plan


def without_statistics(plan: Plan) -> Plan:
    """Return a fitted plan as it was before it learned its fill values, scales and class weights."""
    spec, labels = plan.spec, plan.targets.labels
    learned = [dict(values) for values in plan.learned]
    # Numbers that become categories or labels must keep their values, or they would match none.
    encoded = ancestors([*plan.graph.categories, *(plan.targets.y if labels else ())])
    for column in ancestors(plan.training_outputs()):
        if column.operation and (column not in encoded or dtypes.is_text(column.dtype)):
            learned[column.step].pop(column.name, None)
    if spec.target.balance:
        spec = replace(spec, target=replace(spec.target, labels=labels))
        learned[-1] = {}
    return Plan(spec, plan.schema, learned)


@dataclass(frozen=True)
class _Proxy:
    """The column that a pass computes in place of another, which may not be fitted yet."""

    column: Column
    skipped: tuple[Column, ...] = ()
    """The columns on the way to the real one, from the first that is not fitted."""

    @property
    def skipped_types(self) -> set[type | None]:
        return {c.estimator.operation_type if c.estimator else type(c.operation) for c in self.skipped}

    def serves(self, estimator: Estimator) -> bool:
        """Return whether `_corrected` can turn this proxy's statistic into that of the real column."""
        if estimator.statistic is Counts and dtypes.is_text(self.column.dtype):
            return self.skipped_types <= {Fill}
        return not self.skipped or estimator.statistic in (Moments, Longest)


class _PassSchedule:
    """The columns that one pass computes, with extra ones that measure, and the estimators that it serves."""

    def __init__(self, plan: Plan) -> None:
        self.nodes: list[Column] = []
        self.outputs: list[Column] = []
        self.measurements: dict[Column, tuple[str, tuple[Column, ...]]] = {}
        """For each column that the pass fits, the key of its statistic and the columns that were skipped."""
        self._proxies: dict[Column, _Proxy] = {}
        self._shared_keys: dict[Hashable, str] = {}
        filters = set(plan.graph.filters)
        for column in plan.graph.nodes:
            if all(source in self._proxies for source in column.inputs):
                self._visit(column, [self._proxies[source] for source in column.inputs])
            if column.drops_rows:  # Later statistics are of other rows.
                self._shared_keys.clear()
            if column in filters:
                if column not in self._proxies:  # It is not yet known which rows reach the later steps.
                    break
                self.outputs.append(column)
        while self.outputs and self.outputs[-1] in filters:
            self.outputs.pop()

    def _visit(self, column: Column, inputs: list[_Proxy]) -> None:
        """Measure what the column has to learn, and give it a proxy, as far as its inputs allow."""
        estimator = column.estimator
        if estimator and all(proxy.serves(estimator) for proxy in inputs):
            key = self._add_measurement(column, estimator, tuple(proxy.column for proxy in inputs))
            self.measurements[column] = key, inputs[0].skipped
        if not estimator and not any(proxy.skipped for proxy in inputs):
            self.nodes.append(column)
            self._proxies[column] = _Proxy(column)
        elif (estimator and estimator.operation_type) or isinstance(column.operation, Fill | Scale):
            self._proxies[column] = _Proxy(inputs[0].column, (*inputs[0].skipped, column))
        elif isinstance(column.operation, Logarithm) and Scale not in inputs[0].skipped_types:
            # The logarithm reads its input by key, so the input's proxy is copied under that key.
            source = inputs[0].column
            alias = replace(column.inputs[0], step=column.step, inputs=(source,), compute=source.values)
            alias = replace(alias, estimator=None, operation=None)
            logarithm = replace(column, inputs=(alias,))
            self.nodes += [alias, logarithm]
            self._proxies[column] = _Proxy(logarithm, (*inputs[0].skipped, column))

    def _add_measurement(self, column: Column, estimator: Estimator, inputs: tuple[Column, ...]) -> str:
        """Add a node that measures the inputs, unless there is one, and return the key of its statistic."""
        if (estimator.statistic, inputs) in self._shared_keys:
            return self._shared_keys[estimator.statistic, inputs]
        key = self._shared_keys[estimator.statistic, inputs] = f"statistic {column.key}"
        markers = None
        if estimator.statistic in (Moments, Quantiles):
            source, markers = fuse_markers(inputs[0])
            inputs = (source,)

        def compute(chunk: Chunk, *values: pl.Series) -> None:
            fused = (markers, chunk.state.divisors.get(inputs[0].key, 0)) if markers else ()
            _accumulate(chunk.state.carried, key, estimator.measure(*values, *fused))

        node = Column(key, column.name, pl.Null(), column.step, inputs, compute, accepts_nan=bool(markers))
        self.nodes.append(node)
        self.outputs.append(node)
        return key


def _corrected(statistic: Any, skipped: Sequence[Operation | None]) -> Any:
    """Return the statistic as it would be had the skipped operations been applied before it was measured."""
    if isinstance(statistic, Moments):
        return _corrected_moments(statistic, skipped)
    if isinstance(statistic, Counts) and statistic.parts:
        for fill in filter(None, skipped):
            filled = to_polars(fill, pl.col("value"))
            statistic = replace(statistic, parts=tuple(part.with_columns(filled) for part in statistic.parts))
    return statistic


def _corrected_moments(moments: Moments, skipped: Sequence[Operation | None]) -> Moments:
    """Logarithms have already been applied to the measured values, but not to the value that fills gaps."""
    fill_value = None
    for operation in skipped:
        if isinstance(operation, Fill) and fill_value is None:
            fill_value = float(operation.value)
        elif isinstance(operation, Scale | Logarithm) and fill_value is not None:
            fill_value = operation.apply(fill_value)
        if isinstance(operation, Scale):
            mean, least, most = map(operation.apply, (moments.mean, moments.least, moments.most))
            squares = moments.squares / operation.spread / operation.spread
            moments = replace(moments, mean=mean, squares=squares, least=least, most=most)
    if fill_value is None or not moments.missing:
        return moments
    filled = Moments(moments.missing, mean=fill_value, least=fill_value, most=fill_value)
    return replace(moments, missing=0) + filled
