"""Measuring, in one pass, all that a pipeline's steps must learn, though some come after others.

A step that has yet to fill in or scale a column is skipped, and later steps measure the column as it is. Once
the step is fitted, their tallies are worked out as they would have been. What cannot be treated so waits for
another pass.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import polars as pl

from adamas.data.pipeline import fused, kinds, tables
from adamas.data.pipeline.arithmetic import Fill, Logarithm, Scale
from adamas.data.pipeline.flow import Flow
from adamas.data.pipeline.plan import Column, Lesson
from adamas.data.pipeline.rows import Pass, Rows, shown
from adamas.data.pipeline.running import Run
from adamas.data.pipeline.tallies import Counts, Longest, Moments, Quantiles
from adamas.data.tables.csv import Conventions, conventions_of
from adamas.errors import AdamasError


@final
@dataclass(frozen=True, repr=False)
class Statistics:
    """What a pipeline measured in some rows. Those of separate rows add up with `+`."""

    _pipeline: str
    _schema: Mapping[str, pl.DataType]
    _rows: int
    _tallies: Mapping[str, Any]
    _conventions: Conventions | None = None

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics) or other._pipeline != self._pipeline:
            raise AdamasError("Only statistics that the same pipeline measured can be added.")
        if not self._rows or not other._rows:
            return self if self._rows else other
        if list(self._schema) != list(other._schema):
            raise AdamasError(
                "Only statistics of tables with the same columns, in the same order, can be added."
            )
        schema = {name: _wider(name, dtype, other._schema[name]) for name, dtype in self._schema.items()}
        both = {
            key: tally + other._tallies[key] for key, tally in self._tallies.items() if key in other._tallies
        }
        tallies = {**self._tallies, **other._tallies, **both}
        conventions = self._conventions or other._conventions
        if self._conventions and other._conventions:  # One part may show a date order that another does not.
            conventions = Conventions.from_json(other._conventions.to_json() | self._conventions.to_json())
        return Statistics(self._pipeline, schema, self._rows + other._rows, tallies, conventions)

    def __radd__(self, other: object) -> "Statistics":
        """So that `sum` works."""
        return self if other == 0 else NotImplemented


def _wider(name: str, a: pl.DataType, b: pl.DataType) -> pl.DataType:
    if a != b and not (a.is_numeric() and b.is_numeric()):
        raise AdamasError(
            f"The column {shown(name)} holds {a} in one part and {b} in another. Give it one type."
        )
    return a if a == b else pl.Float64()


@dataclass(frozen=True)
class _StandIn:
    """What a column is measured by."""

    column: Column
    skipped: tuple[Column, ...] = ()
    """The columns on the way to it, from the first that is not fitted."""

    @property
    def kinds(self) -> list[Any]:
        return [each.lesson.becomes if each.lesson else type(each.arithmetic) for each in self.skipped]

    def serves(self, lesson: Lesson) -> bool:
        if lesson.subject is Counts and kinds.is_text(self.column.dtype):
            return set(self.kinds) <= {Fill}
        return not self.skipped or lesson.subject in (Moments, Longest)


class _Survey:
    def __init__(self, flow: Flow) -> None:
        self.made: list[Column] = []
        self.wanted: list[Column] = []
        self.lessons: dict[str, tuple[str, list[str]]] = {}
        """By a column's key: that of its tally, and those of the columns that the tally must go through."""
        self._found: dict[Column, _StandIn] = {}
        self._meters: dict[Hashable, str] = {}
        filters = set(flow.plan.filters)
        for column in flow.plan.made:
            if all(each in self._found for each in column.inputs):
                self._take(column, [self._found[each] for each in column.inputs])
            if column.drops_rows:
                self._meters.clear()
            if column in filters:
                if column not in self._found:
                    break
                self.wanted.append(column)
        while self.wanted and self.wanted[-1] in filters:
            self.wanted.pop()

    def _take(self, column: Column, inputs: list[_StandIn]) -> None:
        lesson, is_behind = column.lesson, any(each.skipped for each in inputs)
        if lesson and all(each.serves(lesson) for each in inputs):
            self._measure(column, lesson, inputs)
        if not lesson and not is_behind:
            self._found[column] = _StandIn(column)
            self.made.append(column)
        elif (lesson and lesson.becomes) or isinstance(column.arithmetic, Fill | Scale):
            self._found[column] = _StandIn(inputs[0].column, (*inputs[0].skipped, column))
        elif isinstance(column.arithmetic, Logarithm) and Scale not in inputs[0].kinds:
            # It reads its input by key, so the stand-in goes under that key.
            source = inputs[0].column
            alias = replace(
                column.inputs[0], inputs=(source,), compute=source.values, lesson=None, arithmetic=None
            )
            self.made.append(replace(alias, step=column.step))
            self.made.append(replace(column, inputs=(self.made[-1],)))
            self._found[column] = _StandIn(self.made[-1], (*inputs[0].skipped, column))

    def _measure(self, column: Column, lesson: Lesson, inputs: list[_StandIn]) -> None:
        sources = read = tuple(each.column for each in inputs)
        if (lesson.subject, read) not in self._meters:
            key = self._meters[lesson.subject, read] = f"tally {column.key}"
            markers = []
            if lesson.subject in (Moments, Quantiles):
                formula = fused.unmarked(read[0])
                sources, markers = (formula.source,), [formula.markers]
            compute = partial(_tally, key, lesson, sources, markers)
            self.made.append(
                Column(key, column.name, pl.Null(), column.step, sources, compute, takes_nan=bool(markers))
            )
            self.wanted.append(self.made[-1])
        self.lessons[column.key] = (
            self._meters[lesson.subject, read],
            [each.key for each in inputs[0].skipped],
        )


