"""Reading a task's table or images, checking the task against them, and choosing a pipeline."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from adamas.arguments import one_of
from adamas.auto import target as target_checks
from adamas.auto.labelled import LabelledRows, labelled_rows
from adamas.auto.leaks import warn_of_leaks
from adamas.auto.pipelines import TablePipelineBuilder, image_pipeline
from adamas.auto.roles import assign_roles, format_roles, used_columns
from adamas.auto.task import RANDOM_FIFTH, Holdout, LearningTask
from adamas.data.pipeline.lookup import canonical_value
from adamas.data.pipeline.messages import listed, no_such_column
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.reading import check_columns
from adamas.data.scanner import LOCAL, TableScanner
from adamas.data.shards.folder import is_shards
from adamas.data.summary import ColumnSummary, Summary
from adamas.data.tables.column_names import misspellings
from adamas.data.tables.table import Table, frames, from_frames
from adamas.errors import AdamasError

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PipelineChoice:
    rows: LabelledRows
    pipeline: Pipeline
    """It is not fitted yet, so that it can be fitted on the training rows alone."""
    features: list[str]
    """The columns that the network learns from."""


def choose_pipeline(
    task: LearningTask, holdout: Holdout = RANDOM_FIFTH, scanner: TableScanner = LOCAL
) -> PipelineChoice:
    """Choose a pipeline for a table or for images. Of `holdout`, only the columns that it names matter."""
    one_of("task", task.kind, dict.fromkeys(("auto", "classification", "regression")))
    if any(map(is_shards, task.sources)):
        raise AdamasError("Shards are prepared already. Give one folder of them alone, to adamas train.")
    if scanner.is_images(task.sources):
        return _choose_for_images(task, scanner)
    if task.image_size is not None or task.skip_unreadable:
        raise AdamasError("--image-size and --skip-unreadable are for images, but this is a table.")
    return _TableAnalysis(task, holdout, scanner).choose()


def _choose_for_images(task: LearningTask, scanner: TableScanner) -> PipelineChoice:
    if task.target or task.weight or task.drop or task.read_options or task.kind == "regression":
        raise AdamasError(
            "Images are classed by their folders, so --target, --weight, --drop and other flags for "
            "tables do not apply."
        )
    table = Table.of(scanner.open_table_or_images(task.sources, {}), is_ordered=True)
    if "label" not in table.collect_schema():
        raise AdamasError("To learn from images, put each class's in a subfolder that is named for it.")
    usual_size, is_grey = scanner.probe_images(table)
    return PipelineChoice(LabelledRows(table), image_pipeline(task, usual_size, is_grey), ["path"])


def _checked_target(task: LearningTask, holdout: Holdout, schema: pl.Schema) -> str:
    """Check every column that the task or the holdout names, and return the target's name."""
    names = schema.names()
    dropped = task.dropped_columns(names)
    as_numbers = dict.fromkeys(names, pl.Float64())
    check_columns(as_numbers, as_numbers)  # This refuses a name that Polars would take for a pattern.
    if task.target is None:
        raise AdamasError(f"Say which column to predict, with --target. They are {listed(names, 40)}.")
    named = {
        "--target": task.target,
        "--weight": task.weight,
        "--group": holdout.group,
        "--time": holdout.time,
    }
    for flag, name in [*named.items(), *(("--drop", name) for name in dropped)]:
        if name is not None and name not in names:
            raise AdamasError(f"For {flag}, {no_such_column(name, names)}")
    if needed := [name for name in dropped if name in (task.target, task.weight)]:
        raise AdamasError(f"{min(needed)!r} is the target or the weight, so --drop cannot name it.")
    if task.weight and not schema[task.weight].is_numeric():
        raise AdamasError(f"--weight needs numbers, but {task.weight!r} holds {schema[task.weight]}.")
    if holdout.group == task.target:
        raise AdamasError("--group cannot name the target, or whole classes would be held out.")
    if task.roles.get(task.target, "number") not in ("number", "category"):
        raise AdamasError(f"The target {task.target!r} can have the --type number or category.")
    return task.target


