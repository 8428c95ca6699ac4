"""The pipeline that `adamas train` and `adamas prepare` make for a table's roles, or for images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas import data
from adamas.auto.markers import marked_columns
from adamas.auto.roles import FEW_VALUES, MANY_CATEGORIES, Role, by_name, used_columns
from adamas.data.images import probe
from adamas.data.pipeline import kinds
from adamas.data.pipeline.rows import shown
from adamas.data.pipeline.steps.base import Step
from adamas.data.summary import ColumnSummary, Summary, summarize
from adamas.data.text.words import UNSPACED_SCRIPTS, character_class
from adamas.errors import AdamasError
from adamas.process_group import ProcessGroup

NUMBERS = "numbers"
"""The network's input for all the columns that need no embedding."""
_LONGEST_LIST = 10_000
_WORDS_ALWAYS_KEPT = 1_000
_LONGEST_SIDE = 64


class TableSteps:
    """The steps that turn columns with these roles into a network's inputs.

    `notes` says, for the user, what happens to a column beyond what its role implies.
    """

    def __init__(
        self, table: pl.LazyFrame, summary: Summary, roles: Mapping[str, Role], ranks: ProcessGroup
    ) -> None:
        self._table, self._summary, self._ranks = table, summary, ranks
        self._taken = set(table.collect_schema())
        self._used = {name: summary.columns[name] for name in used_columns(roles)}
        self.notes: dict[str, str] = {}
        self._markers = marked_columns(self._used)
        self._before: list[Step] = []
        self._after: list[Step] = []
        self._scaled: dict[bool, list[str]] = {False: [], True: []}
        """The columns to scale, keyed by whether later values are clamped to the training rows' range."""
        self._filled: dict[bool, list[str]] = {False: [], True: []}
        """The columns to impute, keyed by whether they get an indicator of missing values."""
        self._one_hot: list[str] = []
        self._lists: dict[object, list[str]] = defaultdict(list)
        self._embedded: dict[str, list[str]] = {}
        for name, column in self._used.items():
            {
                "number": self._add_number,
                "list": self._add_list,
                "date": self._add_date,
                "category": self._add_category,
                "text": self._add_text,
            }[roles[name].kind](name, column)

    def pipeline(self, missing: Sequence[str], **aim: Any) -> data.Pipeline:
        """The unfitted pipeline. `missing` are the user's markers, and `aim` its other arguments."""
        answers = (aim["target"], aim["weight"])
        unused = [name for name in self._table.collect_schema() if name not in (*self._used, *answers)]
        steps = [
            missing and data.Missing([*missing, *_numbers_in(missing)]),
            unused and data.Drop(unused),
            *(data.Missing(marker, names) for marker, names in self._markers.items()),
            *self._before,
            *(data.RobustScale(names, clamp=clamp) for clamp, names in self._scaled.items() if names),
            *(data.Impute(names, 0, indicator=flagged) for flagged, names in self._filled.items() if names),
            aim["task"] == "regression" and data.Standardize(aim["target"]),
            self._one_hot and data.OneHot(self._one_hot),
            *(data.Pad(names, self._padded_length(names[0])) for names in self._lists.values()),
            *self._after,
        ]
        chosen = [step for step in steps if isinstance(step, Step)]
        schemas = data.Pipeline(chosen, target=aim["target"], weight=aim["weight"]).schemas(self._table)
        embedded = [name for names in self._embedded.values() for name in names]
        numbers = [name for name in (schemas[-1] if schemas else ()) if name not in (*answers, *embedded)]
        numbers.sort(key=by_name)
        if not numbers and not embedded:
            raise AdamasError(
                "No column is left to learn from. To use one that was left out, give it a --type."
            )
        inputs = ({NUMBERS: numbers} if numbers else {}) | self._embedded
        return data.Pipeline(chosen, inputs=inputs if embedded else numbers, **aim)

    def _add_number(self, name: str, column: ColumnSummary) -> None:
        if kinds.is_number(column.dtype):
            # A column of few values, such as a year, gives no evidence of what happens beyond them.
            self._scaled[(column.distinct or FEW_VALUES + 1) <= FEW_VALUES].append(name)
        elif column.dtype.is_nested():
            return
        markers = [end for end in (column.min, column.max) if name in self._markers.get(end, ())]
        if markers:
            self.notes[name] = ", ".join(f"{marker:.9g} is missing" for marker in markers)
        has_gaps = bool(markers or column.missing)
        self._filled[has_gaps and self._can_flag(name) and not column.dtype.is_nested()].append(name)

    def _can_flag(self, name: str) -> bool:
        return f"{name}_missing" not in self._taken

    def _add_list(self, name: str, column: ColumnSummary) -> None:
        assert column.lengths is not None
        if column.lengths.max > _LONGEST_LIST:
            raise AdamasError(
                f"The column {shown(name)} has a list of {column.lengths.max:,} values, past the limit of "
                f"{_LONGEST_LIST:,}. Shorten its lists, or leave it out with --drop."
            )
        self._add_number(name, column)
        self.notes[name] = f"up to {column.lengths.max:,} numbers"
        # Lists such as Jet_Px and Jet_Py describe the same objects, and share one mask.
        self._lists[name.partition("_")[0], column.lengths].append(name)

    def _padded_length(self, name: str) -> int:
        lengths = self._used[name].lengths
        return max(lengths.max if lengths else 0, 1)

    def _add_date(self, name: str, column: ColumnSummary) -> None:
        parts = [part for part in self._varying_parts(name, column) if f"{name}_{part}" not in self._taken]
        self._before.append(data.DateParts(name, parts))
        self.notes[name] = ", ".join(parts) or "no part of it is new, so it is left out"
        for place, part in enumerate(parts):
            self._scaled[part != "seconds"].append(made := f"{name}_{part}")
            self._filled[bool(column.missing) and place == 0 and self._can_flag(made)].append(made)

    def _varying_parts(self, name: str, column: ColumnSummary) -> list[str]:
        """A part that is the same in nearly all rows, such as the year of one stray row, teaches nothing."""
        if column.dtype == pl.Duration:
            return ["seconds"]
        calendar = [] if column.dtype == pl.Time else ["year", "month", "day", "weekday"]
        parts = calendar if column.dtype == pl.Date else [*calendar, "hour", "minute", "second"]
        split = data.Pipeline([data.DateParts(name, parts)]).transform(self._table.select(name))
        counts = summarize(split, self._ranks).columns.values()
        present = self._summary.rows - column.missing
        varying = [p for p, own in zip(parts, counts, strict=True) if own.frequent[0][1] < 0.99 * present]
        if "day" not in varying:
            varying = [part for part in varying if part != "weekday"]
        coarse = [part for part in varying if part not in ("minute", "second")]
        return coarse if set(coarse) - {"hour"} else varying

    def _add_category(self, name: str, column: ColumnSummary) -> None:
        count = column.estimated_distinct
        self.notes[name] = f"{'about ' * (column.distinct is None)}{count:,} values"
        if count <= MANY_CATEGORIES:
            self._one_hot.append(name)
        else:
            self._after.append(data.Index(name))
            self._add_input("category", name)

    def _add_text(self, name: str, column: ColumnSummary) -> None:
        lengths, counts = np.array(sorted(column.word_counts.items())).T
        usual = lengths[np.searchsorted(counts.cumsum(), 0.99 * counts.sum())]
        words = int(max(min(lengths[-1], max(usual, _WORDS_ALWAYS_KEPT)), 1))
        cut = f", which cuts {counts[lengths > words].sum():,} rows" * bool(words < lengths[-1])
        self.notes[name] = f"up to {words:,} words{cut}"
        # A word of an unspaced script is several characters, so longer runs of them are needed.
        values = pl.Series([value for value, _ in column.sample], dtype=pl.String)
        ngrams = 3 if values.str.contains(character_class(UNSPACED_SCRIPTS)).sum() > len(values) / 2 else 2
        self._after.append(data.Tokenize(name, ngrams * words, most=100_000, ngrams=ngrams))
        self._add_input("text", name)

    def _add_input(self, kind: str, name: str) -> None:
        number = 1 + sum(port.startswith(kind) for port in self._embedded)
        self._embedded[f"{kind}_{number}"] = [name]


def _numbers_in(markers: Sequence[str]) -> list[float]:
    numbers = pl.Series(markers, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return numbers.filter(numbers.is_finite()).to_list()


def for_images(
    table: pl.LazyFrame, size: int | None, skip_unreadable: bool, balance: bool, ranks: ProcessGroup
) -> data.Pipeline:
    """The images' usual proportions are kept, unless a size is given."""
    paths = pl.concat(ranks.gather("choosing the images' size", table.select("path").collect()))["path"]
    (height, width), is_grey = ranks.on_first("looking at images", lambda: probe(paths.to_list()))
    share = min(_LONGEST_SIDE / max(height, width), 1)
    shape = (size, size) if size else (max(round(height * share), 1), max(round(width * share), 1))
    step = data.LoadImages(shape, 1 if is_grey else 3, unreadable="skip" if skip_unreadable else "error")
    return data.Pipeline([step], target="label", task="classification", balance=balance)
