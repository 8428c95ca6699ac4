"""The metrics that are not means over rows, as scikit-learn defines them.

An accumulator adds cases to a matrix of statistics, and computes its metrics from that matrix. Cases are
added one by one in float64, so no result depends on how the rows were cut into batches.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.devices.base import Array

Statistics = tuple[Array, ...]
"""An accumulator's matrix, as blocks of its rows. They never change, so a snapshot need not copy them."""


@dataclass(frozen=True)
class Cases:
    """What is scored: one case for each row, or for each step of a sequence that is not padding."""

    outputs: Array
    """(cases, columns)"""
    targets: Array
    """Shaped like the outputs, or else one column of int32 labels."""
    weights: Array
    """No weight is 0, but some may be negative."""

    @property
    def labels(self) -> Array:
        if self.targets.dtype == np.int32:
            return self.targets[:, 0]
        return np.asarray(self.targets.argmax(axis=1))


def add_in_order(total: Array, terms: Array) -> Array:
    """Add each row of `terms` to `total` in turn. NumPy's `sum` would round by how many rows there are."""
    return np.asarray(np.concatenate([total[None], terms]).cumsum(axis=0)[-1])


def _add_weighted(sums: Array, terms: tuple[Array, ...], weights: Array) -> None:
    """Add the weighted cases in `terms[i]`, which is (cases, columns), to `sums[i]`."""
    for row, term in zip(sums, terms, strict=True):
        row[:] = add_in_order(row, term * weights[:, None])


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.asarray(np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0))


@dataclass(frozen=True)
class Accumulator(ABC):
    columns: int
    picks_one_class: bool
    """Whether the columns are rival classes, and not separate yes-or-no answers."""
    threshold: float
    """A yes-or-no output says yes above this."""
    compares_numbers = False
    """Whether its cases are quantities, which are given in the units of a table's target."""

    @abstractmethod
    def start(self) -> Array:
        """Return the matrix for no cases."""

    @abstractmethod
    def add(self, statistics: Statistics, cases: Cases) -> Statistics: ...

    def merged(self, first: Statistics, second: Statistics) -> Statistics:
        """Return the statistics of both sets of cases."""
        return (first[0] + second[0],)

    def is_compatible(self, matrix: Array) -> bool:
        return matrix.shape == self.start().shape

    @property
    def _scored_columns(self) -> range:
        """The columns that a metric averages over. Of two rival classes, the second is the positive one."""
        return range(1, 2) if self.picks_one_class and self.columns == 2 else range(self.columns)


class ClassCounts(Accumulator):
    """For each class, the weight of its true positives, of its predicted cases and of its actual cases."""

    def start(self) -> Array:
        return np.zeros((3, self.columns))

    def add(self, statistics: Statistics, cases: Cases) -> Statistics:
        matrix = statistics[0].copy()
        if self.picks_one_class:
            predicted, actual = cases.outputs.argmax(axis=1), cases.labels
            np.add.at(matrix[0], actual, cases.weights * (predicted == actual))
            np.add.at(matrix[1], predicted, cases.weights)
            np.add.at(matrix[2], actual, cases.weights)
        else:
            predicted, actual = cases.outputs > self.threshold, cases.targets > 0.5
            _add_weighted(matrix, (predicted & actual, predicted, actual), cases.weights)
        return (matrix,)

    def precision(self, matrix: Array) -> float:
        return self._f_score(matrix, precision_weight=1)

    def recall(self, matrix: Array) -> float:
        return self._f_score(matrix, precision_weight=0)

    def f1(self, matrix: Array) -> float:
        return self._f_score(matrix, precision_weight=0.5)

    def _f_score(self, matrix: Array, precision_weight: float) -> float:
        """Return a weighted harmonic mean of precision and recall, averaged over the classes."""
        true_positives, predicted, actual = matrix[:, self._scored_columns]
        scores = _divide_or_zero(
            true_positives, precision_weight * predicted + (1 - precision_weight) * actual
        )
        if self.picks_one_class:
            scores = scores[(predicted != 0) | (actual != 0)]
        return float(scores.mean()) if len(scores) else 0.0


class Confusion(Accumulator):
    """The weight of each pair of a true and a predicted class. A yes-or-no column has a row of four pairs."""

    def start(self) -> Array:
        return np.zeros((self.columns, self.columns if self.picks_one_class else 4))

    def add(self, statistics: Statistics, cases: Cases) -> Statistics:
        matrix = statistics[0].copy()
        if self.picks_one_class:
            np.add.at(matrix, (cases.labels, cases.outputs.argmax(axis=1)), cases.weights)
        else:
            cells = 2 * (cases.targets > 0.5) + (cases.outputs > self.threshold)
            np.add.at(matrix, (np.arange(self.columns), cells), cases.weights[:, None])
        return (matrix,)

    def confusion_matrix(self, matrix: Array) -> Array:
        if self.picks_one_class:
            return matrix
        return matrix.reshape((2, 2) if self.columns == 1 else (-1, 2, 2))


class MeanErrors(Accumulator):
    """For each column, weighted sums of 1, of the absolute error and of the squared error."""

    compares_numbers = True

    def start(self) -> Array:
        return np.zeros((3, self.columns))

    def add(self, statistics: Statistics, cases: Cases) -> Statistics:
        matrix = statistics[0].copy()
        errors = np.abs(cases.targets.astype(np.float64) - cases.outputs)
        _add_weighted(matrix, (np.ones_like(errors), errors, errors * errors), cases.weights)
        return (matrix,)

    def mae(self, matrix: Array) -> float:
        return float((matrix[1] / matrix[0]).mean())

    def mse(self, matrix: Array) -> float:
        return float((matrix[2] / matrix[0]).mean())


