"""What steps do to single numbers, as values: statistics go through them, and predictions go back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray


@dataclass(frozen=True)
class Mark:
    """These values become missing."""

    markers: tuple[float | str, ...]

    def expression(self, values: pl.Expr) -> pl.Expr:
        return pl.when(*(values != marker for marker in self.markers)).then(values)


@dataclass(frozen=True)
class Fill:
    value: float | str | bool

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.fill_null(pl.lit(self.value))


@dataclass(frozen=True)
class IsMissing:
    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.is_null()


@dataclass(frozen=True)
class Scale:
    centre: float
    spread: float

    def expression(self, values: pl.Expr) -> pl.Expr:
        return (values - self.centre) * (1 / self.spread)

    def __call__(self, value: float) -> float:
        return (value - self.centre) * (1 / self.spread)

    def undo(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(values * self.spread + self.centre)


@dataclass(frozen=True)
class SoftClip:
    """`z / sqrt(1 + z * z / 64)`, where z is the scaled value held between `least` and `most`.

    An infinite value stays infinite, so that its row is still reported.
    """

    scale: Scale
    least: float = -1e100  # The result is 8 long before this, and its square does not overflow.
    most: float = 1e100

    CURVATURE = 1 / 64

    def expression(self, values: pl.Expr) -> pl.Expr:
        z = self.scale.expression(values).clip(self.least, self.most)
        return pl.when(values.is_finite()).then(z / (z * z * self.CURVATURE + 1).sqrt()).otherwise(values)

    def __call__(self, value: float) -> float:
        z = min(max(self.scale(value), self.least), self.most)
        return z / math.sqrt(z * z * self.CURVATURE + 1) if math.isfinite(value) else value


@dataclass(frozen=True)
class Logarithm:
    offset: float

    def expression(self, values: pl.Expr) -> pl.Expr:
        return (values + self.offset).log()

    def __call__(self, value: float) -> float:
        return math.log(value + self.offset) if value + self.offset > 0 else math.nan

    def undo(self, values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(values) - self.offset)


Arithmetic = Mark | Fill | IsMissing | Scale | SoftClip | Logarithm
