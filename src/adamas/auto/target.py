"""Whether a target is classes or a quantity, and whether its values can be learned as they stand."""

from collections.abc import Callable
from typing import Any

import polars as pl

from adamas.auto.markers import outlier_in
from adamas.auto.roles import unread_quantity
from adamas.data.pipeline import kinds
from adamas.data.pipeline.spelling import meaning
from adamas.data.pipeline.targets import FEW_NUMBERS
from adamas.data.summary import ColumnSummary
from adamas.data.tables.column_names import folded
from adamas.data.tables.csv.options import type_flag
from adamas.errors import AdamasError

_UNKNOWN = ("?", "-", "--", "na", "n/a", "#n/a", "nan", "null", "", "-99", "-999", "-9999")
_ALWAYS_CLASSES = 5
"""This many whole numbers are classes, however few rows each has."""
_ROWS_FOR_A_STRAY = 20
"""A label is a stray if it has one row where each of the others has this many."""


def is_classification(name: str, column: ColumnSummary, rows: int, task: str, balance: bool) -> bool:
    """Whether the target holds classes. `task` is "auto", "classification" or "regression"."""
    dtype = kinds.usual(column.dtype)
    if not (kinds.is_feature(dtype) or kinds.is_text(dtype)) or isinstance(dtype, pl.List):
        raise AdamasError(f"A target is a number, text or a boolean, but {name!r} holds {column.dtype}.")
    if column.distinct == 1:
        raise AdamasError(
            f"The only value of the target {name!r} is {column.frequent[0][0]!r}: nothing to learn."
        )
    if task == "regression" and kinds.is_text(dtype):
        raise AdamasError(
            f"A regression needs numbers, but {name!r} holds text. Declare any words among its numbers "
            "with --missing."
        )
    if task == "regression" and balance:
        raise AdamasError("--balance is for classes, so it cannot go with --task regression.")
    if (task == "classification" or balance) and dtype.is_nested():
        raise AdamasError(f"A class is one value, but {name!r} holds {column.dtype}.")
    is_few = column.is_whole and (column.distinct or FEW_NUMBERS + 1) <= FEW_NUMBERS
    # Whole numbers that seldom recur, as in a dozen rows or beside many zeros, are measurements.
    counts = [count for _, count in column.frequent]
    seldom_recur = 2 * len(counts) > rows or 2 * counts.count(1) > len(counts)
    is_few = is_few and not (seldom_recur and len(counts) > _ALWAYS_CLASSES)
    is_quantity = (dtype.is_numeric() and not is_few) or dtype.is_nested()
    if task == "regression" or (task == "auto" and is_quantity and not balance):
        return False
    if column.distinct is None or (task == "auto" and column.distinct > max(rows / 2, FEW_NUMBERS)):
        raise AdamasError(
            f"The target {name!r} holds {column.dtype}, with too many values for classes. If it is a "
            "quantity, leave --balance out, and declare any words among its numbers with --missing."
        )
    return True


def check_values(
    name: str, column: ColumnSummary, rows: int, is_classes: bool, place: Callable[[Any], str]
) -> None:
    """Stop at a value that is probably no true label or measurement. `place` says where a value first is."""
    value: str | float | None
    if kinds.is_text(kinds.usual(column.dtype)):
        counts = dict(column.frequent)
        if len(counts) > FEW_NUMBERS and (example := unread_quantity(pl.Series(list(counts)))):
            raise AdamasError(
                f"{place(example)}: the target {name!r} has many values such as {example!r}, which look "
                "like a quantity. Write them as plain numbers, or learn them as classes with "
                f"{type_flag(name, 'category')}."
            )
        value, why = _stray_label(counts)
        spelled = repr(value)
    else:
        value = None if column.dtype.is_nested() else outlier_in(column, rows)
        why, spelled = "which is far from its other values", f"{value or 0:.15g}"
    if value is not None:
        raise AdamasError(
            f"{place(value)}: the target {name!r} has {spelled}, {why}. Mend it, leave such rows out with "
            f"--missing {spelled}, or learn it as it is with "
            f"{type_flag(name, 'category' if is_classes else 'number')}."
        )


def _stray_label(counts: dict[str, int]) -> tuple[str | None, str]:
    """A doubtful label and why it is, given each label's rows with the commonest first."""
    first_spelling: dict[object, str] = {}
    for label in counts:
        # One of two classes, as in + and -, is a class.
        if label.strip().casefold() in _UNKNOWN and len(counts) > 2:
            return label, "which may mean that it is unknown"
        # A single letter's case may be all that tells two classes apart.
        key = label.strip() if len(label.strip()) == 1 else folded(label)
        if (usual := first_spelling.setdefault(key, label)) != label:
            return label, f"which would be another class than {usual!r}"
    words = [label for label in counts if isinstance(meaning(label), str)]
    if (
        words
        and 10 * sum(counts[word] for word in words) < sum(counts.values())
        and len(counts) > len(words) + 1
    ):
        return words[0], "among numbers"
    rare = [label for label, count in counts.items() if count < _ROWS_FOR_A_STRAY]
    if rare and len(rare) < len(counts) - 1 and all(counts[label] == 1 for label in rare):
        return rare[0], "which no other row has"
    return None, ""
