"""`resample`, the primitive that multiplies one axis by a fixed band matrix.

The transpose of such a matrix is a band too, so the op is its own gradient, and neither direction scatters.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph.value import Value, array_constant


class Band:
    """A matrix of `length` columns, whose row `i` has `weights[i]` from the column `starts[i]` on."""

    def __init__(
        self, outputs: NDArray[Any], inputs: NDArray[Any], weights: NDArray[Any], shape: tuple[int, int]
    ) -> None:
        """Make a matrix of this shape from the coordinates of its weights. Repeated ones are added up."""
        count, self.length = shape
        outputs, inputs, weights = (array[weights != 0] for array in (outputs, inputs, weights))
        firsts, lasts = np.full(count, self.length), np.zeros(count, int)
        np.minimum.at(firsts, outputs, inputs)
        np.maximum.at(lasts, outputs, inputs)
        taps = int((lasts - firsts).max(initial=0)) + 1
        self.starts = np.minimum(firsts, self.length - taps)
        sums = np.zeros((count, taps))
        np.add.at(sums, (outputs, inputs - self.starts[outputs]), weights)
        self.weights = sums.astype(np.float32)
        self._digest = blake2b(self.starts.tobytes() + self.weights.tobytes(), digest_size=16).hexdigest()

    def __repr__(self) -> str:
        return self._digest

    @property
    def inputs(self) -> NDArray[Any]:
        """The entry that each weight multiplies."""
        return np.asarray(self.starts[:, None] + np.arange(self.weights.shape[1]))

    def transposed(self) -> Band:
        outputs = np.indices(self.weights.shape)[0]
        return Band(self.inputs, outputs, self.weights, (self.length, len(self.starts)))


def resample(x: Value, axis: int, band: Band) -> Value:
    """Multiply an axis of `x` by `band`. An entry whose weight is 0 takes no part, even if it is NaN."""
    shape = (*x.shape[:axis], len(band.starts), *x.shape[axis + 1 :])
    tables = map(array_constant, (band.starts, band.weights))
    return Value("resample", (x, *tables), shape, "float32", axis=axis, band=band)


def computed(x: NDArray[Any], axis: int, band: Band) -> NDArray[Any]:
    """Return what `resample` gives for an array."""
    terms = np.moveaxis(x, axis, -1)[..., band.inputs] * band.weights
    return np.asarray(np.moveaxis(np.where(band.weights != 0, terms, 0).sum(-1), -1, axis))
