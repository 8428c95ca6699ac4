"""Steps for missing values, and for the scale of numbers."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, final

import numpy as np
import polars as pl

from adamas.arguments import flag, number, strict
from adamas.data.pipeline import kinds
from adamas.data.pipeline.arithmetic import Fill, IsMissing, Logarithm, Mark, Scale, SoftClip
from adamas.data.pipeline.plan import Column, Lesson, Plan, by_element
from adamas.data.pipeline.rows import Rows, shown
from adamas.data.pipeline.steps.base import Names, Step, optional_names, plain, several
from adamas.data.pipeline.steps.categories import commonest, counting
from adamas.data.pipeline.tallies import Counts, Moments, Quantiles
from adamas.errors import AdamasError, RowError
from adamas.untrusted import field

_FLOAT = pl.Float64()
_NORMAL_IQR = 1.349
"""The interquartile range of a standard normal distribution."""


def _moments(name: str, rows: Rows, inputs: Sequence[pl.Series], *reading: Any) -> Moments:
    moments = Moments.of(inputs[0], *reading)
    if not math.isfinite(moments.mean + moments.squares):
        _refuse_row(name, rows, inputs[0], lambda x: x.abs() > 1e140)
    return moments


def _quantiles(name: str, rows: Rows, inputs: Sequence[pl.Series], *reading: Any) -> Quantiles:
    quantiles = Quantiles.of(inputs[0], *reading)
    if np.isinf(quantiles.lows).any() or np.isinf(quantiles.highs).any():
        _refuse_row(name, rows, inputs[0], pl.Expr.is_infinite)
    return quantiles


def _refuse_row(name: str, rows: Rows, values: pl.Series, is_bad: Callable[[pl.Expr], pl.Expr]) -> NoReturn:
    values = kinds.without_nan(values)
    place, row = rows.first(kinds.any_element(values, is_bad)) or (0, 0)
    value = max(kinds.elements(values[place : place + 1]).drop_nulls(), key=abs)
    raise RowError(
        row,
        f"has {value} in the column {shown(name)}, which so has no mean or spread. "
        "Mend that value, or leave the row out with a Filter.",
    )


def _with_values(name: str, moments: Moments) -> Moments:
    if not moments.count:
        raise AdamasError(f"the column {shown(name)} is missing in every training row. Drop it.")
    return moments


def _stored_number(learned: Any, key: str) -> float:
    return float(plain(key, field(learned, key, float)))


def _stored_scale(name: str, learned: Any) -> Scale:
    if (spread := _stored_number(learned, "spread")) < 1e-300:
        raise AdamasError(f"the spread of {shown(name)} must be positive, but is {spread}.")
    return Scale(_stored_number(learned, "centre"), spread)


def _as_floats(column: Column) -> pl.DataType:
    return kinds.with_element(column.dtype, _FLOAT)


@final
@strict
@dataclass(frozen=True, repr=False)
class Missing(Step):
    """Take these values as missing: numbers in columns of numbers, and text in columns of text."""

    markers: float | str | Sequence[float | str]
    columns: Names | None = None
    """By default all, with the target and the weight."""

    def __post_init__(self) -> None:
        markers = [plain("A marker", marker) for marker in several(self.markers)]
        self.settle(markers=markers, columns=optional_names("columns", self.columns))

    def extend(self, plan: Plan) -> None:
        for name in list(plan.columns) if self.columns is None else self.columns:
            column = plan.find(name)
            if markers := self._markers_for(column):
                plan.put(name, column.dtype, [column], **by_element(column, Mark(markers)))
            elif self.columns is not None:
                raise AdamasError(f"the column {shown(name)} holds {column.dtype}, which no marker is.")

    def _markers_for(self, column: Column) -> tuple[float | str, ...]:
        markers, dtype = several(self.markers), column.dtype
        if kinds.is_text(dtype):
            return tuple(marker for marker in markers if isinstance(marker, str))
        is_usual = kinds.is_quantity(dtype) and not column.is_array
        if not (is_usual if self.columns is None else kinds.is_number(dtype)):
            return ()
        numbers = [marker for marker in markers if not isinstance(marker, str)]
        if kinds.element(dtype).is_float():  # The column may have been stored in float32.
            numbers += [float(np.float32(marker)) for marker in numbers if 1e-37 < abs(marker) < 3e38]
        return tuple(dict.fromkeys(numbers))


@final
@strict
@dataclass(frozen=True, repr=False)
class Impute(Step):
    """Fill in missing values: with `value`, or else a number's mean and the commonest of anything else."""

    columns: Names | None = None
    """By default those of numbers, or of text if `value` is text."""
    value: float | str | bool | None = None
    indicator: bool = False
    """Whether to add `NAME_missing` for each column."""

    def __post_init__(self) -> None:
        self.settle(
            columns=optional_names("columns", self.columns),
            value=None if self.value is None else plain("value", self.value),
            indicator=flag("indicator", self.indicator),
        )

    def extend(self, plan: Plan) -> None:
        usual = kinds.is_text if isinstance(self.value, str) else kinds.is_quantity
        chosen = plan.pick(
            self.columns,
            "numbers, text or booleans",
            lambda d: kinds.is_number(d) or kinds.is_category(d),
            usual,
        )
        for name, column in chosen.items():
            is_number = kinds.is_number(column.dtype)
            dtype = _as_floats(column) if is_number else column.dtype
            if (value := plan.learned.get(name, self.value)) is not None:
                fill = Fill(self._fitting(name, column, plain("value", value)))
                plan.put(name, dtype, [column], **by_element(column, fill, kinds.element(dtype)))
            elif is_number:
                lesson = Lesson(Moments, partial(_moments, name), partial(self._mean, name), Fill)
                plan.put(name, dtype, [column], lesson=lesson)
            else:
                lesson = Lesson(Counts, counting, partial(self._commonest, name), Fill)
                plan.put(name, dtype, [column], lesson=lesson)
        for name, column in chosen.items() if self.indicator else ():
            flags = kinds.with_element(column.dtype, pl.Boolean())
            plan.add(f"{name}_missing", flags, [column], **by_element(column, IsMissing()))

    @staticmethod
    def _fitting(name: str, column: Column, value: float | str | bool) -> float | str | bool:
        if kinds.is_text(column.dtype) != isinstance(value, str) or (
            column.dtype == pl.Boolean and value not in (0, 1)
        ):
            raise AdamasError(f"the column {shown(name)} holds {column.dtype}, which {shown(value)} is not.")
        return (
            value if isinstance(value, str) else bool(value) if column.dtype == pl.Boolean else float(value)
        )

    @staticmethod
    def _mean(name: str, moments: Moments) -> float:
        return min(max(_with_values(name, moments).mean, moments.least), moments.most)

    @staticmethod
    def _commonest(name: str, counts: Counts) -> Any:
        return commonest(name, counts)[0]


