"""What the flags of `adamas train` and `adamas prepare` ask to learn, and from which rows."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl

from adamas import data
from adamas.arguments import one_of
from adamas.auto import pipelines, target
from adamas.auto.leaks import warn_of_leaks
from adamas.auto.roles import roles_of, used_columns
from adamas.cli.labelled import Labelled
from adamas.cli.terminal import printable, tell
from adamas.data.images import is_images
from adamas.data.pipeline.plan import absent
from adamas.data.pipeline.rows import listed
from adamas.data.pipeline.spelling import meaning
from adamas.data.pipeline.tables import check_has, own_images
from adamas.data.shards.folder import is_shards
from adamas.data.summary import ColumnSummary, summarize
from adamas.data.tables.column_names import misspellings
from adamas.data.tables.csv import (
    Conventions,
    CsvOptions,
    conventions_of,
    infer_parsers,
    place_of_row,
    with_conventions,
)
from adamas.data.tables.frames import frames, from_frames
from adamas.data.tables.reader import read_own
from adamas.distributed.division import Division
from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup

_MOST_LINES = 100


@dataclass(frozen=True)
class Task:
    sources: Sequence[str]
    target: str | None
    weight: str | None
    balance: bool
    drop: Sequence[str]
    task: str
    image_size: int | None
    skip_unreadable: bool
    reading: dict[str, Any]
    roles: Mapping[str, str]
    """The roles that --type gives, by column."""

    def dropped(self, names: Sequence[str]) -> list[str]:
        """The columns that --drop names. A comma separates several, unless it is part of one of `names`."""
        return [n for own in self.drop for n in ([own] if own in names else map(str.strip, own.split(",")))]


class Material:
    """The rows that have a target, and a pipeline for them that is not yet fitted."""

    features: list[str]
    """The columns that the network learns from."""

    def __init__(
        self,
        task: Task,
        group: str | None = None,
        time: str | None = None,
        ranks: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        """`group` and `time` are columns that a split will go by. Each rank gets its own rows."""
        self._task, self._ranks, self._division = task, ranks, Division(ranks)
        one_of("task", task.task, dict.fromkeys(("auto", "classification", "regression")))
        if any(map(is_shards, task.sources)):
            raise AdamasError("Shards are prepared already. Give one folder of them alone, to adamas train.")
        if ranks.on_first("looking at files", lambda: is_images(task.sources)):
            self.rows, self.features = Labelled(self._images(), None, ranks), ["path"]
            self.pipeline = pipelines.for_images(
                self.rows.table, task.image_size, task.skip_unreadable, task.balance, ranks
            )
            return
        if task.image_size is not None or task.skip_unreadable:
            raise AdamasError("--image-size and --skip-unreadable are for images, but this is a table.")
        self._table, conventions = self._read()
        self._target = self._checked_flags(group, time)
        self._respell_labels()
        self.rows = Labelled(self._table, self._target, ranks)
        with_conventions(self.rows.table, conventions)
        self.pipeline = self._for_table(group, time)

    def _read(self) -> tuple[pl.LazyFrame, Conventions | None]:
        """The table, and what reading it showed of how it is written."""
        task = self._task
        reading: dict[str, Any] = task.reading | {"unused": [*task.drop, *task.dropped([])]}
        table = self._file_rows = read_own(task.sources, self._division, **reading)
        schema, conventions = table.collect_schema(), conventions_of(table)
        # Parquet and its like keep whatever types their writer gave, which may be text for prices or dates.
        typed = {*(conventions.types if conventions else ()), *task.roles, *reading["unused"]}
        if not (
            texts := [name for name, dtype in schema.items() if dtype == pl.String and name not in typed]
        ):
            return table, conventions
        known = {field.name for field in fields(CsvOptions)}
        options = CsvOptions(**{name: value for name, value in reading.items() if name in known})
        place = partial(place_of_row, table)
        parsers = infer_parsers(frames(table, columns=texts), options, place, self._ranks)

        def parsed(names: list[str] | None) -> Iterator[pl.DataFrame]:
            return map(parsers.convert, frames(table, columns=names))

        learned = conventions.with_columns(parsers.conventions) if conventions else parsers.conventions
        return from_frames(pl.Schema(schema | parsers.schema), parsed), learned

    def _checked_flags(self, group: str | None, time: str | None) -> str:
        """The target's name, once the flags that name columns are known to be sound."""
        task, schema = self._task, self._table.collect_schema()
        names, drop = schema.names(), task.dropped(schema.names())
        check_has(plain := dict.fromkeys(names, pl.Float64()), plain)  # For names that Polars would expand.
        if task.target is None:
            raise AdamasError(f"Say which column to predict, with --target. They are {listed(names, 40)}.")
        named = [("--target", task.target), ("--weight", task.weight), ("--group", group), ("--time", time)]
        for flag, name in (*named, *(("--drop", name) for name in drop)):
            if name is not None and name not in names:
                raise AdamasError(f"For {flag}, {absent(name, names)}")
        if both := {task.target, task.weight}.intersection(drop):
            raise AdamasError(
                f"{min(map(str, both))!r} is the target or the weight, so --drop cannot name it."
            )
        if task.weight and not schema[task.weight].is_numeric():
            raise AdamasError(f"--weight needs numbers, but {task.weight!r} holds {schema[task.weight]}.")
        if group == task.target:
            raise AdamasError("--group cannot name the target, or whole classes would be held out.")
        if task.roles.get(task.target, "number") not in ("number", "category"):
            raise AdamasError(f"The target {task.target!r} can have the --type number or category.")
        return task.target

    def _respell_labels(self) -> None:
        """Correct labels with a stray space or capital, before the rows are stratified by label."""
        name = self._target
        if name in self._task.roles or self._table.collect_schema()[name] != pl.String:
            return
        counts = dict(summarize(self._table.select(name), self._ranks).columns[name].frequent)
        if usual := misspellings(counts):
            tell("Reading the labels " + ", ".join(f"{old!r} as {new!r}" for old, new in usual.items()) + ".")
            self._table = self._table.with_columns(pl.col(name).replace(usual))

    def _images(self) -> pl.LazyFrame:
        task = self._task
        if task.target or task.weight or task.drop or task.reading or task.task == "regression":
            raise AdamasError(
                "Images are classed by their folders, so --target, --weight, --drop and other flags for "
                "tables do not apply."
            )
        if "label" not in (table := own_images(task.sources, self._division)).collect_schema():
            raise AdamasError("To learn from images, put each class's in a subfolder that is named for it.")
        return table

    def _for_table(self, group: str | None, time: str | None) -> data.Pipeline:
        task, table, names = self._task, self.rows.table, self._table.collect_schema().names()
        labels = self._labels()
        fixed = {group: "group, left out", task.weight: "weight"}
        fixed |= dict.fromkeys(task.dropped(names), "left out by --drop")
        fixed[self._target] = "target, a quantity" if labels is None else f"target, {len(labels):,} classes"
        others = table.select(name for name in names if name not in fixed)
        summary = summarize(others, self._ranks, find_repeats=False)
        roles = roles_of(summary, task.roles, time)
        self.features = used_columns(roles)
        for name in self.features:
            self._check_finite(name, summary.columns[name])
        steps = pipelines.TableSteps(table, summary, roles, self._ranks)
        _print_roles(
            {name: fixed.get(name) or roles[name].described(steps.notes.get(name)) for name in names}
        )
        pipeline = steps.pipeline(
            task.reading.get("missing", []),
            target=self._target,
            weight=task.weight,
            balance=task.balance,
            labels=labels,
            task="regression" if labels is None else "classification",
        )
        plain = [
            name
            for name, role in roles.items()
            if role.kind in ("number", "category", "date") and not summary.columns[name].dtype.is_nested()
        ]
        warn_of_leaks(table, summary.rows, plain, self._target, labels is not None, self._ranks)
        return pipeline

    def _labels(self) -> list[Any] | None:
        """The target's classes, or None if it is a quantity."""
        task, name = self._task, self._target
        summary = summarize(self.rows.table.select(name), self._ranks)
        if not summary.rows:
            raise AdamasError(f"No row has a value for the target {name!r}.")
        column, kind = summary.columns[name], task.task
        if kind == "auto" and name in task.roles:
            kind = "regression" if task.roles[name] == "number" else "classification"
        is_classes = target.is_classification(name, column, summary.rows, kind, task.balance)
        self._check_finite(name, column)
        if name not in task.roles:
            target.check_values(name, column, summary.rows, is_classes, self._place_of_target)
        if not is_classes:
            return None
        labels = sorted(value for value, _ in column.frequent)
        return labels if isinstance(labels[0], str) else self._as_spelled(labels)

    def _check_finite(self, name: str, column: ColumnSummary) -> None:
        if column.infinite:
            place = "In a list" if column.dtype.is_nested() else self._place_of(pl.col(name).is_infinite())
            raise AdamasError(
                f"{place}: the column {name!r} has an infinite value. Mend it, or make such values missing "
                "with --missing inf --missing -inf."
            )

    def _place_of_target(self, value: Any) -> str:
        values = pl.col(self._target).cast(pl.String if isinstance(value, str) else pl.Float64)
        return self._place_of(values == value)

    def _place_of(self, condition: pl.Expr) -> str:
        """The file and the line of the first row that meets the condition."""

        def own_place() -> str | None:
            rows = self._table.select(pl.arg_where(condition).head(1)).collect()
            return place_of_row(self._file_rows, rows.item()) if rows.height else None

        return next(filter(None, self._ranks.on_each("finding a row", own_place)), "In one row")

    def _as_spelled(self, labels: list[Any]) -> list[Any]:
        """The reader made numbers of "+1" or "1.0", but predictions should come as the file had them."""
        options: dict[str, Any] = self._task.reading | {
            "columns": [self._target],
            "types": {self._target: pl.String},
        }
        table = read_own(self._task.sources, self._division, **options)

        def spell_own() -> dict[Any, str]:
            own: dict[Any, str] = {}
            for frame in frames(table):
                for text in frame[self._target].drop_nulls().unique(maintain_order=True):
                    own.setdefault(meaning(text), text)
            return own

        spelled = ChainMap(*self._ranks.on_each("reading labels", spell_own))
        texts = [spelled.get(meaning(label)) for label in labels]
        written = pl.Series(labels).cast(pl.String).to_list()
        return labels if None in texts or texts == written else texts


def _print_roles(roles: Mapping[str, str]) -> None:
    """A line for each column. In a wide table, neighbours with the same role share one."""
    lines = list(roles.items())
    if len(lines) > _MOST_LINES:
        runs = [(list(run), role) for role, run in groupby(roles, roles.get)]
        lines = [(f"{run[0]} to {run[-1]}" if run[1:] else run[0], str(role)) for run, role in runs]
    width = min(max(len(name) for name, _ in lines), 40)
    tell(
        "The columns have these roles. Change one with --type COLUMN=number|category|text|date|id."
        + "".join(f"\n  {printable(name):{width}}  {role}" for name, role in lines)
    )
