"""`model.step` for raw rows: the model's pipeline before the step, and the target's units after it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import arithmetic, feeding, kinds
from adamas.data.pipeline.flow import ONLY, Flow
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.plan import Column
from adamas.data.pipeline.time_step import TimeStepFlow
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.network import Port

_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
_Formula = tuple[str, list[Callable[[float], float]]]
"""A raw column's name, and the functions that make a feature of its value."""


class RawRows:
    """Turns raw rows into the inputs of one step."""

    def __init__(self, pipeline: Pipeline, whole: Sequence[Port], stepped: Sequence[Port]) -> None:
        """`whole` are the network's inputs, and `stepped` are the same without their time axes."""
        self.pipeline, names = pipeline, pipeline._fitted().features().keys()
        keys = [port.name if port.name in names else ONLY for port in whole]
        self._shapes = {key: port.value.shape[1:] for key, port in zip(keys, stepped, strict=True)}
        self._sequences = [
            key for key, port in zip(keys, whole, strict=True) if port.value.shape[1:] != self._shapes[key]
        ]
        try:
            flow = self._flow = TimeStepFlow(pipeline._fitted(), self._sequences)
        except AdamasError as error:
            raise AdamasError(
                f"Cannot step through raw rows: {error} Use predict, or give step NumPy arrays, which go "
                "straight to the network."
            ) from None
        self._sources = pipeline._needed(lambda _: feeding.for_prediction(flow))
        self._formulas = self._formulas_of(flow)

    def _formulas_of(self, flow: Flow) -> list[tuple[list[_Formula], tuple[int, ...]]] | None:
        """Each input's formulas and shape, or None unless the pipeline only does arithmetic on numbers."""
        features = flow.features()
        columns = [column for own in features.values() for column in own.values()]
        if flow.filters_for(columns) or not all(map(_formula, columns)):
            return None
        return [
            (list(filter(None, map(_formula, features[key].values()))), shape)
            for key, shape in self._shapes.items()
        ]

    def __call__(self, rows: Any) -> list[Array]:
        """An array for each input, with no axis of rows for one bare row. A row with no answer is NaN."""
        return (type(rows) is dict and self._without_polars(rows)) or self._with_polars(rows)

    def _without_polars(self, row: Mapping[str, Any]) -> list[Array] | None:
        """Polars takes a millisecond for a row. None leaves it a row that needs parsing, or a message."""
        if self._formulas is None:
            return None
        arrays = []
        for formulas, shape in self._formulas:
            values = []
            for name, functions in formulas:
                if type(value := row.get(name)) not in _NUMBERS:
                    return None
                number = float(value)  # type: ignore[arg-type]
                for function in functions:
                    number = function(number)
                if not abs(number) < 3e38:
                    return None
                values.append(number)
            arrays.append(np.array(values, np.float32).reshape(shape))
        return arrays

    def _with_polars(self, rows: Any) -> list[Array]:
        is_bare = isinstance(rows, Mapping) and all(
            np.ndim(value) <= len(kinds.shape_of(self._sources.get(name, pl.Null())))
            for name, value in rows.items()
        )
        sliced = {name: column.dtype for name, column in self._flow.sliced.items()}
        others = [c for c in self._flow.plan.made if c.is_given and c.name in self._sources.keys() - sliced]
        table, bound = self.pipeline._bound([rows] if is_bare else rows, lambda _: others, sliced)
        flow = self._flow if bound is self.pipeline._fitted() else TimeStepFlow(bound, self._sequences)
        parts = {key: [np.empty((0, *shape), np.float32)] for key, shape in self._shapes.items()}
        for part in feeding.questions(flow, table, ()):
            for key, shape in self._shapes.items():
                parts[key].append(array := np.full((part.given.height, *shape), np.nan, np.float32))
                if part.x is not None:
                    own = part.x[key] if isinstance(part.x, Mapping) else part.x
                    array[part.places] = np.reshape(own, (-1, *shape))
        return [np.concatenate(own)[0, ...] if is_bare else np.concatenate(own) for own in parts.values()]


def _formula(column: Column) -> _Formula | None:
    """None unless the column is a number of the table, after arithmetic alone."""
    if column.dtype.is_nested() or not (column.is_given or column.arithmetic):
        return None
    if column.is_given:
        return (column.name, []) if column.dtype.is_numeric() else None
    found = _formula(column.inputs[0])
    return found and (found[0], [*found[1], _function(column.arithmetic)])


def _function(step: Any) -> Callable[[float], float]:
    """The same arithmetic on a float, in which NaN is a missing value."""
    match step:
        case arithmetic.Mark(markers):
            return lambda value: math.nan if value in markers else value
        case arithmetic.Fill(filler):
            return lambda value: float(filler) if math.isnan(value) else value
        case arithmetic.IsMissing():
            return lambda value: float(math.isnan(value))
        case arithmetic.Logarithm(offset):  # No later step may fill in a value that has no logarithm.
            return lambda value: math.inf if value + offset <= 0 else step(value)
    return step  # type: ignore[no-any-return]
