"""The pipeline that users hold."""

import copy
import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, final

import polars as pl

from adamas import untrusted
from adamas.arguments import flag, one_of, strict
from adamas.data.batches import Array, Batch, joined
from adamas.data.forks import check_polars_usable
from adamas.data.pipeline import feeding, fitting, kinds, later_tables, tables, versions, work
from adamas.data.pipeline.fitting import Statistics
from adamas.data.pipeline.flow import ONLY, Declaration, Flow, row_shape
from adamas.data.pipeline.plan import Column, ancestors
from adamas.data.pipeline.records import STEPS, step_from_json, step_to_json
from adamas.data.pipeline.rows import listed, shown
from adamas.data.pipeline.steps.base import Names, Step, distinct, names, optional_names, optional_text, text
from adamas.data.pipeline.steps.images import LoadImages
from adamas.data.pipeline.steps.numbers import Missing
from adamas.data.pipeline.targets import Aim, undoing
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.csv import Conventions
from adamas.data.tables.frames import from_frames
from adamas.data.tables.row_order import is_ordered, mark_ordered
from adamas.destinations import as_path, check_replaceable, check_writable
from adamas.distributed import pipelines
from adamas.distributed.division import UNDIVIDED, Division
from adamas.distributed.portion import Portion
from adamas.distributed.world import world
from adamas.errors import AdamasError, failing_to
from adamas.files import replacing
from adamas.untrusted import field, list_of, optional

MAX_STEPS = 1_000
MAX_BYTES = 56 << 20
_MOST_FLOWS = 4
_TASKS = {task: task for task in ("auto", "classification", "regression")}