def _with_replacements(table: Table, column: str, replacements: Mapping[str, str]) -> Table:
    """Replace values in one column. Unlike a query, this keeps each row's file and line, and the order."""

    def read(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        for frame in frames(table, columns=columns):
            yield frame.with_columns(frame[column].replace(replacements)) if column in frame else frame

    return from_frames(
        table.collect_schema(),
        read,
        conventions=table.conventions,
        is_ordered=table.is_ordered,
        place=table.place,
    )


class _TableAnalysis:
    """Choosing a pipeline for one table, in three passes: over the target, the other columns and a sample."""

    def __init__(self, task: LearningTask, holdout: Holdout, scanner: TableScanner) -> None:
        self._task, self._holdout, self._scanner = task, holdout, scanner
        # Parquet and its like keep their writer's types, which may be text for prices or dates.
        options = {**task.read_options, "unused": [*task.drop, *task.dropped_columns([])], "parse_text": True}
        self._table = scanner.open_table(task.sources, options)
        self._target = _checked_target(task, holdout, self._table.collect_schema())

    def choose(self) -> PipelineChoice:
        task, target, scanner = self._task, self._target, self._scanner
        names = self._table.collect_schema().names()
        target_summary = self._correct_and_summarize_target()
        rows = labelled_rows(self._table, target, target_summary)
        labels = self._class_labels(target_summary)

        descriptions = {self._holdout.group: "group, left out", task.weight: "weight"}
        descriptions |= dict.fromkeys(task.dropped_columns(names), "left out by --drop")
        descriptions[target] = "target, a quantity" if labels is None else f"target, {len(labels):,} classes"
        candidates = [name for name in names if name not in descriptions]
        summary = scanner.summarize(rows.table.only(candidates), find_repeats=False)
        roles = assign_roles(summary, task.roles, self._holdout.time)
        features = used_columns(roles)
        for name in features:
            self._check_finite(name, summary.columns[name])
        builder = TablePipelineBuilder(rows.table, summary, roles, scanner)
        for name, role in roles.items():
            descriptions[name] = role.describe(builder.notes.get(name))
        _logger.info(format_roles({name: descriptions[name] for name in names}))
        pipeline = builder.build(task, target, labels)

        sortable = [
            name
            for name, role in roles.items()
            if role.kind in ("number", "category", "date") and not summary.columns[name].dtype.is_nested()
        ]
        warn_of_leaks(rows.table, summary.rows, sortable, target, labels is not None, scanner)
        return PipelineChoice(rows, pipeline, features)

    def _correct_and_summarize_target(self) -> Summary:
        """Summarise the target, once any label with a stray space or capital has been corrected."""
        target = self._target
        summary = self._scanner.summarize(self._table.only([target]))
        if target in self._task.roles or summary.columns[target].dtype != pl.String:
            return summary
        corrections = misspellings(dict(summary.columns[target].frequent))
        if not corrections:
            return summary
        changes = ", ".join(f"{old!r} as {new!r}" for old, new in corrections.items())
        _logger.info(f"Reading the labels {changes}.")
        self._table = _with_replacements(self._table, target, corrections)
        return self._scanner.summarize(self._table.only([target]))

    def _class_labels(self, summary: Summary) -> list[Any] | None:
        """Check the target's values, and return its classes in order, or None if it is a quantity."""
        task, target = self._task, self._target
        column = summary.columns[target]
        rows = summary.rows - column.missing
        if not rows:
            raise AdamasError(f"No row has a value for the target {target!r}.")
        kind = task.kind
        if kind == "auto" and target in task.roles:
            kind = "regression" if task.roles[target] == "number" else "classification"
        is_classification = target_checks.is_classification(target, column, rows, kind, task.balance)
        self._check_finite(target, column)
        if target not in task.roles:
            target_checks.check_values(target, column, rows, is_classification, self._locate_target)
        if not is_classification:
            return None
        labels = sorted(value for value, _ in column.frequent)
        return labels if isinstance(labels[0], str) else self._as_written(labels)

    def _as_written(self, labels: list[Any]) -> list[Any]:
        """Return the labels as the files spell them, where the reader has made numbers of "+1" or "1.0"."""
        options = {**self._task.read_options, "columns": [self._target], "types": {self._target: pl.String}}
        spellings: dict[Any, str] = {}
        for text in self._scanner.distinct_values(self._scanner.open_table(self._task.sources, options)):
            spellings.setdefault(canonical_value(text), text)
        written = [spellings.get(canonical_value(label)) for label in labels]
        is_usual = written == pl.Series(labels).cast(pl.String).to_list()
        return labels if is_usual or None in written else written

    def _check_finite(self, name: str, column: ColumnSummary) -> None:
        if column.infinite:
            place = "In a list" if column.dtype.is_nested() else self._locate(pl.col(name).is_infinite())
            raise AdamasError(
                f"{place}: the column {name!r} has an infinite value. Mend it, or make such values missing "
                "with --missing inf --missing -inf."
            )

    def _locate_target(self, value: Any) -> str:
        return self._locate(
            pl.col(self._target).cast(pl.String if isinstance(value, str) else pl.Float64) == value
        )

    def _locate(self, condition: pl.Expr) -> str:
        return self._scanner.locate(self._table, condition) or "In one row"