@dataclass(frozen=True, repr=False)
class _Scaling(Step):
    columns: Names | None = None

    def __post_init__(self) -> None:
        self.settle(columns=optional_names("columns", self.columns))

    @abstractmethod
    def _scale(self, moments: Moments) -> Scale: ...

    def _learn(self, name: str, moments: Moments) -> dict[str, float]:
        scale = self._scale(_with_values(name, moments))
        if not math.isfinite(scale.centre + scale.spread):
            raise AdamasError(f"the column {shown(name)} has no finite mean or spread.")
        if moments.least == moments.most or scale.spread < 1e-300:
            scale = Scale(moments.least, 1.0)
        return {"centre": scale.centre, "spread": scale.spread}

    def extend(self, plan: Plan) -> None:
        for name, column in plan.pick(self.columns, "numbers", kinds.is_number, kinds.is_quantity).items():
            if name not in plan.learned:
                lesson = Lesson(Moments, partial(_moments, name), partial(self._learn, name), Scale)
                plan.put(name, _as_floats(column), [column], lesson=lesson)
                continue
            scale = _stored_scale(name, plan.learned[name])
            plan.put(name, _as_floats(column), [column], **by_element(column, scale, _FLOAT))


@final
@strict
@dataclass(frozen=True, repr=False)
class Standardize(_Scaling):
    """Give the training rows a mean of 0 and a standard deviation of 1. A constant is scaled by 1."""

    def _scale(self, moments: Moments) -> Scale:
        return Scale(moments.mean, math.sqrt(moments.squares / moments.count))


