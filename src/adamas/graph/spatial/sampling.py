"""Which old pixels each pixel of a resized axis blends, and with what weights.

Coordinates are computed in float32, as ONNX Runtime does. A scale of 1/3 or 0.6 is stored rounded, so float64
arithmetic would put a coordinate just beside the pixel that the scale was meant to give.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.arguments import number, one_of
from adamas.errors import AdamasError
from adamas.graph.spatial.bands import Band

Array = NDArray[Any]

MAX_WEIGHTS = 2**24
"""The most weights along one axis. float32 also holds every position up to here."""

_RADII = {"nearest": 1, "linear": 1, "cubic": 2, "lanczos3": 3, "lanczos5": 5}
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_HALF, _ONE = np.float32(0.5), np.float32(1)
_HALFWAY_TOLERANCE = 1e-6
"""A coordinate this close to halfway between two pixels counts as halfway."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5 - _HALFWAY_TOLERANCE),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5 + _HALFWAY_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Sampling:
    """How an axis is resized. The names are those of ONNX's Resize, and the defaults are what Keras does."""

    method: str = "linear"
    coordinates: str = "half_pixel"
    rounding: str = "exact"
    """How "nearest" picks a pixel. "exact" takes the one that holds the new pixel's centre, in integers."""
    antialias: bool = False
    """Whether to widen the filter when shrinking, so that every old pixel counts."""
    cubic_coefficient: float = -0.5
    excludes_outside: bool = True
    """Whether to leave out taps past an edge and scale up the rest. If not, they read the edge."""

    def __post_init__(self) -> None:
        choices = {"method": (*_RADII,), "coordinates": _COORDINATES, "rounding": ("exact", *_ROUNDINGS)}
        for name, known in choices.items():
            object.__setattr__(self, name, one_of(name, getattr(self, name), {each: each for each in known}))
        number("the cubic coefficient", self.cubic_coefficient)

    def _widening(self, scale: float) -> float:
        return max(1 / scale, 1) if self.antialias and self.method != "nearest" else 1

    def check_size(self, old: int, new: int, scale: float) -> None:
        """Raise if the band would be too large, before it is made."""
        taps = 2 * math.ceil(_RADII[self.method] * self._widening(scale))
        if max(new * taps, old * 2 * _RADII[self.method]) > MAX_WEIGHTS:
            raise AdamasError(
                f"Resizing an axis from {old:,} to {new:,} is past the limit of {MAX_WEIGHTS:,} weights."
            )

    def band(self, old: int, new: int, scale: float) -> Band:
        """Return the matrix that takes `old` pixels to `new` ones."""
        outputs, centres = np.arange(new), self._centres(old, new, np.float32(scale))
        if self.method == "nearest":
            is_exact = self.rounding == "exact"
            inputs = (2 * outputs + 1) * old // (2 * new) if is_exact else _ROUNDINGS[self.rounding](centres)
            return Band(outputs, inputs.clip(0, old - 1).astype(int), np.ones(new), (new, old))
        widening = self._widening(scale)
        radius = math.ceil(_RADII[self.method] * widening)
        inputs = np.floor(centres).astype(int)[:, None] + np.arange(1 - radius, radius + 1)
        weights = self._filter(np.abs(inputs - centres[:, None]) / widening)
        if self.excludes_outside:
            weights *= (inputs >= 0) & (inputs < old)
        totals = weights.sum(1, keepdims=True)
        weights /= np.where(totals == 0, 1, totals)
        return Band(np.indices(inputs.shape)[0], inputs.clip(0, old - 1), weights, (new, old))

    def _centres(self, old: int, new: int, scale: np.float32) -> Array:
        """Return the coordinate of each new pixel along the old axis."""
        places = np.arange(new, dtype=np.float32)
        before, after = np.float32(old), np.float32(new)
        if self.coordinates == "asymmetric":
            places /= scale
        elif new == 1 and self.coordinates in ("align_corners", "pytorch_half_pixel"):
            pass
        elif self.coordinates == "align_corners":
            places = places * (before - _ONE) / (after - _ONE)
        elif self.coordinates == "half_pixel_symmetric":  # ONNX Runtime computes this one partly in float64.
            shift = before * _HALF * (_ONE - after / (before * scale))
            places = np.asarray(float(shift) + (places.astype(float) + 0.5) / float(scale) - 0.5, np.float32)
        else:
            places = (places + _HALF) / scale - _HALF
        return places.astype(float)

    def _filter(self, distances: Array) -> Array:
        d, a, radius = distances, self.cubic_coefficient, _RADII[self.method]
        if self.method == "linear":
            weights = 1 - d
        elif self.method == "cubic":
            weights = np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
        else:  # At whole distances, rounding would leave a tiny weight on a pixel that takes no part.
            weights = np.where(d % 1 == 0, d == 0, np.sinc(d) * np.sinc(d / radius))
        return np.where(d < radius, weights, 0)
