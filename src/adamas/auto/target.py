"""Deciding whether a target is classes or a quantity, and refusing values that are probably mistakes."""

from collections.abc import Callable
from typing import Any

import polars as pl

from adamas.auto.markers import find_outlier
from adamas.auto.roles import unparsed_quantity
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.lookup import canonical_value
from adamas.data.pipeline.targets import MAX_NUMERIC_CLASSES
from adamas.data.summary import ColumnSummary
from adamas.data.tables.column_names import folded
from adamas.data.tables.messages import type_flag
from adamas.errors import AdamasError

_UNKNOWN = ("?", "-", "--", "na", "n/a", "#n/a", "nan", "null", "", "-99", "-999", "-9999")
_ALWAYS_CLASSES = 5
"""This many whole numbers are classes, however few rows each has."""
_COMMON_LABEL_ROWS = 20
"""A label is a stray if it has one row where each of the others has this many."""


def is_classification(name: str, column: ColumnSummary, rows: int, task: str, balance: bool) -> bool:
    """Return whether the target holds classes. `task` is "auto", "classification" or "regression"."""
    dtype = dtypes.normalized(column.dtype)
    if not (dtypes.is_feature(dtype) or dtypes.is_text(dtype)) or isinstance(dtype, pl.List):
        raise AdamasError(f"A target is a number, text or a boolean, but {name!r} holds {column.dtype}.")
    if column.distinct == 1:
        raise AdamasError(
            f"The only value of the target {name!r} is {column.frequent[0][0]!r}: nothing to learn."
        )
    if task == "regression" and dtypes.is_text(dtype):
        raise AdamasError(
            f"A regression needs numbers, but {name!r} holds text. Declare any words among its numbers "
            "with --missing."
        )
    if task == "regression" and balance:
        raise AdamasError("--balance is for classes, so it cannot go with --task regression.")
    if (task == "classification" or balance) and dtype.is_nested():
        raise AdamasError(f"A class is one value, but {name!r} holds {column.dtype}.")
    is_quantity = dtype.is_nested() or (dtype.is_numeric() and not _are_class_numbers(column, rows))
    if task == "regression" or (task == "auto" and is_quantity and not balance):
        return False
    if column.distinct is None or (task == "auto" and column.distinct > max(rows / 2, MAX_NUMERIC_CLASSES)):
        raise AdamasError(
            f"The target {name!r} holds {column.dtype}, with too many values for classes. If it is a "
            "quantity, leave --balance out, and declare any words among its numbers with --missing."
        )
    return True


def _are_class_numbers(column: ColumnSummary, rows: int) -> bool:
    if not column.is_whole or not column.distinct or column.distinct > MAX_NUMERIC_CLASSES:
        return False
    # Whole numbers that seldom recur, as in a dozen rows or beside many zeros, are measurements.
    counts = [count for _, count in column.frequent]
    seldom_recur = 2 * len(counts) > rows or 2 * counts.count(1) > len(counts)
    return len(counts) <= _ALWAYS_CLASSES or not seldom_recur


def check_values(
    name: str, column: ColumnSummary, rows: int, has_classes: bool, locate: Callable[[Any], str]
) -> None:
    """Refuse a value that is probably no true label or measurement. `locate` finds a value's first row."""
    value: str | float | None
    if dtypes.is_text(dtypes.normalized(column.dtype)):
        counts = dict(column.frequent)
        if len(counts) > MAX_NUMERIC_CLASSES and (example := unparsed_quantity(pl.Series(list(counts)))):
            raise AdamasError(
                f"{locate(example)}: the target {name!r} has many values such as {example!r}, which look "
                "like a quantity. Write them as plain numbers, or learn them as classes with "
                f"{type_flag(name, 'category')}."
            )
        value, why = _stray_label(counts)
        spelled = repr(value)
    else:
        value = None if column.dtype.is_nested() else find_outlier(column, rows)
        why = "which is far from its other values"
        spelled = f"{value or 0:.15g}"
    if value is not None:
        raise AdamasError(
            f"{locate(value)}: the target {name!r} has {spelled}, {why}. Mend it, leave such rows out with "
            f"--missing {spelled}, or learn it as it is with "
            f"{type_flag(name, 'category' if has_classes else 'number')}."
        )


def _stray_label(counts: dict[str, int]) -> tuple[str | None, str]:
    """Return a doubtful label, if any, and the reason. `counts` has the commonest label first."""
    first_spelling: dict[object, str] = {}
    for label in counts:
        # One of two classes, as in + and -, is a class.
        if label.strip().casefold() in _UNKNOWN and len(counts) > 2:
            return label, "which may mean that it is unknown"
        # A single letter's case may be all that tells two classes apart.
        key = label.strip() if len(label.strip()) == 1 else folded(label)
        if (usual := first_spelling.setdefault(key, label)) != label:
            return label, f"which would be another class than {usual!r}"
    words = [label for label in counts if isinstance(canonical_value(label), str)]
    are_words_rare = 10 * sum(counts[word] for word in words) < sum(counts.values())
    if words and are_words_rare and len(counts) > len(words) + 1:
        return words[0], "among numbers"
    rare = [label for label, count in counts.items() if count < _COMMON_LABEL_ROWS]
    if rare and len(rare) < len(counts) - 1 and all(counts[label] == 1 for label in rare):
        return rare[0], "which no other row has"
    return None, ""
