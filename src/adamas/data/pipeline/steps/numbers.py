"""Steps for missing values, and for the scale of numbers."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from adamas.arguments import flag, number
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, first_true
from adamas.data.pipeline.columns import Column, ColumnGraph, Estimator, elementwise
from adamas.data.pipeline.fusion import measure_moments
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.operations import Fill, IsMissing, Logarithm, Mark, Scale, SoftClip
from adamas.data.pipeline.steps.base import (
    Names,
    Step,
    as_list,
    check_names,
    check_value,
    or_none,
    public_step,
)
from adamas.data.pipeline.steps.categories import checked_counts, measure_counts
from adamas.data.statistics import Counts, Moments, Quantiles
from adamas.data.tables.casts import elements
from adamas.errors import AdamasError, RowError
from adamas.untrusted import field

_FLOAT = pl.Float64()
_MIN_SPREAD = 1e-300
_NORMAL_IQR = 1.349
"""The interquartile range of a standard normal distribution."""


@public_step
class Missing(Step):
    """Treat the given markers as missing values.

    Args:
        markers: A marker or a list of them. Numbers apply to columns of numbers, and text to columns of text.
        columns: The columns to look in. By default all, including the target and the weight.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Missing([-999, "?"])])
        >>> pipeline.transform({"mass": [-999, 5], "site": ["a", "?"]}).collect().rows()
        [(None, 'a'), (5, None)]
    """

    markers: float | str | Sequence[float | str]
    columns: Names | None = None

    def __post_init__(self) -> None:
        self._check(markers=_check_markers, columns=or_none(check_names))

    def add_columns(self, graph: ColumnGraph) -> None:
        for name in list(graph.columns) if self.columns is None else self.columns:
            column = graph.find(name)
            if markers := self._markers_for(column):
                graph.put(name, column.dtype, [column], **elementwise(column, Mark(markers)))
            elif self.columns is not None:
                raise AdamasError(f"the column {shown(name)} holds {column.dtype}, which no marker is.")

    def _markers_for(self, column: Column) -> tuple[float | str, ...]:
        markers = as_list(self.markers)
        if dtypes.is_text(column.dtype):
            return tuple(marker for marker in markers if isinstance(marker, str))
        is_default = dtypes.is_quantity(column.dtype) and not column.is_array
        if not dtypes.is_number(column.dtype) or (self.columns is None and not is_default):
            return ()
        numbers = [marker for marker in markers if not isinstance(marker, str)]
        if dtypes.element_type(column.dtype).is_float():  # The column may have been stored in float32.
            numbers += [float(np.float32(marker)) for marker in numbers if 1e-37 < abs(marker) < 3e38]
        return tuple(dict.fromkeys(numbers))


def _check_markers(_: str, markers: object) -> list[float | str]:
    return [check_value("A marker", marker) for marker in as_list(markers)]


@public_step
class Impute(Step):
    """Fill in missing values.

    Args:
        columns: The columns to fill. By default all that hold numbers, or text if `value` is text.
        value: The value to fill in. By default it is the training rows' mean for numbers, and their
            commonest value for text and booleans.
        indicator: Whether to add a boolean column `NAME_missing` for each column.

    Example:
        >>> table = {"x": [1.0, None, 3.0]}
        >>> ad.data.Pipeline([ad.data.Impute(indicator=True)]).fit(table).transform(table).collect().rows()
        [(1.0, False), (2.0, True), (3.0, False)]
    """

    columns: Names | None = None
    value: float | str | bool | None = None
    indicator: bool = False

    def __post_init__(self) -> None:
        self._check(columns=or_none(check_names), value=or_none(check_value), indicator=flag)

    def add_columns(self, graph: ColumnGraph) -> None:
        selected = graph.select(
            self.columns,
            "numbers, text or booleans",
            lambda dtype: dtypes.is_number(dtype) or dtypes.is_category(dtype),
            dtypes.is_text if isinstance(self.value, str) else dtypes.is_quantity,
        )
        for name, column in selected.items():
            is_number = dtypes.is_number(column.dtype)
            dtype = _float_type(column) if is_number else column.dtype
            value = graph.learned.get(name, self.value)
            if value is not None:
                fill = Fill(_fill_value(name, column.dtype, check_value("value", value)))
                graph.put(name, dtype, [column], **elementwise(column, fill, dtypes.element_type(dtype)))
            elif is_number:
                estimator = Estimator(Moments, partial(_measure_moments, name), _mean, Fill)
                graph.put(name, dtype, [column], estimator=estimator)
            else:
                estimator = Estimator(Counts, measure_counts, _commonest, Fill)
                graph.put(name, dtype, [column], estimator=estimator)
        if self.indicator:
            for name, column in selected.items():
                dtype = dtypes.with_element_type(column.dtype, pl.Boolean())
                graph.add(f"{name}_missing", dtype, [column], **elementwise(column, IsMissing()))


def _fill_value(name: str, dtype: pl.DataType, value: float | str | bool) -> float | str | bool:
    """Return the value in the column's type, or raise if it has no such form."""
    if dtypes.is_text(dtype) != isinstance(value, str) or (dtype == pl.Boolean and value not in (0, 1)):
        raise AdamasError(f"the column {shown(name)} holds {dtype}, which {shown(value)} is not.")
    if isinstance(value, str):
        return value
    return bool(value) if dtype == pl.Boolean else float(value)


