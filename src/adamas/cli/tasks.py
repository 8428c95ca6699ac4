"""What the flags of `adamas train` and `adamas prepare` ask to learn, and from which rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from adamas import data
from adamas.arguments import one_of
from adamas.cli import defaults
from adamas.cli.terminal import tell
from adamas.data.frames import frames
from adamas.data.images import is_images
from adamas.data.pipeline.feeding import for_training
from adamas.data.pipeline.plan import absent
from adamas.data.pipeline.rows import listed
from adamas.data.pipeline.spelling import meaning
from adamas.data.pipeline.targets import FEW_NUMBERS
from adamas.data.summary import summarize
from adamas.errors import AdamasError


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


class Material:
    """The rows that have a target, and how to get a pipeline for some of them."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._labels: list[Any] | None = None
        one_of("task", task.task, dict.fromkeys(("auto", "classification", "regression")))
        self.is_images = is_images(task.sources)
        if self.is_images:
            self.table, self.target, self.is_classes = self._images(), "label", True
            return
        table = data.read_table(task.sources, **task.reading)
        names = table.collect_schema().names()
        if task.target is None:
            raise AdamasError(f"Say which column to predict, with --target. They are {listed(names, 40)}.")
        self.target, self._drop = task.target, [n for own in task.drop for n in _split(own, names)]
        for flag, own in (("--target", [task.target]), ("--weight", [task.weight]), ("--drop", self._drop)):
            if lacking := [name for name in own if name is not None and name not in names]:
                raise AdamasError(f"For {flag}, {absent(lacking[0], names)}")
        if both := {task.target, task.weight}.intersection(self._drop):
            raise AdamasError(
                f"{min(map(str, both))!r} is the target or the weight, so --drop cannot name it."
            )
        self.table, self.is_classes = with_targets(table, self.target), self._decide(table)

    def _images(self) -> pl.LazyFrame:
        task = self._task
        if task.target or task.weight or task.drop or task.task == "regression":
            raise AdamasError(
                "Images are classed by their folders, so --target, --weight and --drop do not apply."
            )
        if "label" not in (table := data.read_images(task.sources)).collect_schema():
            raise AdamasError("To learn from images, put each class's in a subfolder that is named for it.")
        return table

    def _decide(self, table: pl.LazyFrame) -> bool:
        summary, task = summarize(table.select(self.target)), self._task
        column = summary.columns[self.target]
        if column.missing == summary.rows:
            raise AdamasError(f"No row has a value for the target {self.target!r}.")
        is_few = column.is_whole and (column.distinct or FEW_NUMBERS + 1) <= FEW_NUMBERS
        is_quantity = (column.dtype.is_numeric() and not is_few) or column.dtype.is_nested()
        if task.task == "regression" or (task.task == "auto" and is_quantity and not task.balance):
            return False
        if column.distinct is None or (
            task.task == "auto" and column.distinct > max(summary.rows / 2, FEW_NUMBERS)
        ):
            raise AdamasError(
                f"The target {self.target!r} holds {column.dtype}, with too many values for classes. If it "
                "is a quantity, leave --balance out, and declare any words among its numbers with "
                "--missing."
            )
        self._labels = sorted(value for value, _ in column.frequent)
        if len(self._labels) < 2:
            raise AdamasError(
                f"The target {self.target!r} is {self._labels[0]!r} in every row: nothing to learn."
            )
        if not isinstance(self._labels[0], str):
            self._labels = self._as_spelled(self._labels)
        return True

    def _as_spelled(self, labels: list[Any]) -> list[Any]:
        """The reader made numbers of "+1" or "1.0", but predictions should come as the file had them."""
        options: dict[str, Any] = self._task.reading | {
            "columns": [self.target],
            "types": {self.target: pl.String},
        }
        spelled: dict[Any, str] = {}
        for frame in frames(data.read_table(self._task.sources, **options)):
            for text in frame[self.target].drop_nulls().unique(maintain_order=True):
                spelled.setdefault(meaning(text), text)
        texts = [spelled.get(meaning(label)) for label in labels]
        return labels if None in texts or texts == list(map(str, labels)) else texts

    def pipeline(self, rows: pl.LazyFrame) -> data.Pipeline:
        """Chosen by these rows, and not yet fitted."""
        task = self._task
        if self.is_images:
            return defaults.for_images(rows, task.image_size, task.skip_unreadable, task.balance)
        aim = {"target": self.target, "weight": task.weight, "balance": task.balance, "labels": self._labels}
        kind = "classification" if self.is_classes else "regression"
        return defaults.for_table(rows, self._drop, task.reading.get("missing", []), task=kind, **aim)


def _split(given: str, names: Sequence[str]) -> list[str]:
    return [given] if given in names else [name.strip() for name in given.split(",")]


def with_targets(table: pl.LazyFrame, target: str) -> pl.LazyFrame:
    values = pl.col(target).fill_nan(None) if table.collect_schema()[target].is_float() else pl.col(target)
    if not (count := sum(frame.to_series().null_count() for frame in frames(table.select(values)))):
        return table
    tell(f"Leaving out {count:,} row{'s' * (count > 1)} with no value for {target!r}.")
    return table.filter(values.is_not_null())


def further_rows(sources: Sequence[str], pipeline: data.Pipeline, reading: dict[str, Any]) -> pl.LazyFrame:
    """Rows with targets, for a pipeline that was fitted on others."""
    table, flow = pipeline._bound(list(sources), for_training, None, reading)
    target = flow.declared.aim.target[0]
    return with_targets(table, target) if target in table.collect_schema() else table
