"""`Pipeline`, the public class: it checks what users pass, and leaves the work to its `PipelineCore`."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, final

import polars as pl

from adamas import untrusted
from adamas.arguments import flag, strict
from adamas.data.batches import concatenate
from adamas.data.forks import check_polars_usable
from adamas.data.pipeline import dtypes, fitting, versions
from adamas.data.pipeline.columns import row_shape, source_types
from adamas.data.pipeline.core import FORMAT, MAX_BYTES, PipelineCore, compact_json
from adamas.data.pipeline.fitting import Statistics
from adamas.data.pipeline.limits import check_work
from adamas.data.pipeline.messages import listed, shown
from adamas.data.pipeline.plan import SINGLE_INPUT, PipelineSpec, Plan
from adamas.data.pipeline.reading import open_table
from adamas.data.pipeline.steps import base
from adamas.data.pipeline.steps.base import STEPS, Names, Step, check_names, check_text, or_none
from adamas.data.pipeline.steps.images import LoadImages
from adamas.data.pipeline.targets import TargetSpec
from adamas.data.tables.column_names import MissingColumnError, respelled
from adamas.data.tables.conventions import Conventions
from adamas.destinations import as_path, check_replaceable, check_writable
from adamas.errors import AdamasError, failing_to
from adamas.files import replacing
from adamas.untrusted import field, list_of, optional

MAX_STEPS = 1_000
_ARGUMENTS = ("target", "weight", "inputs", "task", "labels", "balance")


@final
@strict
class Pipeline:
    """A list of steps that turn a raw table into the arrays that a network takes.

    A pipeline never changes: `fit` returns a new one. A model that is trained with a pipeline stores it, and
    then predicts from raw tables. Wherever a method takes a table, that is anything that `read_table` reads,
    or a folder of images.

    Args:
        steps: The steps to apply in turn, such as `[Impute(), Standardize(), OneHot()]`.
        target: The column to predict, as it is called after the last step. A regression may have several.
        weight: The column of sample weights.
        inputs: The columns of x, by default all the others. For a network with several inputs, a dictionary
            from each input's name to its columns.
        task: "classification", "regression" or "auto". With "auto", text, booleans and whole numbers with at
            most 20 values are classes, unless a step scales them. With "none", the target is only kept out
            of the inputs.
        labels: The classes, in the order of the network's outputs. By default they are the training rows',
            sorted.
        balance: Whether to weight the rows so that every class has the same total weight in training.

    Example:
        >>> table = {"mass": [1.0, None, 3.0], "site": ["a", "b", "a"], "kind": ["x", "y", "x"]}
        >>> steps = [ad.data.Impute(), ad.data.MinMax(), ad.data.OneHot()]
        >>> pipeline = ad.data.Pipeline(steps, target="kind").fit(table)
        >>> pipeline.shape, pipeline.labels
        ((3,), ['x', 'y'])
        >>> x, y = pipeline.arrays(table)
        >>> x.tolist(), y.tolist()
        ([[0.0, 1.0, 0.0], [0.5, 0.0, 1.0], [1.0, 1.0, 0.0]], [0, 1, 0])
    """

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
        target_spec = _checked_target(target, weight, task, labels, balance)
        input_columns = _checked_inputs(inputs)
        work = check_work(sum(step.planning_work for step in steps))
        self._core = PipelineCore(PipelineSpec(tuple(copy.deepcopy(steps)), input_columns, target_spec, work))

    @property
    def steps(self) -> list[Step]:
        """A copy of the pipeline's steps."""
        return copy.deepcopy(list(self._core.spec.steps))

    @property
    def is_fitted(self) -> bool:
        """Whether the pipeline has learned all that it needs from a training table."""
        return self._core.is_fitted

    @property
    def labels(self) -> list[Any] | None:
        """The classes, in the order of a network's outputs, or None for a regression."""
        return self._core.labels

    @property
    def shape(self) -> Any:
        """The shape of one row of x, to give to `Input`. With several inputs, a dictionary of shapes."""
        shapes = {key: row_shape(list(columns.values())) for key, columns in self._core.plan.features.items()}
        return shapes.get(SINGLE_INPUT, shapes)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that a table must have to be predicted from."""
        return list(source_types(self._core.plan.prediction_outputs()))

    @strict
    def categories(self, column: str) -> list[Any]:
        """Return what each position of a OneHot column, or each code of Index or Tokenize, stands for.

        Args:
            column: The column's name after the last step.

        Returns:
            The categories, with None for the codes of padding and of unknown values. The list's length is
            the `input_dim` of an `Embedding`.

        Example:
            >>> ad.data.Pipeline([ad.data.Index()]).fit({"site": ["b", "a"]}).categories("site")
            [None, 'a', 'b']
        """
        graph = self._core.plan.graph
        encoded = [name for name, node in graph.columns.items() if node in graph.categories]
        if column not in encoded:
            raise AdamasError(f"{shown(column)} has no categories. Those that do are: {listed(encoded)}.")
        return list(graph.categories[graph.columns[column]])

    @strict
    def schemas(self, table: Any = None) -> list[pl.Schema]:
        """Return the Polars schema after each step, without reading any rows.

        An array whose length is still to be learned shows as a `List`.

        Args:
            table: A table or its schema. By default, the table that the pipeline was fitted on.

        Example:
            >>> pipeline = ad.data.Pipeline([ad.data.Drop("id"), ad.data.Standardize()])
            >>> [dict(schema) for schema in pipeline.schemas({"id": [7], "count": [3]})]
            [{'count': Int64}, {'count': Float64}]
        """
        return list((self._core.plan if table is None else self._plan_for(table)).schemas)

    @strict
    def fit(self, table: Any, *, distributed: bool = False) -> "Pipeline":
        """Return a new pipeline that has learned its statistics and categories from the training rows.

        The table is streamed, usually once, in memory that does not grow with its rows.

        Args:
            table: The training rows, from which everything is learned afresh. Or else the statistics that
                `measure` returned, from which the pipeline learns what they measured.
            distributed: Whether every rank of an MPI job passes the same files, and measures a share of them.

        Example:
            >>> pipeline = ad.data.Pipeline([ad.data.Standardize()])
            >>> pipeline.fit({"x": [1.0, 3.0]}).is_fitted, pipeline.is_fitted
            (True, False)
        """
        check_polars_usable()
        if flag("distributed", distributed):
            from adamas.distributed.pipelines import fit_on_files

            return pipeline_of(fit_on_files(self._core, table))
        if not isinstance(table, Statistics):
            return pipeline_of(self._core.fit(table))
        statistics = table
        if statistics.digest != self._core.digest():
            raise AdamasError("These statistics were measured by another pipeline.")
        plan = fitting.learn(self._plan_for(statistics.schema), statistics)
        return pipeline_of(self._core.with_plan(plan, statistics.conventions))

    @strict
    def measure(self, table: Any) -> Statistics:
        """Measure, in one pass over some of the training rows, what the pipeline has yet to learn.

        Args:
            table: Any part of the training rows.

        Returns:
            Statistics that add up with `+`, can be pickled, and can be given to `fit`. If the result of that
            is not yet `is_fitted`, measure and fit again with it.

        Example:
            >>> pipeline = ad.data.Pipeline([ad.data.MinMax()])
            >>> statistics = pipeline.measure({"x": [0.0, 1.0]}) + pipeline.measure({"x": [4.0]})
            >>> pipeline.fit(statistics).transform({"x": [2.0]}).collect().item()
            0.5
        """
        table = open_table(table)
        return fitting.measure(self._plan_for(table), table, self._core.digest())

    @strict
    def transform(self, table: Any) -> pl.LazyFrame:
        """Return the table after the last step, as a lazy Polars table.

        A pipeline that has nothing to learn needs no `fit` first.

        Args:
            table: The rows to transform. They may lack the target and the weight.

        Example:
            >>> pipeline = ad.data.Pipeline([ad.data.Derive("area", "side * side")])
            >>> pipeline.transform({"side": [2, 3]}).collect().rows()
            [(2, 4), (3, 9)]
        """
        core = self._core
        if core.latest_plan is None:
            table = open_table(table)
            # Images that have learned no scale take the nominal one of their type.
            learned = [{"image": None} if isinstance(step, LoadImages) else {} for step in core.spec.steps]
            core = core.with_plan(core.plan_for(table, [*learned, {}]), core.conventions)
        names = list(core.plan.graph.columns)
        try:
            return core.transform(table, names)
        except MissingColumnError as error:
            lacking = _lacking_targets(core.plan, error.present)
            if not lacking:
                raise
        return core.transform(table, [name for name in names if name not in lacking])

    @strict
    def arrays(self, table: Any) -> tuple[Any, ...]:
        """Transform a whole table into NumPy arrays in memory.

        Args:
            table: The rows to transform, with their targets.

        Returns:
            `(x, y)`, or `(x, y, weights)` if there are weights, or `(x,)` if there is no target. x has the
            shape `(rows, *shape)`, or is a dictionary for several inputs. Classes in y are numbered from 0.

        Example:
            >>> table = {"a": [1, 2], "b": [3, 4], "price": [0.5, 1.5]}
            >>> x, y = ad.data.Pipeline(target="price").fit(table).arrays(table)
            >>> x.tolist(), y.tolist()
            ([[1.0, 3.0], [2.0, 4.0]], [0.5, 1.5])
        """
        batches = list(self._core.bind_for_training(table).training_batches())
        if not batches:
            raise AdamasError("The table has no rows that the pipeline keeps.")
        return concatenate(batches).as_tuple()

    @strict
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the pipeline as JSON. A failure leaves any earlier file intact.

        Args:
            path: The file to write. An earlier pipeline there is replaced.
            overwrite: Whether to replace a file that is not a pipeline.

        Example:
            >>> ad.data.Pipeline([ad.data.Standardize()]).fit({"x": [1.0, 3.0]}).save("pipeline.json")
        """
        path = as_path(path, "a pipeline")
        check_writable(path, "pipeline.json")
        check_replaceable(path, "a pipeline", _is_pipeline_file, flag("overwrite", overwrite))
        record = self._core.to_json()
        indented = json.dumps(record, indent=1).encode()
        with failing_to(f"save {path}"), replacing(path) as file:
            file.write(indented if len(indented) <= MAX_BYTES else compact_json(record))

    @staticmethod
    @strict
    def load(path: str | os.PathLike[str]) -> "Pipeline":
        """Read a pipeline that `save` wrote. The file can run no code, and name no other file to read.

        Args:
            path: The JSON file.

        Example:
            >>> ad.data.Pipeline([ad.data.Log("mass")], target="kind").save("pipeline.json")
            >>> ad.data.Pipeline.load("pipeline.json")
            Pipeline([Log(columns=['mass'])], target=['kind'])
        """
        path = as_path(path, "a pipeline")
        with failing_to(f"load {path}"):
            return from_record(untrusted.read(path, MAX_BYTES))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._core.content() == other._core.content()

    def __hash__(self) -> int:
        return hash(self._core.digest())

    def __repr__(self) -> str:
        arguments = self._core.arguments().items()
        given = [f"{name}={value!r}" for name, value in arguments if value and value != "auto"]
        return f"Pipeline({', '.join([repr(self.steps), *given])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_record, (self._core.to_json(),)

    def _plan_for(self, table: Any) -> Plan:
        latest = self._core.latest_plan
        return self._core.plan_for(table, latest.learned if latest else None)


