"""The metrics that are not means over rows, as scikit-learn defines them, tallied on the host.

Rows are added one by one in float64, so no result depends on how they were cut into batches or runs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.devices.base import Array

Kept = tuple[Array, ...]
"""Pieces of one matrix. They are never changed in place, so a snapshot need not copy them."""


@dataclass(frozen=True)
class Cases:
    """A line for each row, or for each real step of a sequence."""

    outputs: Array
    targets: Array
    """Like the outputs, or else one column of int32 labels."""
    weights: Array
    """None is 0, but some may be negative."""

    @property
    def labels(self) -> Array:
        return np.asarray(
            self.targets[:, 0] if self.targets.dtype == np.int32 else self.targets.argmax(axis=1)
        )


def added(total: Array, lines: Array) -> Array:
    """`total` plus each line in turn. NumPy's `sum` would pair them up in a way that follows their number."""
    return np.asarray(np.concatenate([total[None], lines]).cumsum(axis=0)[-1])


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.zeros_like(above), where=below != 0))


@dataclass(frozen=True)
class Tally(ABC):
    columns: int
    picks_one_class: bool
    threshold: float
    """Above which a yes-or-no output says yes."""

    @abstractmethod
    def start(self) -> Array: ...

    @abstractmethod
    def _count(self, matrix: Array, cases: Cases) -> None: ...

    def add(self, kept: Kept, cases: Cases) -> Kept:
        matrix = kept[0].copy()
        self._count(matrix, cases)
        return (matrix,)

    def merged(self, kept: Kept, other: Kept) -> Kept:
        """The tally of both their cases."""
        return (kept[0] + other[0],)

    def fits(self, matrix: Array) -> bool:
        return matrix.shape == self.start().shape

    @property
    def _scored(self) -> range:
        """The columns that a result averages over. Of two rival classes, the second is the positive one."""
        return range(self.picks_one_class and self.columns == 2, self.columns)


class Counts(Tally):
    """For each class: the weight of its hits, of the cases said to be it, and of those that are."""

    def start(self) -> Array:
        return np.zeros((3, self.columns))

    def _count(self, matrix: Array, cases: Cases) -> None:
        if self.picks_one_class:
            said, labels = cases.outputs.argmax(axis=1), cases.labels
            np.add.at(matrix[0], labels, cases.weights * (said == labels))
            np.add.at(matrix[1], said, cases.weights)
            np.add.at(matrix[2], labels, cases.weights)
        else:
            says_yes, is_yes = cases.outputs > self.threshold, cases.targets > 0.5
            for line, flags in zip(matrix, (says_yes & is_yes, says_yes, is_yes), strict=True):
                line[:] = added(line, flags * cases.weights[:, None])

    def _mean(self, matrix: Array, share_said: float) -> float:
        hits, said, true = matrix[:, self._scored]
        scores = _ratio(hits, share_said * said + (1 - share_said) * true)
        if self.picks_one_class:
            scores = scores[(said != 0) | (true != 0)]
        return float(scores.mean()) if len(scores) else 0.0

    def precision(self, matrix: Array) -> float:
        return self._mean(matrix, 1)

    def recall(self, matrix: Array) -> float:
        return self._mean(matrix, 0)

    def f1(self, matrix: Array) -> float:
        return self._mean(matrix, 0.5)


class Confusion(Tally):
    """The weight of each pair of a true class and a predicted one."""

    def start(self) -> Array:
        return np.zeros((self.columns, self.columns if self.picks_one_class else 4))

    def _count(self, matrix: Array, cases: Cases) -> None:
        if self.picks_one_class:
            np.add.at(matrix, (cases.labels, cases.outputs.argmax(axis=1)), cases.weights)
        else:
            cells = 2 * (cases.targets > 0.5) + (cases.outputs > self.threshold)
            np.add.at(matrix, (np.arange(self.columns), cells), cases.weights[:, None])

    def confusion_matrix(self, matrix: Array) -> Array:
        return matrix if self.picks_one_class else matrix.reshape((2, 2) if self.columns == 1 else (-1, 2, 2))


class MeanErrors(Tally):
    """For each column, weighted sums of 1, the absolute error and the squared error."""

    def start(self) -> Array:
        return np.zeros((3, self.columns))

    def _count(self, matrix: Array, cases: Cases) -> None:
        errors = np.abs(cases.targets.astype(np.float64) - cases.outputs)
        for line, term in zip(matrix, (np.ones_like(errors), errors, errors * errors), strict=True):
            line[:] = added(line, term * cases.weights[:, None])

    def mae(self, matrix: Array) -> float:
        return float((matrix[1] / matrix[0]).mean())

    def mse(self, matrix: Array) -> float:
        return float((matrix[2] / matrix[0]).mean())