class SquaredErrors(Accumulator):
    """For each column, an origin, and weighted sums of 1, of d, of d^2 and of the squared error.

    d is a target minus the origin, which is the first target. So a variance that is far below the square of
    the mean does not cancel away.
    """

    compares_numbers = True

    def start(self) -> Array:
        return np.zeros((5, self.columns))

    def add(self, statistics: Statistics, cases: Cases) -> Statistics:
        matrix, targets = statistics[0].copy(), cases.targets.astype(np.float64)
        if not matrix[1:].any():
            matrix[0] = targets[0]
        d = targets - matrix[0]
        terms = (np.ones_like(d), d, d * d, np.square(targets - cases.outputs))
        _add_weighted(matrix[1:], terms, cases.weights)
        return (matrix,)

    def merged(self, first: Statistics, second: Statistics) -> Statistics:
        if not first[0][1:].any():
            return second
        # Move the second's sums to the first's origin.
        origin, weight, sum_d, sum_d2, squared_errors = second[0]
        shift = origin - first[0][0]
        moved_d = sum_d + shift * weight
        moved_d2 = sum_d2 + shift * (2 * sum_d + shift * weight)
        return (first[0] + np.array([np.zeros_like(origin), weight, moved_d, moved_d2, squared_errors]),)

    def rmse(self, matrix: Array) -> float:
        _, weight, _, _, squared_errors = matrix
        return float(np.sqrt(squared_errors / np.where(squared_errors != 0, weight, 1)).mean())

    def r2(self, matrix: Array) -> float:
        _, weight, sum_d, sum_d2, squared_errors = matrix
        spread = sum_d2 - _divide_or_zero(sum_d * sum_d, weight)
        is_perfect = (squared_errors == 0) & (weight > 0)
        scores = np.where(spread > 0, 1 - _divide_or_zero(squared_errors, spread), is_perfect)
        # Negative weights can leave the targets with no mean or no variance.
        is_defined = ((weight > 0) | (sum_d2 == 0)) & (spread >= -1e-9 * np.abs(sum_d2))
        return float(np.where(is_defined, scores, np.nan).mean())


class Ranking(Accumulator):
    """A row for every case: its outputs, then its label or its yes-or-no targets, then its weight."""

    def start(self) -> Array:
        target_columns = 1 if self.picks_one_class else self.columns
        return np.zeros((0, self.columns + target_columns + 1))

    def add(self, statistics: Statistics, cases: Cases) -> Statistics:
        targets = cases.labels if self.picks_one_class else cases.targets > 0.5
        return *statistics, np.column_stack([cases.outputs, targets, cases.weights])

    def merged(self, first: Statistics, second: Statistics) -> Statistics:
        return *first, *(block for block in second if len(block))

    def is_compatible(self, matrix: Array) -> bool:
        return matrix.shape[1:] == self.start().shape[1:]

    def curves(self, matrix: Array) -> dict[int, tuple[Array, Array]]:
        """Return the ROC curve of each class that has both positive and negative cases.

        A curve is the false and the true positive rate at each threshold.
        """
        curves = {}
        for column in self._scored_columns:
            order = np.argsort(-matrix[:, column], kind="stable")
            scores, weights = matrix[order, column], matrix[order, -1]
            if self.picks_one_class:
                is_positive = matrix[order, self.columns] == column
            else:
                is_positive = matrix[order, self.columns + column] == 1
            if is_positive.all() or not is_positive.any():
                continue
            ends_tie = np.append(scores[1:] != scores[:-1], True)  # Tied cases cross a threshold together.
            false_positives = np.append(0, (weights * ~is_positive).cumsum()[ends_tie])
            true_positives = np.append(0, (weights * is_positive).cumsum()[ends_tie])
            if false_positives[-1] and true_positives[-1]:  # Signed weights may cancel.
                curves[column] = false_positives / false_positives[-1], true_positives / true_positives[-1]
        return curves

    def roc_auc(self, matrix: Array) -> float:
        areas = [area_under(*curve) for curve in self.curves(matrix).values()]
        return sum(areas) / len(areas) if areas and not np.isnan(matrix).any() else math.nan


def area_under(x: Array, y: Array) -> float:
    """Integrate a curve by the trapezoidal rule."""
    return float((np.diff(x) * (y[1:] + y[:-1])).sum() / 2)


HOST_METRICS: dict[str, tuple[type[Accumulator], Callable[[Any, Array], Any]]] = {
    "precision": (ClassCounts, ClassCounts.precision),
    "recall": (ClassCounts, ClassCounts.recall),
    "f1": (ClassCounts, ClassCounts.f1),
    "confusion_matrix": (Confusion, Confusion.confusion_matrix),
    "mae": (MeanErrors, MeanErrors.mae),
    "mse": (MeanErrors, MeanErrors.mse),
    "rmse": (SquaredErrors, SquaredErrors.rmse),
    "r2": (SquaredErrors, SquaredErrors.r2),
    "roc_auc": (Ranking, Ranking.roc_auc),
}
"""Each metric's accumulator, and the method that computes the metric from that accumulator's matrix."""