@final
@strict
class Pipeline:
    """Steps from a raw table to what a network takes. It never changes: `fit` gives another."""

    def __init__(
        self,
        steps: Sequence[Step] = (),
        *,
        target: Names | None = None,
        weight: str | None = None,
        inputs: Names | Mapping[str, Names] | None = None,
        task: str = "auto",
        labels: Sequence[Any] | None = None,
        balance: bool = False,
    ) -> None:
        if not isinstance(steps, list | tuple) or not all(type(step) in STEPS.values() for step in steps):
            raise AdamasError(
                "A pipeline takes a list of Adamas's own steps, such as [Impute(), Standardize()], not "
                f"{shown(steps)}."
            )
        if len(steps) > MAX_STEPS:
            raise AdamasError(f"The pipeline has {len(steps):,} steps, past the limit of {MAX_STEPS:,}.")
        task, balance = one_of("task", task, _TASKS), flag("balance", balance)
        if (labels is not None or balance) and task == "regression":
            raise AdamasError('labels and balance are for classes, not for task="regression".')
        if target is None and (weight is not None or labels is not None or balance):
            raise AdamasError("weight, labels and balance need a target.")
        aim = Aim(
            optional_names("target", target) or [],
            optional_text("weight", weight),
            "classification" if labels is not None or balance else task,
            None if labels is None else distinct("labels", labels),
            balance,
        )
        if aim.weight in aim.target:
            raise AdamasError(f"The column {shown(weight)} cannot be both the target and the weight.")
        ported = (
            {text("An input's name", port): names("inputs", own) for port, own in inputs.items()}
            if isinstance(inputs, Mapping) and inputs
            else optional_names("inputs", inputs)
        )
        total = work.check(sum(step.planning_work() for step in steps))
        self._declared = Declaration(tuple(copy.deepcopy(steps)), ported, aim, total)
        self._flow: Flow | None = None
        self._other_flows: dict[str, Flow] = {}
        self._version = versions.VERSION
        self._conventions: Conventions | None = None

    @property
    def steps(self) -> list[Step]:
        return copy.deepcopy(list(self._declared.steps))

    @property
    def is_fitted(self) -> bool:
        return self._flow is not None and self._flow.is_fitted

    @property
    def labels(self) -> list[Any] | None:
        """The classes, in the order of a network's outputs. A regression has none."""
        labels = self._fitted().targets.labels
        return None if labels is None else list(labels)

    @property
    def shape(self) -> Any:
        """That of a row of x, for `Input`. With several inputs, a dictionary of them."""
        shapes = {port: row_shape(list(own.values())) for port, own in self._fitted().features().items()}
        return shapes.get(ONLY, shapes)

    @property
    def columns(self) -> list[str]:
        """Those that a table must have, to predict from it."""
        return [column.name for column in _sources(feeding.for_prediction(self._fitted()))]

    @strict
    def categories(self, column: str) -> list[Any]:
        """What each place of a OneHot column, or each number of an Index or Tokenize column, stands for."""
        plan = self._fitted().plan
        known = {name: plan.categories[own] for name, own in plan.columns.items() if own in plan.categories}
        if column not in known:
            raise AdamasError(f"{shown(column)} has no categories. Those that do are: {listed(list(known))}.")
        return list(known[column])

    @strict
    def schemas(self, table: Any = None) -> list[pl.Schema]:
        """The schema after each step, for a table or its schema, or else for the one it was fitted on."""
        return list(
            (self._fitted() if table is None else self._planned(tables.schema_of(table))).plan.schemas
        )

    @strict
    def fit(self, table: Any, *, distributed: bool = False) -> "Pipeline":
        """This pipeline, fitted afresh on these rows. Given statistics, it learns what they measured.

        With `distributed`, every rank of a job passes the same files, and measures a share of them.
        """
        check_polars_usable()
        if flag("distributed", distributed):
            with (ranks := world()).together("fitting a pipeline"):
                division = pipelines.division_for(self, table, ranks)
                return pipelines.fitted(self, Portion(tables.opened(table, division=division), ranks))
        if isinstance(table, Statistics):
            if table._pipeline != self._signature():
                raise AdamasError("These statistics were measured by another pipeline.")
            flow = fitting.learn(self._planned(table._schema), table)
            return self._with_conventions(table._conventions)._with(flow)
        return pipelines.fitted(self, Portion(tables.opened(table)))

    @strict
    def measure(self, table: Any) -> Statistics:
        """What there is left to learn, measured in one pass over these rows."""
        table = tables.opened(table)
        return fitting.measure(self._planned(tables.schema_of(table)), table, self._signature())

    @strict
    def transform(self, table: Any) -> pl.LazyFrame:
        """The table after the last step. It may lack the target and the weight."""
        own = self if self._flow else self._unlearned(table := tables.opened(table))
        plan = own._fitted().plan
        try:
            return own._transformed(table, list(plan.columns))
        except MissingColumnError as error:
            trained = own._fitted().schema
            given = {*error.present, *respelled(trained, error.present, trained)}
            answers = [name for name in plan.reserved if name in plan.columns]
            lacking = [n for n in answers if any(c.name not in given for c in _sources([plan.columns[n]]))]
            if not lacking:
                raise
        return own._transformed(table, [name for name in plan.columns if name not in lacking])

    @strict
    def arrays(self, table: Any) -> tuple[Any, ...]:
        """All of a table in memory, as `(x, y)` or `(x, y, weights)`."""
        if not (batches := list(self._batches(table))):
            raise AdamasError("The table has no rows that the pipeline keeps.")
        return joined(batches).as_tuple()

    @strict
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write it as JSON. A failure leaves an earlier file intact.

        An earlier pipeline is replaced, but a file of any other kind only with `overwrite`.
        """
        check_writable(path := as_path(path, "a pipeline"), "pipeline.json")
        check_replaceable(path, "a pipeline", _is_pipeline_file, flag("overwrite", overwrite))
        written = json.dumps(self._record(), indent=1).encode()
        with failing_to(f"save {path}"), replacing(path) as file:
            file.write(written if len(written) <= MAX_BYTES else _compact(self._record()))

    @staticmethod
    @strict
    def load(path: str | os.PathLike[str]) -> "Pipeline":
        """Read what `save` wrote. It can run no code and read no other file."""
        path = as_path(path, "a pipeline")
        with failing_to(f"load {path}"):
            return from_record(untrusted.read(path, MAX_BYTES))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash(self._signature())

    def __repr__(self) -> str:
        own = {name: value for name, value in self._settings().items() if value and value != "auto"}
        return f"Pipeline({', '.join([repr(self.steps), *(f'{n}={value!r}' for n, value in own.items())])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_record, (self._record(),)

    def _with(self, flow: Flow | None) -> "Pipeline":
        other = Pipeline.__new__(Pipeline)
        other._declared, other._flow, other._other_flows = self._declared, flow, {}
        other._version, other._conventions = versions.VERSION, self._conventions
        if flow and flow.is_fitted and len(_compact(other._record())) > MAX_BYTES:
            raise AdamasError(
                f"What the pipeline learned is past the limit of {MAX_BYTES >> 20} MiB. Keep fewer values "
                "with most=."
            )
        return other

    def _with_conventions(self, conventions: Conventions | None) -> "Pipeline":
        """The same pipeline, which reads later tables by these conventions."""
        other = self._with(None)
        other._flow, other._conventions = self._flow, conventions
        return other

    def _planned(self, schema: Mapping[str, pl.DataType]) -> Flow:
        learned = self._flow.learned if self._flow else [{}] * (len(self._declared.steps) + 1)
        return Flow(self._declared, {name: kinds.usual(dtype) for name, dtype in schema.items()}, learned)

    def _unlearned(self, table: pl.LazyFrame) -> "Pipeline":
        """Steps that learn nothing need no `fit`."""
        schema = {name: kinds.usual(dtype) for name, dtype in tables.schema_of(table).items()}
        # Images then have the nominal scale of their type.
        learned = [{"image": None} if isinstance(step, LoadImages) else {} for step in self._declared.steps]
        return self._with(Flow(self._declared, schema, [*learned, {}]))

    def _fitted(self) -> Flow:
        if self._flow is None or not self._flow.is_fitted:
            raise AdamasError(
                "The pipeline is not fitted. Use the one that pipeline.fit(training_rows) returns."
            )
        return self._flow

    def _bound(
        self,
        source: Any,
        wanted: Callable[[Flow], list[Column]],
        also: Mapping[str, pl.DataType] | None = None,
        options: Mapping[str, Any] | None = None,
        division: Division = UNDIVIDED,
    ) -> tuple[pl.LazyFrame, Flow]:
        """A table that has what these columns need, and the flow for its types."""
        flow = self._fitted()
        needed = self._needed(wanted)
        asked, options = {**(also or {}), **needed}, dict(options or {})
        match self._declared.steps[:1]:
            case [Missing(markers=list(markers), columns=None)]:  # Or its words would stop the reading.
                words = [marker for marker in markers if isinstance(marker, str)]
                options["missing"] = [*options.get("missing", ()), *words]
        if tables.is_files(source):
            options = later_tables.file_options(options, needed, flow.schema, self._conventions)
        elif isinstance(source, pl.LazyFrame):
            encoded = {column.name for column in _sources(list(flow.plan.categories))}
            source = later_tables.with_texts_unparsed(source, needed, encoded)
        opened = tables.opened(source, asked, options, division)
        given = tables.schema_of(opened)
        kept = dict.fromkeys(also or (), pl.Null()) | needed  # Other columns are passed on unparsed.
        table = later_tables.adapted(opened, given, kept, flow.schema, self._conventions, options)
        tables.check_has(given := given if table is opened else tables.schema_of(table), asked)
        schema = {**flow.schema, **{name: kinds.agreed(dtype, given[name]) for name, dtype in needed.items()}}
        if schema == flow.schema:
            return table, flow
        other = self._other_flows.get(str(schema)) or Flow(self._declared, schema, flow.learned)
        self._other_flows = dict([*self._other_flows.items(), (str(schema), other)][-_MOST_FLOWS:])
        return table, other

    def _transformed(self, source: Any, kept: list[str]) -> pl.LazyFrame:
        """The transformed table, with only the `kept` columns."""

        def dropping(flow: Flow) -> list[Column]:
            columns = [flow.plan.columns[name] for name in kept]
            is_whole = len(kept) == len(flow.plan.columns)
            filters = flow.plan.filters if is_whole else flow.filters_for(columns)
            return [*filters, *(column for column in ancestors(columns) if column.drops_rows)]

        table, flow = self._bound(
            source, lambda flow: [*map(flow.plan.columns.__getitem__, kept), *dropping(flow)]
        )
        schema = pl.Schema({name: flow.plan.columns[name].dtype for name in kept})
        tables.check_has(schema, schema)
        result = from_frames(
            schema, lambda asked: feeding.transformed(flow, table, asked or kept, dropping(flow))
        )
        return mark_ordered(result) if is_ordered(source) else result

    def _needed(self, wanted: Callable[[Flow], list[Column]]) -> dict[str, pl.DataType]:
        return {column.name: column.dtype for column in _sources(wanted(self._fitted()))}

    def _batches(self, source: Any) -> Iterator[Batch]:
        table, flow = self._bound(source, feeding.for_training)
        return feeding.batches(flow, table)

    @property
    def _scales_target(self) -> bool:
        return any(map(undoing, self._fitted().targets.y))

    def _in_own_units(self, outputs: Array) -> Array:
        """Predicted values, with the target's scaling and logarithm undone in float64."""
        y = self._fitted().targets.y
        if not any(chains := [undoing(column) for column in y]):
            return outputs
        values, start = outputs.reshape(len(outputs), math.prod(outputs.shape[1:])).astype(float), 0
        for column, chain in zip(y, chains, strict=True):
            own = slice(start, start := start + math.prod(kinds.shape_of(column.dtype)))
            for arithmetic in chain:
                values[:, own] = arithmetic.undo(values[:, own])
        return values.reshape(outputs.shape)

    def _settings(self) -> dict[str, Any]:
        aim = self._declared.aim
        return {"target": aim.target or None, "weight": aim.weight, "inputs": self._declared.inputs} | {
            name: getattr(aim, name) for name in ("task", "labels", "balance")
        }

    def _record(self) -> dict[str, Any]:
        """The JSON to store, in the version that it was read from."""
        record = self._content() | ({"reading": self._conventions.to_json()} if self._conventions else {})
        return versions.as_version_1(record) if self._version == 1 else record

    def _content(self) -> dict[str, Any]:
        """What decides its outputs for a table, in the newest version."""
        record = {"format": "adamas pipeline", "version": versions.VERSION}
        record |= {"steps": list(map(step_to_json, self._declared.steps)), **self._settings()}
        if flow := self._flow:
            record["schema"] = [[name, kinds.to_json(dtype)] for name, dtype in flow.schema.items()]
            record["learned"] = list(flow.learned)
        return record

    def _signature(self) -> str:
        return hashlib.sha256(_compact({**self._content(), "schema": None})).hexdigest()