@final
@strict
@dataclass(frozen=True, repr=False)
class MinMax(_Scaling):
    """Take the training rows' least value to 0 and their greatest to 1. A constant is scaled by 1."""

    def _scale(self, moments: Moments) -> Scale:
        return Scale(moments.least, moments.most - moments.least)


@final
@strict
@dataclass(frozen=True, repr=False)
class RobustScale(Step):
    """Scale features by their quantiles and clip them smoothly, so that outliers do not flatten the rest.

    `z = (x - median) / spread` becomes `z / sqrt(1 + (z / 8)**2)`, which lies between -8 and 8. The spread is
    the interquartile range over 1.349, or, if that is less, the median distance of the values that differ
    from the median, as in a column that is mostly zeros. A column that is constant or empty in the
    training rows always gives 0, since a network learns nothing about it.

    Missing values stay missing, so `[RobustScale(), Impute(value=0)]` fills them with the median. A target
    is refused, since predictions past 8 could not be taken back to its units.
    """

    columns: Names | None = None
    """By default all columns of numbers."""
    clamp: bool = False
    """Whether a value outside the range of the training rows acts as the nearer end of that range."""

    def __post_init__(self) -> None:
        self.settle(columns=optional_names("columns", self.columns), clamp=flag("clamp", self.clamp))

    def extend(self, plan: Plan) -> None:
        for name, column in plan.pick(self.columns, "numbers", kinds.is_number, kinds.is_quantity).items():
            if name in plan.reserved:
                advice = "Use Standardize for it." if plan.reserved[name] == "target" else "Leave it out."
                raise AdamasError(
                    f"{shown(name)} is the {plan.reserved[name]}, and clipping cannot be undone. {advice}"
                )
            if name in plan.learned:
                how = by_element(column, self._stored(name, plan.learned[name]), _FLOAT)
            else:
                how = {"lesson": Lesson(Quantiles, partial(_quantiles, name), partial(self._learn, name))}
            plan.put(name, _as_floats(column), [column], **how)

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
        least, most = float(quantiles.lows[0]), float(quantiles.highs[-1])
        learned = {"centre": centre, "spread": spread if spread >= 1e-300 else 1.0}
        return learned | ({"least": least, "most": most} if self.clamp or least == most else {})

    def _stored(self, name: str, learned: Any) -> SoftClip:
        scale = _stored_scale(name, learned)
        if "least" not in learned:
            return SoftClip(scale)
        least, most = (_stored_number(learned, key) for key in ("least", "most"))
        if not least <= scale.centre <= most:
            raise AdamasError(f"the centre of {shown(name)} must lie between its least and greatest value.")
        return SoftClip(scale, max(scale(least), SoftClip.least), min(scale(most), SoftClip.most))


@final
@strict
@dataclass(frozen=True, repr=False)
class Log(Step):
    """The natural logarithm of each value plus `offset`. One that has none is an error."""

    columns: Names | None = None
    offset: float = 0.0

    def __post_init__(self) -> None:
        self.settle(columns=optional_names("columns", self.columns), offset=number("offset", self.offset))

    def extend(self, plan: Plan) -> None:
        for name, column in plan.pick(self.columns, "numbers", kinds.is_number, kinds.is_quantity).items():
            how = by_element(column, Logarithm(self.offset), _FLOAT)
            how["compute"] = partial(self._checked, name, column, how["compute"])
            plan.put(name, _as_floats(column), [column], **how)

    def _checked(self, name: str, column: Column, logarithm: pl.Expr, rows: Rows) -> pl.Series:
        values = rows.frame[column.key]
        if bad := rows.first(kinds.any_element(values, lambda x: x.cast(_FLOAT) + self.offset <= 0)):
            raise RowError(
                bad[1],
                f"has {kinds.elements(values[bad[0] : bad[0] + 1]).min()!s} in the column "
                f"{shown(name)}, but Log takes values above {0 - self.offset:g}. Give it a larger offset, or "
                "leave such rows out with a Filter.",
            )
        return rows.frame.select(logarithm).to_series()
