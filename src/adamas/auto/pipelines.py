"""Building the pipeline for a table whose columns have their roles, or for images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas import data
from adamas.auto.markers import columns_by_marker
from adamas.auto.roles import FEW_VALUES, MANY_CATEGORIES, Role, name_order, used_columns
from adamas.auto.task import LearningTask
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.steps.base import Step
from adamas.data.scanner import TableScanner
from adamas.data.summary import ColumnSummary, Lengths, Summary
from adamas.data.tables.table import Table
from adamas.data.text.words import UNSPACED_SCRIPTS, character_class
from adamas.errors import AdamasError

_NUMBERS = "numbers"
"""The name of the network's input for all the columns that need no embedding."""
_MAX_LIST_LENGTH = 10_000
_WORDS_ALWAYS_KEPT = 1_000
_MAX_IMAGE_SIDE = 64


class TablePipelineBuilder:
    """Sorts the columns by the steps that they need, so that `build` can make one step of each kind.

    `notes` says, for the user, what happens to a column beyond what its role implies.
    """

    def __init__(
        self, table: Table, summary: Summary, roles: Mapping[str, Role], scanner: TableScanner
    ) -> None:
        self.notes: dict[str, str] = {}
        self._table, self._rows, self._scanner = table, summary.rows, scanner
        self._schema = table.collect_schema()
        self._features = {name: summary.columns[name] for name in used_columns(roles)}
        self._markers = columns_by_marker(self._features)
        self._date_steps: list[Step] = []
        self._scaled: dict[bool, list[str]] = {False: [], True: []}
        """The columns to scale, keyed by whether later values are clamped to the training rows' range."""
        self._imputed: dict[bool, list[str]] = {False: [], True: []}
        """The columns to impute, keyed by whether they get an indicator of missing values."""
        self._one_hot: list[str] = []
        self._padded: dict[tuple[str, Lengths], list[str]] = defaultdict(list)
        """The list columns, grouped by their names' prefix and their lengths."""
        self._embedding_steps: list[Step] = []
        self._embedded: dict[str, list[str]] = {}
        """The column of each input that goes through an embedding."""
        adders = {
            "number": self._add_number,
            "list": self._add_list,
            "date": self._add_date,
            "category": self._add_category,
            "text": self._add_text,
        }
        for name, column in self._features.items():
            adders[roles[name].kind](name, column)

    def build(self, task: LearningTask, target: str, labels: list[Any] | None) -> data.Pipeline:
        """Return the unfitted pipeline. `labels` are the target's classes, or None for a quantity."""
        steps = self._steps(task, target, is_regression=labels is None)
        schemas = data.Pipeline(steps, target=target, weight=task.weight).schemas(self._table)
        not_numbers = {target, task.weight, *(name for (name,) in self._embedded.values())}
        numbers = sorted(
            (name for name in (schemas[-1] if schemas else ()) if name not in not_numbers), key=name_order
        )
        if not numbers and not self._embedded:
            raise AdamasError(
                "No column is left to learn from. To use one that was left out, give it a --type."
            )
        named_inputs = {_NUMBERS: numbers, **self._embedded} if numbers else self._embedded
        return data.Pipeline(
            steps,
            inputs=named_inputs if self._embedded else numbers,
            target=target,
            weight=task.weight,
            balance=task.balance,
            labels=labels,
            task="regression" if labels is None else "classification",
        )

    def _steps(self, task: LearningTask, target: str, *, is_regression: bool) -> list[Step]:
        steps: list[Step] = []
        if missing := task.read_options.get("missing"):
            steps.append(data.Missing([*missing, *_numbers_in(missing)]))
        needed = {*self._features, target, task.weight}
        if unused := [name for name in self._schema if name not in needed]:
            steps.append(data.Drop(unused))
        steps += [data.Missing(marker, names) for marker, names in self._markers.items()]
        steps += self._date_steps
        steps += [data.RobustScale(names, clamp=clamp) for clamp, names in self._scaled.items() if names]
        steps += [data.Impute(names, 0, indicator=flag) for flag, names in self._imputed.items() if names]
        if is_regression:
            steps.append(data.Standardize(target))
        if self._one_hot:
            steps.append(data.OneHot(self._one_hot))
        steps += [data.Pad(names, max(lengths.max, 1)) for (_, lengths), names in self._padded.items()]
        return steps + self._embedding_steps

    def _add_number(self, name: str, column: ColumnSummary) -> None:
        if dtypes.is_number(column.dtype):
            # A column of few values, such as a year, gives no evidence of what happens beyond them.
            has_few_values = 0 < (column.distinct or 0) <= FEW_VALUES
            self._scaled[has_few_values].append(name)
        elif column.dtype.is_nested():
            return
        markers = [end for end in (column.min, column.max) if name in self._markers.get(end, ())]
        if markers:
            self.notes[name] = ", ".join(f"{marker:.9g} is missing" for marker in markers)
        self._impute(name, wants_indicator=bool(markers or column.missing) and not column.dtype.is_nested())

    def _impute(self, name: str, *, wants_indicator: bool) -> None:
        self._imputed[wants_indicator and f"{name}_missing" not in self._schema].append(name)

    def _add_list(self, name: str, column: ColumnSummary) -> None:
        assert column.lengths is not None
        if column.lengths.max > _MAX_LIST_LENGTH:
            raise AdamasError(
                f"The column {shown(name)} has a list of {column.lengths.max:,} values, past the limit of "
                f"{_MAX_LIST_LENGTH:,}. Shorten its lists, or leave it out with --drop."
            )
        self._add_number(name, column)
        self.notes[name] = f"up to {column.lengths.max:,} numbers"
        # Lists such as Jet_Px and Jet_Py describe the same objects, and share one mask.
        self._padded[name.partition("_")[0], column.lengths].append(name)

    def _add_date(self, name: str, column: ColumnSummary) -> None:
        parts = [part for part in self._varying_parts(name, column) if f"{name}_{part}" not in self._schema]
        self._date_steps.append(data.DateParts(name, parts))
        self.notes[name] = ", ".join(parts) or "no part of it is new, so it is left out"
        for part in parts:
            self._scaled[part != "seconds"].append(f"{name}_{part}")
            self._impute(f"{name}_{part}", wants_indicator=bool(column.missing) and part == parts[0])

    def _varying_parts(self, name: str, column: ColumnSummary) -> list[str]:
        """Return the parts of a date that are worth learning from. One that hardly varies teaches nothing."""
        if column.dtype == pl.Duration:
            return ["seconds"]
        calendar = [] if column.dtype == pl.Time else ["year", "month", "day", "weekday"]
        parts = calendar if column.dtype == pl.Date else [*calendar, "hour", "minute", "second"]
        table = data.Pipeline([data.DateParts(name, parts)]).transform(self._table.only([name]))
        summaries = self._scanner.summarize(table).columns.values()
        limit = 0.99 * (self._rows - column.missing)
        varying = [
            part for part, summary in zip(parts, summaries, strict=True) if summary.frequent[0][1] < limit
        ]
        if "day" not in varying:
            varying = [part for part in varying if part != "weekday"]
        coarse = [part for part in varying if part not in ("minute", "second")]
        return coarse if set(coarse) - {"hour"} else varying

    def _add_category(self, name: str, column: ColumnSummary) -> None:
        count = column.estimated_distinct
        self.notes[name] = f"about {count:,} values" if column.distinct is None else f"{count:,} values"
        if count <= MANY_CATEGORIES:
            self._one_hot.append(name)
        else:
            self._add_embedded("category", name, data.Index(name))

    def _add_text(self, name: str, column: ColumnSummary) -> None:
        lengths, counts = np.array(sorted(column.word_counts.items())).T
        percentile_99 = lengths[np.searchsorted(counts.cumsum(), 0.99 * counts.sum())]
        words = int(max(min(lengths[-1], max(percentile_99, _WORDS_ALWAYS_KEPT)), 1))
        self.notes[name] = f"up to {words:,} words"
        if words < lengths[-1]:
            self.notes[name] += f", which cuts {counts[lengths > words].sum():,} rows"
        # A word of an unspaced script is several characters, so longer runs of them are needed.
        values = pl.Series([value for value, _ in column.sample], dtype=pl.String)
        ngrams = 3 if values.str.contains(character_class(UNSPACED_SCRIPTS)).sum() > len(values) / 2 else 2
        self._add_embedded("text", name, data.Tokenize(name, ngrams * words, most=100_000, ngrams=ngrams))

    def _add_embedded(self, kind: str, name: str, step: Step) -> None:
        """Give the column an input of its own, such as text_1."""
        number = 1 + sum(input_name.startswith(kind) for input_name in self._embedded)
        self._embedded[f"{kind}_{number}"] = [name]
        self._embedding_steps.append(step)


def _numbers_in(markers: Sequence[str]) -> list[float]:
    numbers = pl.Series(markers, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return numbers.filter(numbers.is_finite()).to_list()


def image_pipeline(task: LearningTask, usual_size: tuple[int, int], is_grey: bool) -> data.Pipeline:
    """Return a pipeline that shrinks images to the task's size, or else keeps their usual proportions."""
    height, width = usual_size
    scale = min(_MAX_IMAGE_SIDE / max(height, width), 1)
    size = max(round(height * scale), 1), max(round(width * scale), 1)
    if task.image_size:
        size = task.image_size, task.image_size
    step = data.LoadImages(size, 1 if is_grey else 3, unreadable="skip" if task.skip_unreadable else "error")
    return data.Pipeline([step], target="label", task="classification", balance=task.balance)