class Errors(Tally):
    """For each column: its first target, and weighted sums of 1, d, d^2 and the squared error.

    d is a target less the first one, so that a variance far below the mean's square does not cancel away.
    """

    def start(self) -> Array:
        return np.zeros((5, self.columns))

    def _count(self, matrix: Array, cases: Cases) -> None:
        targets, weights = cases.targets.astype(np.float64), cases.weights[:, None]
        if not matrix[1:].any():
            matrix[0] = targets[0]
        d = targets - matrix[0]
        terms = (np.ones_like(d), d, d * d, np.square(targets - cases.outputs))
        for line, term in zip(matrix[1:], terms, strict=True):
            line[:] = added(line, term * weights)

    def merged(self, kept: Kept, other: Kept) -> Kept:
        if not kept[0][1:].any():
            return other
        origin, weight, first, second, errors = other[0]
        shift = origin - kept[0][0]
        moved = first + shift * weight, second + shift * (2 * first + shift * weight)
        return (kept[0] + np.array([np.zeros_like(origin), weight, *moved, errors]),)

    def rmse(self, matrix: Array) -> float:
        return float(np.sqrt(matrix[4] / np.where(matrix[4] != 0, matrix[1], 1)).mean())

    def r2(self, matrix: Array) -> float:
        _, weight, first, second, errors = matrix
        spread = second - _ratio(first * first, weight)
        scores = np.where(spread > 0, 1 - _ratio(errors, spread), (errors == 0) & (weight > 0))
        # Negative weights can leave the targets with no mean or no variance.
        is_defined = ((weight > 0) | (second == 0)) & (spread >= -1e-9 * np.abs(second))
        return float(np.where(is_defined, scores, np.nan).mean())


class Ranking(Tally):
    """Every case: its outputs, then its label or its answers, then its weight."""

    def start(self) -> Array:
        return np.zeros((0, self.columns + (1 if self.picks_one_class else self.columns) + 1))

    def _count(self, matrix: Array, cases: Cases) -> None:
        truth = cases.labels if self.picks_one_class else cases.targets > 0.5
        matrix[...] = np.column_stack([cases.outputs, truth, cases.weights])

    def add(self, kept: Kept, cases: Cases) -> Kept:
        piece = np.empty((len(cases.weights), kept[0].shape[1]))
        self._count(piece, cases)
        return *kept, piece

    def merged(self, kept: Kept, other: Kept) -> Kept:
        return *kept, *(piece for piece in other if len(piece))

    def fits(self, matrix: Array) -> bool:
        return matrix.shape[1:] == self.start().shape[1:]

    def curves(self, matrix: Array) -> dict[int, tuple[Array, Array]]:
        """False and true positive rates at each threshold, for each class that has cases on both sides."""
        curves = {}
        for column in self._scored:
            order = np.argsort(-matrix[:, column], kind="stable")
            scores, weights = matrix[order, column], matrix[order, -1]
            truth = matrix[order, self.columns + column * (not self.picks_one_class)]
            is_yes = truth == (column if self.picks_one_class else 1)
            if is_yes.any() and not is_yes.all():
                ends = np.append(scores[1:] != scores[:-1], True)  # Tied cases cross a threshold together.
                false, true = (np.append(0, (weights * side).cumsum()[ends]) for side in (~is_yes, is_yes))
                if false[-1] and true[-1]:  # Signed weights may cancel.
                    curves[column] = false / false[-1], true / true[-1]
        return curves

    def roc_auc(self, matrix: Array) -> float:
        areas = [area(*curve) for curve in self.curves(matrix).values()]
        return sum(areas) / len(areas) if areas and not np.isnan(matrix).any() else math.nan


def area(false: Array, true: Array) -> float:
    return float((np.diff(false) * (true[1:] + true[:-1])).sum() / 2)


TALLIES: dict[str, tuple[type[Tally], Callable[[Any, Array], Any]]] = {
    "precision": (Counts, Counts.precision),
    "recall": (Counts, Counts.recall),
    "f1": (Counts, Counts.f1),
    "confusion_matrix": (Confusion, Confusion.confusion_matrix),
    "mae": (MeanErrors, MeanErrors.mae),
    "mse": (MeanErrors, MeanErrors.mse),
    "rmse": (Errors, Errors.rmse),
    "r2": (Errors, Errors.r2),
    "roc_auc": (Ranking, Ranking.roc_auc),
}
"""For each metric, its tally and how it is read from that."""
