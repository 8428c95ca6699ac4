"""One scale for all of a data set's 16-bit, 32-bit and float images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from adamas.data.images.decoding import value_summaries
from adamas.data.pipeline.tallies import Quantiles
from adamas.errors import AdamasError

_TAIL = 0.01
_REACH = 3
"""A value is an outlier if it lies this many times the width of the bulk beyond the bulk."""


@dataclass(frozen=True)
class PixelValues:
    """A tally of some image files, which adds up with others."""

    examples: dict[str, str] = field(default_factory=dict)
    """A file of each kind that there is: "8-bit", "integer" or "float"."""
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest value of each kind but the first."""
    sample: Quantiles | None = None

    @staticmethod
    def of(paths: Sequence[str]) -> "PixelValues":
        """Files that cannot be read are left out. They are reported when their pixels are needed."""
        examples: dict[str, str] = {}
        extremes: dict[str, tuple[float, float]] = {}
        sample: list[pl.Series] = []
        for path, (kind, values) in value_summaries(paths):
            examples.setdefault(kind, path)
            if values:
                extremes = _widest(extremes, {kind: (values[0], values[1])})
                sample.append(pl.Series(values[2:], dtype=pl.Float64))
        return PixelValues(
            examples, extremes, Quantiles.of(pl.concat(sample, rechunk=True)) if sample else None
        )

    def __add__(self, other: "PixelValues") -> "PixelValues":
        sample = self.sample + other.sample if self.sample and other.sample else self.sample or other.sample
        return PixelValues(other.examples | self.examples, _widest(self.extremes, other.extremes), sample)

    def after(self, _: object) -> "PixelValues":
        return self

    def scale(self) -> dict[str, Any] | None:
        """The values that become 0 and 255, and that of an 8-bit image's white if it is known.

        Images that all have 8 bits need no scale.
        """
        if self.sample is None:
            return None
        lows, highs = zip(*self.extremes.values(), strict=True)
        low, high = _without_outliers(min(lows), max(highs), self.sample)
        white = self._white(high)
        if "8-bit" in self.examples:
            if white is None:
                raise self._mixed("8-bit", min(self.extremes))
            low, high = 0.0, white
        elif len(highs) > 1 and self.extremes["float"][1] <= 1 and self.extremes["integer"][1] > 255:
            raise self._mixed("integer", "float")
        elif low == high:
            low, high = min(low, 0.0), max(high, 0.0) if high else 1.0
        elif 0 < low <= high / 2:  # Zero stays black where that costs little contrast.
            low = 0.0
        return {"low": low, "high": high, "white": white}

    def _white(self, high: float) -> float | None:
        from adamas.data.images.depth import conventional_white  # It needs Pillow.

        (kind, (least, _)), *others = self.extremes.items()
        return None if others else conventional_white(kind, least, high)

    def _mixed(self, one: str, other: str) -> AdamasError:
        least, most = self.extremes[other]
        return AdamasError(
            f"the images have no common scale. {self.examples[one]} has {one} values, but "
            f"{self.examples[other]} and others like it have {other} values from {least:g} to {most:g}. Save "
            "them all at one depth, or in Python give LoadImages a value_range=(black, white)."
        )


def _widest(a: dict[str, tuple[float, float]], b: dict[str, tuple[float, float]]) -> dict[str, Any]:
    return (
        a | b | {kind: (min(a[kind][0], b[kind][0]), max(a[kind][1], b[kind][1])) for kind in a if kind in b}
    )


def _without_outliers(least: float, most: float, sample: Quantiles) -> tuple[float, float]:
    """A hot pixel or a saturated frame must not flatten all the others."""
    tail = int(_TAIL * sample.count)
    low, high = sample.at_rank(tail), sample.at_rank(sample.count - 1 - tail)
    if not (reach := _REACH * (high - low)):
        return least, most
    return least if least >= low - reach else low, most if most <= high + reach else high