def _mean(name: str, moments: Moments) -> float:
    _check_has_values(name, moments)
    return float(min(max(moments.mean, moments.least), moments.most))  # Rounding may have left the range.


def _commonest(name: str, counts: Counts) -> Any:
    return checked_counts(name, counts)["value"][0]


@dataclass(frozen=True, repr=False)
class _LinearScaling(Step):
    columns: Names | None = None

    def __post_init__(self) -> None:
        self._check(columns=or_none(check_names))

    @abstractmethod
    def _scale(self, moments: Moments) -> Scale: ...

    def add_columns(self, graph: ColumnGraph) -> None:
        for name, column in _select_numbers(graph, self.columns).items():
            if name in graph.learned:
                scale = _stored_scale(name, graph.learned[name])
                graph.put(name, _float_type(column), [column], **elementwise(column, scale, _FLOAT))
            else:
                estimator = Estimator(Moments, partial(_measure_moments, name), self._learn, Scale)
                graph.put(name, _float_type(column), [column], estimator=estimator)

    def _learn(self, name: str, moments: Moments) -> dict[str, float]:
        _check_has_values(name, moments)
        scale = self._scale(moments)
        if not math.isfinite(scale.centre + scale.spread):
            raise AdamasError(f"the column {shown(name)} has no finite mean or spread.")
        if moments.least == moments.most or scale.spread < _MIN_SPREAD:
            scale = Scale(moments.least, 1.0)
        return {"centre": scale.centre, "spread": scale.spread}


@public_step
class Standardize(_LinearScaling):
    """Scale numbers so that the training rows have a mean of 0 and a standard deviation of 1.

    A constant column is only shifted. If the target is scaled, predictions come back in its own units.

    Args:
        columns: The columns to scale. By default all that hold numbers, but for the target and the weight.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Standardize()]).fit({"x": [2.0, 6.0]})
        >>> pipeline.transform({"x": [2.0, 8.0]}).collect()["x"].to_list()
        [-1.0, 2.0]
    """

    def _scale(self, moments: Moments) -> Scale:
        return Scale(moments.mean, math.sqrt(moments.squares / moments.count))


@public_step
class MinMax(_LinearScaling):
    """Scale numbers so that the training rows range from 0 to 1. Later values are not clipped.

    A constant column is only shifted. If the target is scaled, predictions come back in its own units.

    Args:
        columns: The columns to scale. By default all that hold numbers, but for the target and the weight.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.MinMax()]).fit({"x": [2.0, 6.0]})
        >>> pipeline.transform({"x": [3.0, 8.0]}).collect()["x"].to_list()
        [0.25, 1.5]
    """

    def _scale(self, moments: Moments) -> Scale:
        return Scale(moments.least, moments.most - moments.least)


