"""Finding numbers that are no measurements: markers of a missing value, such as -999, and gross outliers."""

from collections.abc import Mapping

from adamas.data.summary import ColumnSummary

_NINES = (99, 999, 9_999, 99_999, 999_999, 9_999_999, 99_999_999, 999_999_999)
_OUTLIER_GAP = 10
"""How many times the range of all other values lies between them and an outlier."""


def marker_in(column: ColumnSummary) -> float | None:
    """Its least value, if that is such as -999 and stands apart. Next to -98, -99 is just a number."""
    if len(column.extremes) < 2 or -column.min not in _NINES:
        return None
    (least, count), (following, following_count) = column.extremes[:2]
    by_chance = 1 if column.distinct is None else 0  # Among very many values, one -98 says nothing.
    has_neighbour = following <= least + 1 and following_count > by_chance
    return float(least) if following > least / 2 or (count > 1 and not has_neighbour) else None


def marked_columns(columns: Mapping[str, ColumnSummary]) -> dict[float, list[str]]:
    """For each marker that some column shows, the columns in which it means a missing value.

    Those include the columns whose values are all far above it, since it may turn up there later.
    """
    markers = {name: marker_in(column) for name, column in columns.items()}
    return {
        marker: [
            name
            for name, column in columns.items()
            if markers[name] == marker
            or (column.extremes and not column.dtype.is_nested() and column.min > marker / 2)
        ]
        for marker in dict.fromkeys(markers.values())
        if marker is not None
    }


def outlier_in(column: ColumnSummary, rows: int) -> float | None:
    """A marker, or a rare value so far from the rest that a squared error would see nothing else."""
    if (marker := marker_in(column)) is not None and (column.distinct or 3) > 2:
        return marker
    values, counts = [float(value) for value, _ in column.extremes], [count for _, count in column.extremes]
    if len(values) > 2 and values[-1] in _NINES and values[-2] < values[-1] / 2:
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
