"""Giving each column its role: a number, a category, text, a date, or left out."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.messages import shown
from adamas.data.summary import ColumnSummary, Summary
from adamas.data.tables.casts import elements
from adamas.data.tables.column_names import folded
from adamas.data.tables.messages import type_flag
from adamas.data.text.words import UNSPACED_SCRIPTS, character_class, word_pattern
from adamas.errors import AdamasError

RoleKind = Literal["number", "category", "text", "date", "list", "id", "constant"]
FEW_VALUES = 20
MANY_CATEGORIES = 100
_NEARLY_ALL = 0.9
_MIN_ID_DISTINCT = 0.45
"""The least share of distinct values in an identifier. It is under half, as a second file may repeat them."""
_MIN_ROWS = 5
"""A network cannot learn from fewer rows than this what a value of a column means."""
_MAX_LINES = 100

_ENTITIES = (
    "event|evt|entry|row|line|record|rec|obs|observation|sample|case|run|trial|item|order|serial|sequence|seq"
    "|customer|client|user|patient|subject|student|employee|account|invoice|ticket|transaction|passenger"
    "|product|member|person|listing|movie"
)
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid|idx|key|identifier|no|nr)|id .*|({_ENTITIES}) ?(id|number|num|no|nr|index)?"
    r"|index|instant|row ?names?|unnamed 0|"
)
_DATE_NAME = re.compile(r"date\b|\b(day|month|week|when|(date)?time(stamp)?|datum|fecha)\b|ed (at|on)$")


@dataclass(frozen=True)
class Role:
    kind: RoleKind
    reason: str = ""

    @property
    def is_used(self) -> bool:
        return self.kind not in ("id", "constant")

    def describe(self, note: str | None) -> str:
        """Return text for the user, such as "id, left out (by its name)" or "category (3 values)"."""
        text = self.kind if self.is_used else f"{self.kind}, left out"
        remarks = ", ".join(filter(None, (self.reason, note)))
        return f"{text} ({remarks})" if remarks else text


def assign_roles(summary: Summary, declared: Mapping[str, str], time: str | None = None) -> dict[str, Role]:
    """Give each column its role, or raise if a column is in doubt.

    `declared` has the roles that the user gave with --type. `time` is the column that orders the rows.
    """
    names = list(summary.columns)
    has_header = any(not re.fullmatch(r"column_\d+", name) for name in names)
    roles = {}
    for name, column in summary.columns.items():
        # pandas and R leave the name of their row numbers empty, which the reader calls column_1.
        is_named_id = _is_identifier_name(name) or (name == "column_1" and has_header)
        if column.missing == summary.rows or column.distinct == 0:
            roles[name] = Role("constant", "it has no values")
        elif name in declared:
            roles[name] = _declared_role(declared[name], column)
        elif _is_nearly_constant(column, summary.rows):
            roles[name] = Role(
                "constant", "" if column.distinct == 1 else f"fewer than {_MIN_ROWS} rows differ"
            )
        else:
            roles[name] = _inferred_role(name, column, summary.rows, is_named_id, is_time=name == time)
    return roles


def used_columns(roles: Mapping[str, Role]) -> list[str]:
    """Return the features, sorted so that the order of a file's columns does not change the model."""
    return sorted((name for name, role in roles.items() if role.is_used), key=name_order)


def name_order(name: str) -> tuple[str, str]:
    """Return a sort key that case and spaces affect only where nothing else differs."""
    return folded(name), name


def format_roles(descriptions: Mapping[str, str]) -> str:
    """Return a line for each column. In a wide table, neighbours with the same role share one."""
    lines = list(descriptions.items())
    if len(lines) > _MAX_LINES:
        runs = [(list(run), text) for text, run in groupby(descriptions, descriptions.__getitem__)]
        lines = [(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0], text) for run, text in runs]
    width = min(max(len(name) for name, _ in lines), 40)
    heading = "The columns have these roles. Change one with --type COLUMN=number|category|text|date|id."
    return "\n  ".join(
        [heading, *(name.replace("\n", r"\n").ljust(width) + f"  {text}" for name, text in lines)]
    )


def _declared_role(kind: str, column: ColumnSummary) -> Role:
    is_list = kind == "number" and isinstance(column.dtype, pl.List)
    return Role("list" if is_list else kind, "by --type")  # type: ignore[arg-type]


def _is_identifier_name(name: str) -> bool:
    """Return True for `EventId`, `row_no` and `#`, but not for `mach_number` or `price_index`."""
    return bool(_IDENTIFIER.fullmatch(_words_of(name)))