def _tally(key: str, lesson: Lesson, read: tuple[Column, ...], markers: list[Any], rows: Rows) -> None:
    reading = [*markers, rows.whole.divisors.get(read[0].key, 0)] if markers else []
    tally, kept = lesson.measure(rows, [rows.frame[column.key] for column in read], *reading), rows.whole.kept
    kept[key] = kept[key] + tally if key in kept else tally


def measure(flow: Flow, table: pl.LazyFrame, signature: str) -> Statistics:
    survey, whole, rows = _Survey(flow), Pass(), 0
    if not survey.lessons:
        return Statistics(signature, flow.schema, 1, {}, conventions_of(table))
    run = Run(survey.made, survey.wanted)
    tables.check_has(tables.schema_of(table), {column.name: column.dtype for column in run.sources})
    for part in run.over(table, whole):
        rows += part.given.height
    tallies = {key: whole.kept[key] for key, _ in survey.lessons.values() if key in whole.kept}
    return Statistics(signature, flow.schema, rows, tallies, conventions_of(table))


def learn(flow: Flow, statistics: Statistics, earlier: Sequence[Mapping[str, Any]] | None = None) -> Flow:
    """Fit every step that these statistics serve. A value that they cannot give is taken from `earlier`."""
    lessons = _Survey(flow).lessons
    for step in sorted({flow.plan.made[int(key)].step for key in lessons}):
        learned, made = [dict(each) for each in flow.learned], flow.plan.made
        with flow.declared.at(step):
            for key, (meter, skipped) in lessons.items():
                if (column := made[int(key)]).step == step and column.lesson:
                    if meter not in statistics._tallies:
                        raise AdamasError("there are no rows to fit it on.")
                    tally = statistics._tallies[meter].after([made[int(each)].arithmetic for each in skipped])
                    try:
                        learned[step][column.name] = column.lesson.learn(tally)
                    except AdamasError:
                        if earlier is None:
                            raise
                        learned[step][column.name] = earlier[step][column.name]
        flow = Flow(flow.declared, flow.schema, learned)
    return flow
