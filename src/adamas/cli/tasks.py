"""What the flags of `adamas train` and `adamas prepare` ask to learn, and from which rows."""

import warnings
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from adamas import data
from adamas.arguments import one_of
from adamas.cli import defaults
from adamas.cli.labelled import Labelled
from adamas.cli.terminal import tell
from adamas.data.division import Division
from adamas.data.frames import frames
from adamas.data.images import is_images
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import absent
from adamas.data.pipeline.rows import listed
from adamas.data.pipeline.spelling import meaning
from adamas.data.pipeline.tables import check_has, own_images
from adamas.data.pipeline.targets import FEW_NUMBERS
from adamas.data.shards.folder import is_shards
from adamas.data.summary import ColumnSummary, summarize
from adamas.data.tables.reader import read_own
from adamas.errors import AdamasError, DataWarning
from adamas.ranks.apart import on_each, on_first
from adamas.ranks.group import ALONE, Ranks

_MAY_MEAN_UNKNOWN = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")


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

    def __init__(
        self, task: Task, group: str | None = None, time: str | None = None, ranks: Ranks = ALONE
    ) -> None:
        """`group` and `time` are columns that a split will go by. Each rank gets its own rows."""
        self._task, self._ranks, self._division = task, ranks, Division(ranks)
        self._labels: list[Any] | None = None
        one_of("task", task.task, dict.fromkeys(("auto", "classification", "regression")))
        if any(map(is_shards, task.sources)):
            raise AdamasError("Shards are prepared already. Give one folder of them alone, to adamas train.")
        self.is_images = on_first(ranks, "looking at files", lambda: is_images(task.sources))
        if self.is_images:
            self.rows, self.target, self.is_classes = Labelled(self._images(), None, ranks), "label", True
            return
        if task.image_size is not None or task.skip_unreadable:
            raise AdamasError("--image-size and --skip-unreadable are for images, but this is a table.")
        table = read_own(task.sources, self._division, **task.reading)
        names = table.collect_schema().names()
        check_has(plain := dict.fromkeys(names, pl.Float64()), plain)  # For names that Polars would expand.
        if task.target is None:
            raise AdamasError(f"Say which column to predict, with --target. They are {listed(names, 40)}.")
        self.target, self._drop = task.target, [n for own in task.drop for n in _split(own, names)]
        named = [("--target", task.target), ("--weight", task.weight), ("--group", group), ("--time", time)]
        for flag, name in (*named, *(("--drop", name) for name in self._drop)):
            if name is not None and name not in names:
                raise AdamasError(f"For {flag}, {absent(name, names)}")
        if both := {task.target, task.weight}.intersection(self._drop):
            raise AdamasError(
                f"{min(map(str, both))!r} is the target or the weight, so --drop cannot name it."
            )
        if task.weight and not (dtype := table.collect_schema()[task.weight]).is_numeric():
            raise AdamasError(f"--weight needs numbers, but {task.weight!r} holds {dtype}.")
        if group == task.target:
            raise AdamasError("--group cannot name the target, or whole classes would be held out.")
        if group is not None and group not in (task.weight, *self._drop):
            tell(f"Leaving out {group!r}: the held-out groups are new to the network.")
            self._drop.append(group)
        self.is_classes, self.rows = self._decide(table), Labelled(table, self.target, ranks)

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

    def _decide(self, table: pl.LazyFrame) -> bool:
        summary, task = summarize(table.select(self.target), self._ranks, defaults.WATCHED), self._task
        column = summary.columns[self.target]
        if column.missing == summary.rows:
            raise AdamasError(f"No row has a value for the target {self.target!r}.")
        self._check_target(column)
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
        if not isinstance(self._labels[0], str):
            self._labels = self._as_spelled(self._labels)
        return True

    def _check_target(self, column: ColumnSummary) -> None:
        dtype, task, name = kinds.usual(column.dtype), self._task, self.target
        if not (kinds.is_feature(dtype) or kinds.is_text(dtype)) or isinstance(dtype, pl.List):
            raise AdamasError(f"A target is a number, text or a boolean, but {name!r} holds {column.dtype}.")
        if column.distinct == 1:
            raise AdamasError(
                f"The only value of the target {name!r} is {column.frequent[0][0]!r}: nothing to learn."
            )
        if task.task == "regression" and kinds.is_text(dtype):
            raise AdamasError(
                f"A regression needs numbers, but {name!r} holds text. Declare any words among its numbers "
                "with --missing."
            )
        if task.task == "regression" and task.balance:
            raise AdamasError("--balance is for classes, so it cannot go with --task regression.")
        if (task.task == "classification" or task.balance) and dtype.is_nested():
            raise AdamasError(f"A class is one value, but {name!r} holds {column.dtype}.")
        words = (value for value, _ in column.frequent if value in _MAY_MEAN_UNKNOWN)
        if (marker := next(words, defaults.marker_of(column))) is not None:
            spelled = repr(marker) if isinstance(marker, str) else f"{marker:g}"
            warnings.warn(
                f"The target {name!r} holds {spelled}, which will be learned like any other value. If it "
                f"means unknown, leave those rows out with --missing {spelled}.",
                DataWarning,
                stacklevel=2,
            )

    def _as_spelled(self, labels: list[Any]) -> list[Any]:
        """The reader made numbers of "+1" or "1.0", but predictions should come as the file had them."""
        options: dict[str, Any] = self._task.reading | {
            "columns": [self.target],
            "types": {self.target: pl.String},
        }
        table = read_own(self._task.sources, self._division, **options)

        def spell_own() -> dict[Any, str]:
            own: dict[Any, str] = {}
            for frame in frames(table):
                for text in frame[self.target].drop_nulls().unique(maintain_order=True):
                    own.setdefault(meaning(text), text)
            return own

        spelled = ChainMap(*on_each(self._ranks, "reading labels", spell_own))
        texts = [spelled.get(meaning(label)) for label in labels]
        written = pl.Series(labels).cast(pl.String).to_list()
        return labels if None in texts or texts == written else texts

    def pipeline(self, rows: pl.LazyFrame) -> data.Pipeline:
        """Chosen by these rows, and not yet fitted."""
        task = self._task
        if self.is_images:
            return defaults.for_images(rows, task.image_size, task.skip_unreadable, task.balance, self._ranks)
        aim = {"target": self.target, "weight": task.weight, "balance": task.balance, "labels": self._labels}
        kind = "classification" if self.is_classes else "regression"
        return defaults.for_table(
            rows, self._drop, task.reading.get("missing", []), self._ranks, task=kind, **aim
        )


def _split(given: str, names: Sequence[str]) -> list[str]:
    return [given] if given in names else [name.strip() for name in given.split(",")]
