"""Finding numbers that are not measurements: markers of a missing value, such as -999, and gross outliers."""

from collections.abc import Mapping

from adamas.auto.roles import FEW_VALUES
from adamas.data.summary import ColumnSummary

_NINES = (99, 999, 9_999, 99_999, 999_999, 9_999_999, 99_999_999, 999_999_999)
_OUTLIER_GAP = 10
"""An outlier is farther from all other values than this many times their range."""


def columns_by_marker(columns: Mapping[str, ColumnSummary]) -> dict[float, list[str]]:
    """Map each marker that some column shows to the columns in which it means a missing value.

    For one such as -999, those include the columns whose values are all far above it, since it may
    turn up there later.
    """
    markers = {name: _negative_marker(column) for name, column in columns.items()}
    marked: dict[float, list[str]] = {marker: [] for marker in markers.values() if marker is not None}
    for marker, names in marked.items():
        for name, column in columns.items():
            is_far_above = column.extremes and not column.dtype.is_nested() and column.min > marker / 2
            if markers[name] == marker or is_far_above:
                names.append(name)
    for name, column in columns.items():
        if (value := _fill_value(column)) is not None and value != markers[name]:
            marked.setdefault(value, []).append(name)
    return marked


def find_outlier(column: ColumnSummary, rows: int) -> float | None:
    """Return a marker, or a rare value so far from the rest that a squared error would see nothing else."""
    if (marker := _negative_marker(column)) is not None and (column.distinct or 3) > 2:
        return marker
    if (value := _fill_value(column)) is not None:
        return value
    values = [float(value) for value, _ in column.extremes]
    counts = [count for _, count in column.extremes]
    if len(values) > 2 and _is_nines(values[-1]) and values[-2] < values[-1] / 2:
        return values[-1]
    for low, high in _inner_ranges(len(values)):
        gaps = []
        if low > 0:
            gaps.append(values[low] - values[low - 1])
        if high + 1 < len(values):
            gaps.append(values[high + 1] - values[high])
        rows_outside = sum(counts[:low]) + sum(counts[high + 1 :])
        if min(gaps) > _OUTLIER_GAP * (values[high] - values[low]) and rows_outside <= max(rows / 100, 1):
            return values[0] if low else values[-1]
    return None


def _inner_ranges(count: int) -> list[tuple[int, int]]:
    """Return the first and last index of each run of extremes that spans the middle, but not both ends.

    The values that the summary does not list all lie in the middle.
    """
    lows, highs = range((count + 1) // 2), range(count // 2, count)
    return [(low, high) for low in lows for high in highs if 0 < high - low < count - 1]


def _negative_marker(column: ColumnSummary) -> float | None:
    """Return the least value if it is such as -999 and is isolated. Next to -98, -99 is just a number."""
    if len(column.extremes) < 2 or not _is_nines(-column.min):
        return None
    (least, count), (second, second_count) = column.extremes[:2]
    by_chance = 1 if column.distinct is None else 0  # Among very many values, one -98 says nothing.
    has_neighbour = second <= least + 1 and second_count > by_chance
    return float(least) if second > least / 2 or (count > 1 and not has_neighbour) else None


def _fill_value(column: ColumnSummary) -> float | None:
    """Return the least or greatest value if it recurs and is far from many others, like 1e30 or 65535."""
    if len(column.extremes) <= FEW_VALUES:
        return None
    values = [float(value) for value, _ in column.extremes]
    for end, nearest, farthest in ((0, 1, -1), (-1, -2, 0)):
        gap, rest = abs(values[end] - values[nearest]), abs(values[nearest] - values[farthest])
        if column.extremes[end][1] > 1 and gap > _OUTLIER_GAP * rest:
            return values[end] or None  # A zero, as from a device that is off, is a measurement.
    return None


def _is_nines(value: float) -> bool:
    """Return True for such as 999 and 9999.9, and for the 999.25 that well logs use."""
    integer, fraction = divmod(float(value), 1)
    return integer in _NINES and round(fraction, 3) in (0, 0.9, 0.99, 0.999, 0.25)
