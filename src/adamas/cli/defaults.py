"""The pipeline that `adamas train` and `adamas prepare` make for a table or for images."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from adamas import data
from adamas.cli.terminal import tell
from adamas.data.images import probe
from adamas.data.pipeline import kinds
from adamas.data.pipeline.rows import listed
from adamas.data.pipeline.steps.base import Step
from adamas.data.summary import ColumnSummary, summarize
from adamas.errors import AdamasError

NUMBERS = "numbers"
"""The network's input for all but free text."""
_MOST_CATEGORIES = 100
_MOST_OBJECTS = 32
_MOST_WORDS = 600
_LONGEST_SIDE = 64
_USUAL_MARKERS = (-99, -999, -9999, -99999)
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])id|^index|^unnamed: 0)$|[a-z]I[Dd]$")


@dataclass
class _Groups:
    """The columns that each step is for."""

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
            self.dropped["they do not vary"].append(name)
        elif kinds.is_text(dtype) and is_unique and (column.mean_words or 0) >= 4:
            self.texts[name] = min(round(2.5 * (column.mean_words or 0)), _MOST_WORDS)
        elif is_unique and (kinds.is_text(dtype) or (column.is_whole and _IDENTIFIER.search(name))):
            self.dropped["they seem to identify rows"].append(name)
        elif kinds.is_text(dtype):
            (self.many if (column.distinct or 0) > _MOST_CATEGORIES else self.categories).append(name)
        elif kinds.is_moment(dtype):
            parts = ["year", "month", "day", "weekday", *["hour"] * (dtype != pl.Date)]
            self.steps.append(data.DateParts(name, parts))
            self.numbers += (made := [f"{name}_{part}" for part in parts])
            self.gappy += made[:1] if column.missing else []
        elif kinds.is_feature(dtype):
            self._place_numbers(name, column, dtype)
        else:
            self.dropped["a network cannot take their type"].append(name)

    def _place_numbers(self, name: str, column: ColumnSummary, dtype: pl.DataType) -> None:
        if is_marked := column.min in _USUAL_MARKERS and dict(column.frequent).get(column.min, 0) > 1:
            self.marked[column.min].append(name)
        if kinds.is_number(dtype) or dtype == pl.Boolean:
            (self.numbers if kinds.is_number(dtype) else self.flags).append(name)
        if column.lengths and isinstance(dtype, pl.List):
            self.pads[name.partition("_")[0], column.lengths].append(name)
        elif (column.missing or is_marked) and not dtype.is_nested():
            self.gappy.append(name)


def _is_plain(column: ColumnSummary) -> bool:
    """Whether its values are all that it tells."""
    return not column.missing and column.lengths is None


def for_table(
    table: pl.LazyFrame, ignored: Sequence[str], markers: Sequence[str], **aim: Any
) -> data.Pipeline:
    """Chosen from these rows, and not yet fitted. `aim` is the rest of the pipeline's arguments."""
    others = [name for name in table.collect_schema() if name not in (*ignored, aim["target"], aim["weight"])]
    summary, groups = summarize(table.select(others)), _Groups()
    for name, column in summary.columns.items():
        groups.place(name, column, summary.rows)
    for why, names in groups.dropped.items():
        tell(f"Leaving out {listed(names)}, since {why}.")
    for marker, names in groups.marked.items():
        tell(f"Taking {marker:g} as missing in {listed(names, 4)}.")
    dropped = [*ignored, *(name for names in groups.dropped.values() for name in names)]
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


def for_images(table: pl.LazyFrame, size: int | None, skip_unreadable: bool, balance: bool) -> data.Pipeline:
    """The images' usual proportions are kept, unless a size is given."""
    (height, width), is_grey = probe(table.select("path").collect()["path"].to_list())
    share = min(_LONGEST_SIDE / max(height, width), 1)
    shape = (size, size) if size else (max(round(height * share), 1), max(round(width * share), 1))
    step = data.LoadImages(shape, 1 if is_grey else 3, unreadable="skip" if skip_unreadable else "error")
    return data.Pipeline([step], target="label", task="classification", balance=balance)