@public_step
class RobustScale(Step):
    """Scale features by their quantiles and clip them smoothly, so that outliers do not flatten the rest.

    `z = (x - median) / spread` becomes `z / sqrt(1 + (z / 8)**2)`, which lies between -8 and 8. The spread is
    the interquartile range over 1.349, or, if that is less, the median distance of the values that differ
    from the median, as in a column that is mostly zeros. A column that is constant or empty in the
    training rows always gives 0, since a network learns nothing about it.

    Missing values stay missing, so `[RobustScale(), Impute(value=0)]` fills them with the median. A target
    is refused, since predictions past 8 could not be taken back to its units.

    Args:
        columns: The columns to scale. By default all that hold numbers, but for the target and the weight.
        clamp: Whether a value outside the range of the training rows acts as the nearer end of that range.

    Example:
        >>> table = {"x": [1.0, 2.0, 3.0, 4.0, 1e9]}
        >>> pipeline = ad.data.Pipeline([ad.data.RobustScale()]).fit(table)
        >>> pipeline.transform(table).collect()["x"].round(2).to_list()
        [-1.33, -0.67, 0.0, 0.67, 8.0]
    """

    columns: Names | None = None
    clamp: bool = False

    def __post_init__(self) -> None:
        self._check(columns=or_none(check_names), clamp=flag)

    def add_columns(self, graph: ColumnGraph) -> None:
        for name, column in _select_numbers(graph, self.columns).items():
            if role := graph.roles.get(name):
                advice = "Use Standardize for it." if role == "target" else "Leave it out."
                raise AdamasError(f"{shown(name)} is the {role}, and clipping cannot be undone. {advice}")
            if name in graph.learned:
                clip = _stored_soft_clip(name, graph.learned[name])
                graph.put(name, _float_type(column), [column], **elementwise(column, clip, _FLOAT))
            else:
                estimator = Estimator(Quantiles, partial(_measure_quantiles, name), self._learn)
                graph.put(name, _float_type(column), [column], estimator=estimator)

    def _learn(self, name: str, quantiles: Quantiles) -> dict[str, float]:
        if not quantiles.count:
            return {"centre": 0.0, "spread": 1.0, "least": 0.0, "most": 0.0}
        # Ranks round towards the middle, so that not even a tiny column has an outlier in its quartiles.
        last = quantiles.count - 1
        quarter = (last + 3) // 4
        lower, centre, upper = map(quantiles.at_rank, (quarter, last // 2, last - quarter))
        spread = max((upper - lower) / _NORMAL_IQR, quantiles.median_distance(centre))
        if not math.isfinite(spread):
            raise AdamasError(f"the column {shown(name)} has no finite spread.")
        learned = {"centre": centre, "spread": spread if spread >= _MIN_SPREAD else 1.0}
        least, most = float(quantiles.lows[0]), float(quantiles.highs[-1])
        if self.clamp or least == most:
            learned |= {"least": least, "most": most}
        return learned


@public_step
class Log(Step):
    """Replace each number x with the natural logarithm of `x + offset`, which must be positive.

    If it is applied to the target, predictions come back in the target's own units.

    Args:
        columns: The columns to change. By default all that hold numbers, but for the target and the weight.
        offset: The number to add first.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Log("count", offset=1)])
        >>> pipeline.transform({"count": [0, 9]}).collect()["count"].round(3).to_list()
        [0.0, 2.303]
    """

    columns: Names | None = None
    offset: float = 0.0

    def __post_init__(self) -> None:
        self._check(columns=or_none(check_names), offset=number)

    def add_columns(self, graph: ColumnGraph) -> None:
        for name, column in _select_numbers(graph, self.columns).items():
            fields = elementwise(column, Logarithm(self.offset), _FLOAT)
            fields["compute"] = partial(self._compute, name, fields["compute"])
            graph.put(name, _float_type(column), [column], **fields)

    def _compute(self, name: str, logarithm: pl.Expr, chunk: Chunk, values: pl.Series) -> pl.Series:
        row = first_true(dtypes.any_element(values, lambda x: x.cast(_FLOAT) + self.offset <= 0))
        if row is not None:
            raise RowError(
                row,
                f"has {elements(values[row : row + 1]).min()!s} in the column {shown(name)}, but "
                f"Log takes values above {0 - self.offset:g}. Give it a larger offset, or leave such rows "
                "out with a Filter.",
            )
        return chunk.frame.select(logarithm).to_series()


def _select_numbers(graph: ColumnGraph, names: Names | None) -> dict[str, Column]:
    return graph.select(names, "numbers", dtypes.is_number, dtypes.is_quantity)


def _float_type(column: Column) -> pl.DataType:
    return dtypes.with_element_type(column.dtype, _FLOAT)


def _measure_moments(name: str, values: pl.Series, markers: Sequence[float], divisor: float) -> Moments:
    moments = measure_moments(elements(values), markers, divisor)
    if not math.isfinite(moments.mean + moments.squares):
        raise _too_large(name, values, lambda x: x.abs() > 1e140)
    return moments


def _measure_quantiles(name: str, values: pl.Series, markers: Sequence[float], divisor: float) -> Quantiles:
    quantiles = Quantiles.of(elements(values), markers, divisor)
    if np.isinf(quantiles.lows).any() or np.isinf(quantiles.highs).any():
        raise _too_large(name, values, pl.Expr.is_infinite)
    return quantiles


def _too_large(name: str, values: pl.Series, is_too_large: Callable[[pl.Expr], pl.Expr]) -> RowError:
    """Return the error for the first row whose value has made a statistic overflow."""
    values = dtypes.nan_to_null(values)
    row = first_true(dtypes.any_element(values, is_too_large)) or 0
    value = max(elements(values[row : row + 1]).drop_nulls(), key=abs)
    return RowError(
        row,
        f"has {value} in the column {shown(name)}, which so has no mean or spread. Mend that value, or leave "
        "the row out with a Filter.",
    )


def _check_has_values(name: str, moments: Moments) -> None:
    if not moments.count:
        raise AdamasError(f"the column {shown(name)} is missing in every training row. Drop it.")


def _stored_number(learned: object, key: str) -> float:
    return float(check_value(key, field(learned, key, float)))


def _stored_scale(name: str, learned: object) -> Scale:
    spread = _stored_number(learned, "spread")
    if spread < _MIN_SPREAD:
        raise AdamasError(f"the spread of {shown(name)} must be positive, but is {spread}.")
    return Scale(_stored_number(learned, "centre"), spread)


def _stored_soft_clip(name: str, learned: Any) -> SoftClip:
    scale = _stored_scale(name, learned)
    if "least" not in learned:
        return SoftClip(scale)
    least, most = _stored_number(learned, "least"), _stored_number(learned, "most")
    if not least <= scale.centre <= most:
        raise AdamasError(f"the centre of {shown(name)} must lie between its least and greatest value.")
    return SoftClip(scale, max(scale.apply(least), SoftClip.least), min(scale.apply(most), SoftClip.most))
