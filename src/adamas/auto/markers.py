"""Finding numbers that are no measurements: markers of a missing value, such as -999, and gross outliers."""

from collections.abc import Mapping

from adamas.auto.roles import FEW_VALUES
from adamas.data.summary import ColumnSummary

_NINES = (99, 999, 9_999, 99_999, 999_999, 9_999_999, 99_999_999, 999_999_999)
_OUTLIER_GAP = 10
"""How many times the range of all other values lies between them and an outlier."""


def _is_nines(value: float) -> bool:
    """True of 999 and 9999.9, and of the 999.25 that well logs use."""
    whole, fraction = divmod(float(value), 1)
    return whole in _NINES and round(fraction, 3) in (0, 0.9, 0.99, 0.999, 0.25)


def fill_value_in(column: ColumnSummary) -> float | None:
    """Its least or greatest value, if that recurs and is far from many others, as 1e30 or 65535 may be."""
    if len(column.extremes) <= FEW_VALUES:
        return None
    values = [float(value) for value, _ in column.extremes]
    for end, nearest, farthest in ((0, 1, -1), (-1, -2, 0)):
        gap, rest = abs(values[end] - values[nearest]), abs(values[nearest] - values[farthest])
        if column.extremes[end][1] > 1 and gap > _OUTLIER_GAP * rest:
            return values[end] or None  # A zero, as from a device that is off, is a measurement.
    return None


def marker_in(column: ColumnSummary) -> float | None:
    """Its least value, if that is such as -999 and stands apart. Next to -98, -99 is just a number."""
    if len(column.extremes) < 2 or not _is_nines(-column.min):
        return None
    (least, count), (following, following_count) = column.extremes[:2]
    by_chance = 1 if column.distinct is None else 0  # Among very many values, one -98 says nothing.
    has_neighbour = following <= least + 1 and following_count > by_chance
    return float(least) if following > least / 2 or (count > 1 and not has_neighbour) else None


def marked_columns(columns: Mapping[str, ColumnSummary]) -> dict[float, list[str]]:
    """For each marker that some column shows, the columns in which it means a missing value.

    For one such as -999, those include the columns whose values are all far above it, since it may
    turn up there later.
    """
    markers = {name: marker_in(column) for name, column in columns.items()}
    marked = {
        marker: [
            name
            for name, column in columns.items()
            if markers[name] == marker
            or (column.extremes and not column.dtype.is_nested() and column.min > marker / 2)
        ]
        for marker in dict.fromkeys(markers.values())
        if marker is not None
    }
    for name, column in columns.items():
        if (value := fill_value_in(column)) is not None and value != markers[name]:
            marked.setdefault(value, []).append(name)
    return marked


def outlier_in(column: ColumnSummary, rows: int) -> float | None:
    """A marker, or a rare value so far from the rest that a squared error would see nothing else."""
    if (marker := marker_in(column)) is not None and (column.distinct or 3) > 2:
        return marker
    if (value := fill_value_in(column)) is not None:
        return value
    values, counts = [float(value) for value, _ in column.extremes], [count for _, count in column.extremes]
    if len(values) > 2 and _is_nines(values[-1]) and values[-2] < values[-1] / 2:
        return values[-1]
    for low, high in _inner_ranges(len(values)):
        gaps = [values[low] - values[low - 1]] * (low > 0)
        gaps += [values[high + 1] - values[high]] if high + 1 < len(values) else []
        outside = sum(counts[:low]) + sum(counts[high + 1 :])
        if min(gaps) > _OUTLIER_GAP * (values[high] - values[low]) and outside <= max(rows / 100, 1):
            return values[0] if low else values[-1]
    return None


def _inner_ranges(count: int) -> list[tuple[int, int]]:
    """The first and last place of each run that spans the middle, where any unlisted values lie."""
    lows, highs = range((count + 1) // 2), range(count // 2, count)
    return [(low, high) for low in lows for high in highs if 0 < high - low < count - 1]
