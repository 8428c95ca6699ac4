"""Learning one scale for all of a data set's 16-bit, 32-bit and float images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from adamas.data.images.decoding import value_summaries
from adamas.data.statistics import Quantiles
from adamas.errors import AdamasError

_TAIL_SHARE = 0.01
"""The bulk of the values is all but this share at each end."""
_OUTLIER_DISTANCE = 3
"""A value is an outlier if it lies this many times the width of the bulk beyond the bulk."""


@dataclass(frozen=True)
class PixelValues:
    """Statistics of the pixel values in some image files. Those of different files are merged with `+`."""

    examples: dict[str, str] = field(default_factory=dict)
    """The name of one file for each kind of value that occurs: "8-bit", "integer" or "float"."""
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest value of each kind but "8-bit"."""
    sample: Quantiles | None = None

    @staticmethod
    def of(paths: Sequence[str]) -> "PixelValues":
        """Measure the files. Unreadable ones are left out, and are reported when their pixels are needed."""
        examples: dict[str, str] = {}
        extremes: dict[str, tuple[float, float]] = {}
        sample: list[pl.Series] = []
        for path, (kind, values) in value_summaries(paths):
            examples.setdefault(kind, path)
            if values:
                extremes = _merge_extremes(extremes, {kind: (values[0], values[1])})
                sample.append(pl.Series(values[2:], dtype=pl.Float64))
        quantiles = Quantiles.of(pl.concat(sample, rechunk=True)) if sample else None
        return PixelValues(examples, extremes, quantiles)

    def __add__(self, other: "PixelValues") -> "PixelValues":
        sample = self.sample + other.sample if self.sample and other.sample else self.sample or other.sample
        return PixelValues(
            other.examples | self.examples, _merge_extremes(self.extremes, other.extremes), sample
        )

    def scale(self) -> dict[str, Any] | None:
        """Return a `pixels.Scale` in the form that a pipeline stores, or None if all images have 8 bits."""
        if self.sample is None:
            return None
        lows, highs = zip(*self.extremes.values(), strict=True)
        low, high = _without_outliers(min(lows), max(highs), self.sample)
        white = self._white(high)
        if "8-bit" in self.examples:
            if white is None:
                raise self._no_common_scale("8-bit", min(self.extremes))
            low, high = 0.0, white
        elif len(highs) > 1 and self.extremes["float"][1] <= 1 and self.extremes["integer"][1] > 255:
            raise self._no_common_scale("integer", "float")
        elif low == high:
            low = min(low, 0.0)
            high = max(high, 0.0) if high else 1.0
        elif 0 < low <= high / 2:  # Zero stays black where that costs little contrast.
            low = 0.0
        return {"low": low, "high": high, "white": white}

    def _white(self, high: float) -> float | None:
        from adamas.data.images.depth import conventional_white  # It needs Pillow.

        (kind, (least, _)), *others = self.extremes.items()
        return None if others else conventional_white(kind, least, high)

    def _no_common_scale(self, one: str, other: str) -> AdamasError:
        least, most = self.extremes[other]
        return AdamasError(
            f"the images have no common scale. {self.examples[one]} has {one} values, but "
            f"{self.examples[other]} and others like it have {other} values from {least:g} to {most:g}. Save "
            "them all at one depth, or in Python give LoadImages a value_range=(black, white)."
        )


def _merge_extremes(a: dict[str, tuple[float, float]], b: dict[str, tuple[float, float]]) -> dict[str, Any]:
    common = {kind: (min(a[kind][0], b[kind][0]), max(a[kind][1], b[kind][1])) for kind in a if kind in b}
    return a | b | common


def _without_outliers(least: float, most: float, sample: Quantiles) -> tuple[float, float]:
    """Return the range of values, less outliers such as a hot pixel, which would flatten all the others."""
    tail = int(_TAIL_SHARE * sample.count)
    low, high = sample.at_rank(tail), sample.at_rank(sample.count - 1 - tail)
    reach = _OUTLIER_DISTANCE * (high - low)
    if reach and least < low - reach:
        least = low
    if reach and most > high + reach:
        most = high
    return least, most
