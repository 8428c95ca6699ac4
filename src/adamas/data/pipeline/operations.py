"""The elementwise operations that steps are made of, as plain data. Nothing here imports Polars.

Because they are data, fitting can apply them to statistics, predictions can be taken back through them, and
each back end can write them in its own terms: Polars (`columns.py`), native code (`fusion.py`), and the
exporters (`formats/pipeline/`). `apply` defines each one on a single float, where NaN is a missing value, and
`slope` is its derivative, at a float or at each element of an array.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Mark:
    """Make a value missing if it equals one of the markers."""

    markers: tuple[float | str, ...]

    def apply(self, x: float) -> float:
        return math.nan if x in self.markers else x

    def slope(self, x: Any) -> Any:
        return 1.0


@dataclass(frozen=True)
class Fill:
    """Replace a missing value with `value`."""

    value: float | str | bool

    def apply(self, x: float) -> float:
        return float(self.value) if math.isnan(x) else x

    def slope(self, x: Any) -> Any:
        return 1.0 * (x == x)


@dataclass(frozen=True)
class IsMissing:
    """Give 1 for a missing value, and 0 for any other."""

    def apply(self, x: float) -> float:
        return float(math.isnan(x))

    def slope(self, x: Any) -> Any:
        return 0.0


@dataclass(frozen=True)
class Scale:
    """Compute `(x - centre) * (1 / spread)`."""

    centre: float
    spread: float

    def apply(self, x: float) -> float:
        return (x - self.centre) * (1 / self.spread)

    def slope(self, x: Any) -> Any:
        return 1 / self.spread

    def undo(self, y: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(y * self.spread + self.centre)


@dataclass(frozen=True)
class SoftClip:
    """Compute `z / sqrt(z * z * curvature + 1)`, where z is the scaled value, clamped to `least` and `most`.

    An infinite value stays infinite, so that its row is still reported.
    """

    scale: Scale
    least: float = -1e100  # The result has reached its limit long before this, and z * z does not overflow.
    most: float = 1e100
    curvature: float = 1 / 64

    def apply(self, x: float) -> float:
        if not math.isfinite(x):
            return x
        z = min(max(self.scale.apply(x), self.least), self.most)
        return z / math.sqrt(z * z * self.curvature + 1)

    def slope(self, x: Any) -> Any:
        z = self.scale.apply(x)
        is_free = (self.least <= z) & (z <= self.most) & (self.least < self.most)
        return is_free * (z * z * self.curvature + 1) ** -1.5 / self.scale.spread


@dataclass(frozen=True)
class Logarithm:
    """Compute `log(x + offset)`. A row in which `x + offset <= 0` is an error."""

    offset: float

    def apply(self, x: float) -> float:
        return math.log(x + self.offset) if x + self.offset > 0 else math.nan

    def slope(self, x: Any) -> Any:
        return 1 / (x + self.offset)

    def undo(self, y: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(y) - self.offset)


Operation = Mark | Fill | IsMissing | Scale | SoftClip | Logarithm


def undoing_slope(scalings: Sequence[Scale | Logarithm], y: NDArray[Any]) -> Any:
    """Return the derivative, at the outputs `y`, of undoing these operations in turn."""
    slope, y = 1.0, y.astype(float)
    for operation in scalings:
        slope = slope * (operation.spread if isinstance(operation, Scale) else Logarithm(0).undo(y))
        y = operation.undo(y)
    return slope
