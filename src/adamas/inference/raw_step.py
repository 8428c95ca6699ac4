"""`model.step` for raw rows: the model's pipeline turns each row into the inputs of one time step."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import Column, source_types
from adamas.data.pipeline.operations import Logarithm, Operation
from adamas.data.pipeline.pipeline import Pipeline, core_of
from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.time_step import TimeStepPlan
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.network import Network, Port

NUMBER_TYPES = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
Formula = tuple[str, list[Operation]]
"""The name of a raw column, and the operations that turn its value into a feature."""


class RawRows:
    """Turns raw rows into the inputs of one time step."""

    def __init__(self, pipeline: Pipeline, network: Network, stepped: Sequence[Port]) -> None:
        """`stepped` are the network's inputs without their time axes."""
        self.pipeline = pipeline
        core = self._core = core_of(pipeline).for_casts(network.truncated_inputs)
        self._dtype = np.float64 if core.unrounded else np.float32
        self.unscale = core.unscale
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._sequences = []
        for port, stepped_port in zip(network.inputs, stepped, strict=True):
            key = core.plan.input_key(port.name)
            self._shapes[key] = stepped_port.value.shape[1:]
            if self._shapes[key] != port.value.shape[1:]:
                self._sequences.append(key)
        try:
            self._plan = TimeStepPlan(core.plan, self._sequences)
        except AdamasError as error:
            raise AdamasError(
                f"Cannot step through raw rows: {error} Use predict, or give step NumPy arrays, which go "
                "straight to the network."
            ) from None
        self._source_types = source_types(self._plan.prediction_outputs())
        formulas = formulas_of(self._plan, [self._plan.features[key].values() for key in self._shapes])
        self._formulas = [
            ([(name, list(map(_function, operations))) for name, operations in each], shape)
            for each, shape in zip(formulas or (), self._shapes.values(), strict=False)
        ]

    def __call__(self, rows: Any) -> list[Array]:
        """Return an array for each input, with NaN for a row that cannot be predicted.

        For a dictionary that is a single row, the arrays have no axis of rows.
        """
        return (type(rows) is dict and self._without_polars(rows)) or self._with_polars(rows)

    def _without_polars(self, row: Mapping[str, Any]) -> list[Array] | None:
        """Compute a row of plain numbers, for which Polars would take a millisecond.

        Return None for a row that needs parsing, or an error or a warning.
        """
        if not self._formulas:
            return None
        arrays = []
        for formulas, shape in self._formulas:
            features = []
            for name, functions in formulas:
                value: Any = row.get(name)
                if type(value) not in NUMBER_TYPES:
                    return None
                number = float(value)
                for function in functions:
                    number = function(number)
                if not abs(number) < 3e38:
                    return None
                features.append(number)
            arrays.append(np.array(features, self._dtype).reshape(shape))
        return arrays

    def _with_polars(self, rows: Any) -> list[Array]:
        is_one_row = isinstance(rows, Mapping) and all(
            np.ndim(value) <= len(dtypes.shape_of(self._source_types.get(name, pl.Null())))
            for name, value in rows.items()
        )
        sliced = {name: column.dtype for name, column in self._plan.sliced.items()}
        unsliced_names = self._source_types.keys() - sliced
        unsliced = [c for c in self._plan.graph.nodes if c.is_source and c.name in unsliced_names]
        bound = self._core.bind([rows] if is_one_row else rows, unsliced, keep=sliced)
        plan = self._plan if bound.plan is self._core.plan else TimeStepPlan(bound.plan, self._sequences)
        parts = {key: [np.empty((0, *shape), np.float32)] for key, shape in self._shapes.items()}
        for batch in replace(bound, plan=plan, keep=()).prediction_batches():
            for key, shape in self._shapes.items():
                array = np.full((batch.rows.height, *shape), np.nan, self._dtype)
                if batch.x is not None:
                    x = batch.x[key] if isinstance(batch.x, Mapping) else batch.x
                    array[batch.valid] = np.reshape(x, (-1, *shape))
                parts[key].append(array)
        arrays = [np.concatenate(arrays) for arrays in parts.values()]
        return [array[0, ...] for array in arrays] if is_one_row else arrays


def formulas_of(plan: Plan, inputs: Sequence[Collection[Column]]) -> list[list[Formula]] | None:
    """Return the formulas of each input's columns, or None unless the pipeline only does arithmetic."""
    columns = plan.feature_columns()
    if plan.filters_for(columns) or not all(map(_formula, columns)):
        return None
    return [list(filter(None, map(_formula, each))) for each in inputs]


def _formula(column: Column) -> Formula | None:
    """Return the column's formula, or None unless it is a number of the table after operations alone."""
    if column.dtype.is_nested():
        return None
    if column.is_source:
        return (column.name, []) if column.dtype.is_numeric() else None
    if column.operation is None or (formula := _formula(column.inputs[0])) is None:
        return None
    name, operations = formula
    return name, [*operations, column.operation]


def _function(operation: Operation) -> Callable[[float], float]:
    if isinstance(operation, Logarithm):
        # A value that has no logarithm gives infinity, since a later step would fill in NaN.
        offset, logarithm = operation.offset, operation.apply
        return lambda x: math.inf if x + offset <= 0 else logarithm(x)
    return operation.apply