def _words_of(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _is_nearly_constant(column: ColumnSummary, rows: int) -> bool:
    """Return whether so few rows differ that the column's weights would keep their random initial values."""
    if column.dtype.is_nested() or not column.frequent:
        return False
    others = rows - max(column.frequent[0][1], column.missing)
    return others < min(_MIN_ROWS, rows / 100)


def _inferred_role(name: str, column: ColumnSummary, rows: int, is_named_id: bool, *, is_time: bool) -> Role:
    dtype = dtypes.normalized(column.dtype)
    present = rows - column.missing
    may_be_id = dtypes.is_text(dtype) or (column.is_whole and not dtype.is_nested())
    is_named_id = is_named_id and may_be_id and not _has_sentences(column)
    if is_named_id and column.estimated_distinct > max(_MIN_ID_DISTINCT * present, _MIN_ROWS):
        return Role("id", "by its name")
    if dtypes.is_text(dtype):
        return _role_of_strings(name, column)
    if dtype.is_temporal():
        return Role("date")
    if not dtypes.is_feature(dtype):
        raise AdamasError(
            f"The column {shown(name)} holds {column.dtype}, which a network cannot take. Make plain columns "
            f"of it, or leave it out with --drop {shlex.quote(name)}."
        )
    if (may_be_id and _are_compact_dates(column)) or _are_serial_dates(name, column):
        raise AdamasError(
            f"The column {shown(name)} has numbers such as {column.min:.12g}, which look like dates. "
            f"Read them so with {type_flag(name, 'date')}, or as they are with {type_flag(name, 'number')}."
        )
    if may_be_id and not is_time and _is_row_counter(column, present):
        raise AdamasError(
            f"The column {shown(name)} seems only to count the rows, from {column.min:.0f} to "
            f"{column.max:.0f}, so a network would learn their order. Leave it out with "
            f"{type_flag(name, 'id')}, or keep it with {type_flag(name, 'number')}."
        )
    if is_named_id and _words_of(name).endswith("id") and column.estimated_distinct > FEW_VALUES:
        return Role("category", "by its name")  # The numbers of shops or films say nothing by their size.
    return Role("list" if isinstance(dtype, pl.List) else "number")


def _has_sentences(column: ColumnSummary) -> bool:
    """Return whether the values have several words, as a column named `ticket` or `observation` may."""
    spaces = [len(value.split()) - 1 for value, _ in column.sample if isinstance(value, str)]
    return sum(spaces) > 1.5 * len(spaces)


def _are_compact_dates(column: ColumnSummary) -> bool:
    """Return whether the whole numbers are all such as 20240131."""
    if len(column.sample) <= FEW_VALUES or not 1900_00_00 < column.min <= column.max < 2100_00_00:
        return False
    texts = pl.Series([str(int(value)) for value, _ in column.sample])
    return not texts.str.to_date("%Y%m%d", strict=False).has_nulls()


def _are_serial_dates(name: str, column: ColumnSummary) -> bool:
    """Return whether a column that is named like a date holds a spreadsheet's serial days, such as 45322."""
    is_named_so = column.extremes and not column.dtype.is_nested() and _DATE_NAME.search(_words_of(name))
    return bool(is_named_so) and 26_000 <= column.min <= column.max < 60_000


def _is_row_counter(column: ColumnSummary, present: int) -> bool:
    """Return whether the whole numbers were assigned, one to a row, and not measured."""
    # A counter may start again in each of a few files. An hour, an angle or a day of the year does so sooner.
    runs_far = column.estimated_distinct >= _NEARLY_ALL * max(present / 5, min(present, 450))
    if present >= 10 and runs_far and column.even_steps >= _NEARLY_ALL * (present - 2):
        return True
    # After rows are shuffled or left out, a counter still never repeats, where measurements in the same
    # range would coincide by chance.
    repeats = sum(count - 1 for _, count in column.sample)
    by_chance = len(column.sample) * min(present / (2 * float(column.max - column.min + 1)), 0.5)
    return by_chance >= 15 and repeats < by_chance / 20


def _role_of_strings(name: str, column: ColumnSummary) -> Role:
    sample = pl.DataFrame(list(column.sample), {"value": pl.String, "count": pl.Int64}, orient="row")
    sample = sample.filter(pl.col("value").str.strip_chars() != "")
    values, counts = sample["value"], sample["count"]
    is_unique = values.len() > _NEARLY_ALL * int(counts.sum())
    if values.len() <= FEW_VALUES and not is_unique:
        return Role("category")
    # Where there are only a few quantities, they do as well as categories.
    if (is_unique or values.len() > MANY_CATEGORIES) and (example := unparsed_quantity(values)):
        raise AdamasError(
            f"The column {shown(name)} has many values such as {shown(example)}, which look like numbers, "
            f"dates or times but cannot be read as such. Write them plainly, or leave it out with "
            f"{type_flag(name, 'id')}, or use {type_flag(name, 'text' if is_unique else 'category')}."
        )
    if _is_prose(values, is_mostly_new=(counts == 1).sum() > counts.len() / 2):
        return Role("text")
    return Role("id", "nearly every row has its own value") if is_unique else Role("category")


def unparsed_quantity(values: pl.Series) -> str | None:
    """Return an example if nearly all the values are digits with the same marks, as in `12 kg` or `14:35`."""
    shapes = values.str.replace_all(r"[-+]?\d+([.,]\d+)*", "9").str.replace(r"(?i)\s*[ap]m$", "")
    is_quantity = shapes.str.contains(r"^[^\w\s]{0,2} ?9") & (shapes != "9") & (shapes.str.len_chars() <= 12)
    is_quantity &= ~values.str.contains(r"^[+(\d][\d ()-]*\d$")  # Codes and telephone numbers.
    shapes = shapes.filter(is_quantity)
    is_uniform = shapes.len() > _NEARLY_ALL * values.len() and shapes.n_unique() <= 5
    return str(values.filter(is_quantity).min()) if is_uniform else None


def _is_prose(values: pl.Series, *, is_mostly_new: bool) -> bool:
    """Return whether these distinct values are better learned by their words than as categories."""
    characters = values.str.count_matches(character_class(UNSPACED_SCRIPTS))
    spaced_words = (values.str.count_matches(r"\S+") + characters // 2).to_numpy().mean()
    if spaced_words >= 4:
        return True
    if not is_mostly_new and (spaced_words < 1.5 or values.len() <= MANY_CATEGORIES):
        return False
    # A word is informative if some values share it, and not nearly all, as they do in "user 17".
    words = values.str.to_lowercase().str.extract_all(word_pattern()).list.unique()
    uses = elements(words).alias("word").value_counts()["count"]
    informative = uses.filter((uses > 2) & (uses < _NEARLY_ALL * values.len()))
    return uses.sum() >= 1.5 * values.len() and informative.sum() >= values.len() / 2
