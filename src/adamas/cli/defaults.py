"""The pipeline that `adamas train` and `adamas prepare` make for a table or for images."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from adamas import data
from adamas.cli.leaks import warn_of_leaks
from adamas.cli.terminal import tell
from adamas.data.images import probe
from adamas.data.pipeline import kinds
from adamas.data.pipeline.rows import listed
from adamas.data.pipeline.steps.base import Step
from adamas.data.summary import ColumnSummary, summarize
from adamas.errors import AdamasError
from adamas.ranks.apart import on_first
from adamas.ranks.group import Ranks

NUMBERS = "numbers"
"""The network's input for all but free text."""
_MOST_CATEGORIES = 100
_MOST_OBJECTS = 32
_MOST_WORDS = 600
_LONGEST_SIDE = 64
_USUAL_MARKERS = (-99, -999, -9999, -99999)
WATCHED = [marker + step for marker in _USUAL_MARKERS for step in (0, 1)]
"""The numbers whose counts `marker_of` needs."""
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])id|^index|^unnamed: 0)$|[a-z]I[Dd]$")


@dataclass
class _Groups:
    """The columns that each step is for."""

    taken: Collection[str]
    """The table's own names, which no step may make again."""
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By the reason."""
    marked: dict[float, list[str]] = field(default_factory=lambda: defaultdict(list))
    numbers: list[str] = field(default_factory=list)
    gappy: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    many: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    """Those for dates."""
    pads: dict[Any, list[str]] = field(default_factory=lambda: defaultdict(list))
    texts: dict[str, int] = field(default_factory=dict)

    def place(self, name: str, column: ColumnSummary, rows: int) -> None:
        dtype = kinds.usual(column.dtype)
        is_unique = column.distinct is None or column.distinct > rows / 2
        if column.missing == rows or column.distinct == 0 or (column.distinct == 1 and _is_plain(column)):
            self.dropped["constant"].append(name)
        elif kinds.is_text(dtype) and is_unique and (column.mean_words or 0) >= 4:
            self.texts[name] = min(round(2.5 * (column.mean_words or 0)), _MOST_WORDS)
        elif is_unique and (kinds.is_text(dtype) or (column.is_whole and _IDENTIFIER.search(name))):
            self.dropped["like an identifier"].append(name)
        elif kinds.is_text(dtype):
            (self.many if (column.distinct or 0) > _MOST_CATEGORIES else self.categories).append(name)
        elif kinds.is_moment(dtype):
            parts = ["year", "month", "day", "weekday", *["hour"] * (dtype != pl.Date)]
            if not (parts := [part for part in parts if f"{name}_{part}" not in self.taken]):
                self.dropped["split into parts already"].append(name)
                return
            self.steps.append(data.DateParts(name, parts))
            self.numbers += (made := [f"{name}_{part}" for part in parts])
            self.gappy += made[:1] if column.missing else []
        elif kinds.is_feature(dtype):
            self._place_numbers(name, column, dtype)
        else:
            self.dropped["of a type that a network cannot take"].append(name)

    def _place_numbers(self, name: str, column: ColumnSummary, dtype: pl.DataType) -> None:
        if is_marked := marker_of(column) is not None:
            self.marked[column.min].append(name)
        if kinds.is_number(dtype) or dtype == pl.Boolean:
            (self.numbers if kinds.is_number(dtype) else self.flags).append(name)
        if column.lengths and isinstance(dtype, pl.List):
            self.pads[name.partition("_")[0], column.lengths].append(name)
        elif (column.missing or is_marked) and not dtype.is_nested() and f"{name}_missing" not in self.taken:
            self.gappy.append(name)


def marker_of(column: ColumnSummary) -> float | None:
    """Its least value, if that seems to stand for missing ones. Next to -98, -99 is just a number."""
    if column.min not in _USUAL_MARKERS or column.watched.get(column.min, 0) < 2:
        return None
    by_chance = 1 if column.distinct is None else 0  # Among very many values, one -98 says nothing.
    return column.min if column.watched.get(column.min + 1, 0) <= by_chance else None


def _is_plain(column: ColumnSummary) -> bool:
    """Whether its values are all that it tells."""
    return not column.missing and column.lengths is None


def _is_far_above(column: ColumnSummary | None, marker: float) -> bool:
    return (
        column is not None
        and column.min is not None
        and not column.dtype.is_nested()
        and column.min > marker / 2
    )


def for_table(
    table: pl.LazyFrame, ignored: Sequence[str], markers: Sequence[str], ranks: Ranks, **aim: Any
) -> data.Pipeline:
    """Chosen from these rows, and not yet fitted. `aim` is the rest of the pipeline's arguments."""
    others = [name for name in table.collect_schema() if name not in (*ignored, aim["target"], aim["weight"])]
    summary, groups = summarize(table.select(others), ranks, WATCHED), _Groups(table.collect_schema().names())
    for name, column in summary.columns.items():
        groups.place(name, column, summary.rows)
    for why, names in groups.dropped.items():
        tell(f"Leaving out {listed(names)}: {why}.")
    for marker, names in groups.marked.items():
        tell(f"Taking {marker:g} as missing in {listed(names, 4)}.")
        # A table's marker may turn up later in a column that had none in training.
        names += [
            n for n in groups.numbers if n not in names and _is_far_above(summary.columns.get(n), marker)
        ]
    dropped = [*ignored, *(name for names in groups.dropped.values() for name in names)]
    plain = [
        n
        for n, own in summary.columns.items()
        if n not in (*dropped, *groups.texts) and not own.dtype.is_nested()
    ]
    warn_of_leaks(table, summary.rows, plain, aim["target"], aim["task"] == "classification", ranks)
    scaled = groups.numbers + [aim["target"]] * (aim["task"] == "regression")
    steps = [
        markers and data.Missing([*markers, *_numbers_in(markers)]),
        dropped and data.Drop(dropped),
        *(data.Missing(marker, names) for marker, names in groups.marked.items()),
        *groups.steps,
        groups.gappy and data.Impute(groups.gappy, indicator=True),
        (rest := [name for name in groups.numbers + groups.flags if name not in groups.gappy])
        and data.Impute(rest),
        scaled and data.Standardize(scaled),
        groups.categories and data.OneHot(groups.categories),
        groups.many and data.OneHot(groups.many, most=_MOST_CATEGORIES),
        *(data.Pad(names, min(lengths.max, _MOST_OBJECTS)) for (_, lengths), names in groups.pads.items()),
        *(data.Tokenize(name, length, most=100_000, ngrams=2) for name, length in groups.texts.items()),
    ]
    chosen = [step for step in steps if isinstance(step, Step)]
    schemas = data.Pipeline(chosen, target=aim["target"], weight=aim["weight"]).schemas(table)
    left = [
        name for name in (schemas[-1] if schemas else others) if name not in (aim["target"], aim["weight"])
    ]
    if not left:
        raise AdamasError("No column is left to learn from.")
    inputs = {NUMBERS: [name for name in left if name not in groups.texts]}
    inputs |= {f"text_{place}": [name] for place, name in enumerate(groups.texts, 1)}
    return data.Pipeline(
        chosen, inputs={p: n for p, n in inputs.items() if n} if groups.texts else None, **aim
    )


def _numbers_in(markers: Sequence[str]) -> list[float]:
    numbers = pl.Series(markers, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return numbers.filter(numbers.is_finite()).to_list()


def for_images(
    table: pl.LazyFrame, size: int | None, skip_unreadable: bool, balance: bool, ranks: Ranks
) -> data.Pipeline:
    """The images' usual proportions are kept, unless a size is given."""
    paths = pl.concat(ranks.gather("choosing the images' size", table.select("path").collect()))["path"]
    (height, width), is_grey = on_first(ranks, "looking at images", lambda: probe(paths.to_list()))
    share = min(_LONGEST_SIDE / max(height, width), 1)
    shape = (size, size) if size else (max(round(height * share), 1), max(round(width * share), 1))
    step = data.LoadImages(shape, 1 if is_grey else 3, unreadable="skip" if skip_unreadable else "error")
    return data.Pipeline([step], target="label", task="classification", balance=balance)