def core_of(pipeline: Pipeline) -> PipelineCore:
    """Return the interface through which the rest of the library uses a pipeline."""
    return pipeline._core


def pipeline_of(core: PipelineCore) -> Pipeline:
    pipeline = Pipeline.__new__(Pipeline)
    pipeline._core = core
    return pipeline


def from_record(record: object) -> Pipeline:
    """Make a pipeline from untrusted JSON. An error's message is a clause to follow "Cannot load FILE:"."""
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise AdamasError(f'it is not a pipeline, whose "format" is "{FORMAT}".')
    version = field(record, "version", int)
    if not 1 <= version <= versions.VERSION:
        raise AdamasError(
            f"its pipeline's format is version {version}, not 1 to {versions.VERSION}. Upgrade Adamas."
        )
    if unknown := record.keys() - {"format", "version", "steps", "schema", "learned", "reading", *_ARGUMENTS}:
        raise AdamasError(f"a pipeline has no field {shown(min(unknown))}.")
    steps = []
    work = 0
    for stored in list_of(record, "steps", dict, MAX_STEPS):
        steps.append(base.step_from_json(versions.upgraded_step(stored) if version == 1 else stored))
        work = check_work(work + steps[-1].planning_work)  # Parsing all their SQL first could take long.
    spec = core_of(Pipeline(steps, **{name: record[name] for name in _ARGUMENTS if name in record})).spec
    reading = optional(record, "reading", dict)
    conventions = None if reading is None else Conventions.from_json(reading)
    return pipeline_of(PipelineCore(spec, _stored_plan(record, spec), conventions, version))