def _is_pipeline_file(path: Path) -> bool:
    try:
        return field(untrusted.read(path, MAX_BYTES), "format", str) == "adamas pipeline"
    except AdamasError:
        return False


def _compact(record: object) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()


def _sources(columns: Sequence[Column]) -> list[Column]:
    return sorted((column for column in ancestors(columns) if column.is_given), key=lambda c: int(c.key))


def from_record(record: object) -> Pipeline:
    """An error's text goes on from "Cannot load FILE:"."""
    if not isinstance(record, dict) or record.get("format") != "adamas pipeline":
        raise AdamasError('it is not a pipeline, whose "format" is "adamas pipeline".')
    if (version := field(record, "version", int)) not in range(1, versions.VERSION + 1):
        raise AdamasError(
            f"its pipeline's format is version {version}, not 1 to {versions.VERSION}. Upgrade Adamas."
        )
    settings = ("target", "weight", "inputs", "task", "labels", "balance")
    if unknown := record.keys() - {"format", "version", "steps", "schema", "learned", "reading", *settings}:
        raise AdamasError(f"a pipeline has no field {shown(min(unknown))}.")
    stored = list_of(record, "steps", dict, MAX_STEPS)
    steps, total = [], 0
    for each in stored:
        steps.append(step_from_json(versions.upgraded_step(each) if version == 1 else each))
        total = work.check(total + steps[-1].planning_work())  # Parsing all their SQL first could take long.
    pipeline = Pipeline(steps, **{name: record[name] for name in settings if name in record})
    pipeline._version = version
    if (reading := optional(record, "reading", dict)) is not None:
        pipeline._conventions = Conventions.from_json(reading)
    if (pairs := optional(record, "schema", list)) is not None:
        learned = list_of(record, "learned", dict, MAX_STEPS + 1)
        if len(learned) != len(steps) + 1 or not all(type(pair) is list and len(pair) == 2 for pair in pairs):
            raise AdamasError("its schema, or what it learned, does not fit its steps.")
        schema = {text("A column's name", name): kinds.from_json(dtype) for name, dtype in pairs}
        pipeline._flow = Flow(pipeline._declared, schema, learned)
    return pipeline