def _stored_plan(record: dict[str, Any], spec: PipelineSpec) -> Plan | None:
    pairs = optional(record, "schema", list)
    if pairs is None:
        return None
    learned = list_of(record, "learned", dict, MAX_STEPS + 1)
    are_pairs = all(type(pair) is list and len(pair) == 2 for pair in pairs)
    if len(learned) != len(spec.steps) + 1 or not are_pairs:
        raise AdamasError("its schema, or what it learned, does not fit its steps.")
    schema = {check_text("A column's name", name): dtypes.from_json(dtype) for name, dtype in pairs}
    return Plan(spec, schema, learned)


def _checked_target(target: object, weight: object, task: str, labels: object, balance: bool) -> TargetSpec:
    task = base.choice("task", "auto", "classification", "regression", "none")("task", task)
    balance = flag("balance", balance)
    has_classes = labels is not None or balance
    if has_classes and task in ("regression", "none"):
        raise AdamasError(f'labels and balance are for classes, not for task="{task}".')
    if target is None and (weight is not None or has_classes):
        raise AdamasError("weight, labels and balance need a target.")
    spec = TargetSpec(
        or_none(check_names)("target", target) or [],
        or_none(check_text)("weight", weight),
        "classification" if has_classes else task,
        or_none(base.check_distinct)("labels", labels),
        balance,
    )
    if spec.weight in spec.columns:
        raise AdamasError(f"The column {shown(weight)} cannot be both the target and the weight.")
    return spec


def _checked_inputs(inputs: object) -> list[str] | dict[str, list[str]] | None:
    if isinstance(inputs, Mapping) and inputs:
        return {
            check_text("An input's name", key): check_names("inputs", names) for key, names in inputs.items()
        }
    return None if inputs is None else check_names("inputs", inputs)


def _lacking_targets(plan: Plan, present: Sequence[str]) -> list[str]:
    """Return the targets and weight that cannot be computed from a table that has only these columns."""
    available = {*present, *respelled(plan.schema, present, plan.schema)}
    targets = {name: column for name, column in plan.graph.columns.items() if name in plan.graph.roles}
    return [name for name, column in targets.items() if not available.issuperset(source_types([column]))]


def _is_pipeline_file(path: Path) -> bool:
    try:
        return field(untrusted.read(path, MAX_BYTES), "format", str) == FORMAT
    except AdamasError:
        return False
