"""`model.jacobian` for raw rows: the chain rule through the pipeline, before and after the network."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import row_shape
from adamas.data.pipeline.operations import undoing_slope
from adamas.data.pipeline.slopes import Slopes
from adamas.data.pipeline.steps.base import check_names
from adamas.data.pipeline.targets import scalings_of
from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array
from adamas.formats.lengths import with_shapes
from adamas.graph.value import Shape
from adamas.inference.jacobian import Differentiator
from adamas.inference.predictions import is_bare_record
from adamas.inference.raw_step import NUMBER_TYPES, formulas_of
from adamas.nn.network import Network
from adamas.nn.weight_store import Pin, WeightStore
from adamas.training.inputs.pipelines import check_preprocessing
from adamas.training.inputs.ports import check_inputs


class RawJacobian:
    """Differentiates the outputs, in the target's units, by the columns of a raw table."""

    def __init__(
        self,
        network: Network,
        preprocessing: Preprocessing,
        differentiator_for: Callable[[tuple[Shape, ...]], Differentiator],
    ) -> None:
        check_preprocessing(network, preprocessing)
        assert preprocessing.core
        self.pipeline = preprocessing.pipeline
        self._core = preprocessing.core.for_casts(network.truncated_inputs)
        plan = self._core.plan
        features = [list(plan.features[plan.input_key(port.name)].values()) for port in network.inputs]
        self._row_shapes = tuple(  # A network may take one more axis, of length 1.
            (*row_shape(columns), 1)[: port.value.ndim - 1]
            for port, columns in zip(network.inputs, features, strict=True)
        )
        network = self._network = with_shapes(network, self._row_shapes)
        self._index_limits = {port.name: network.index_limits[n] for n, port in enumerate(network.inputs)}
        self._slopes = Slopes(plan, self._index_limits)
        self._differentiator_for = differentiator_for
        self._output_shape = network.outputs[0].value.shape[1:]
        self._targets = [(column.width, scalings_of(column)) for column in plan.targets.y]
        self._formulas = formulas_of(plan, features)

    def names(self) -> list[str]:
        """Return what each position along the Jacobian's last axis stands for."""
        return [
            f"{column.name}{list(index) or ''}"
            for column in self._slopes.sources.values()
            for index in np.ndindex(dtypes.shape_of(column.dtype))
        ]

    def of_table(self, table: Any, columns: object, pins: dict[WeightStore, Pin]) -> Array:
        """Return the Jacobian of each row, which is NaN if the pipeline gives that row no prediction."""
        names = _checked(columns)
        self._slopes.chosen(names)
        differentiator = self._differentiator_for(self._row_shapes)
        bound = self._core.bind_for_prediction(table)
        slopes = self._slopes if bound.plan is self._core.plan else Slopes(bound.plan, self._index_limits)
        chosen = slopes.chosen(list(self._slopes.sources) if names is None else names)
        *offsets, width = accumulate((column.width for column in chosen), initial=0)
        starts = dict(zip(chosen, offsets, strict=True))
        count = differentiator.count
        parts = [np.empty((0, count, width))]
        for batch in bound.prediction_batches(slopes.needed(chosen)):
            parts.append(np.full((batch.rows.height, count, width), np.nan))
            if batch.x is None:
                continue
            rows = len(batch.valid)
            _, x, _ = check_inputs(self._network, batch.x)
            *by_input, y = (array.reshape(rows, count, -1) for array in differentiator.results(x, pins))
            total = np.zeros((rows, count, width))
            with np.errstate(all="ignore"):
                for number, start, raw, slope in slopes.terms(chosen, batch.also):
                    gradient = by_input[number][:, :, start : start + raw.width]
                    total[:, :, starts[raw] : starts[raw] + raw.width] += gradient * slope[:, None]
                parts[-1][batch.valid] = self._in_target_units(total, y)
        result = np.concatenate(parts).reshape(-1, *self._output_shape, width)
        return result[0] if is_bare_record(table) else result

    def of_plain_row(self, row: Mapping[str, Any], columns: object) -> Array | None:
        """Compute a row of plain numbers, for which Polars would take a millisecond, or else return None."""
        if self._formulas is None:
            return None
        names = list(self._slopes.sources)
        if columns is not None or not names:
            names = [column.name for column in self._slopes.chosen(_checked(columns))]
        x, chains = [], []
        for formulas in self._formulas:
            features, chain = [], np.zeros((len(formulas), len(names)))
            for place, (name, operations) in enumerate(formulas):
                if type(row.get(name)) not in NUMBER_TYPES:
                    return None
                value, slope = float(row[name]), 1.0
                for operation in operations:
                    value, before = operation.apply(value), value
                    if not math.isfinite(value + before):
                        return None
                    slope *= operation.slope(before)
                if not abs(value) < 3e38:
                    return None
                features.append(value)
                if name in names:
                    chain[place, names.index(name)] = slope
            x.append(np.array(features))
            chains.append(chain)
        differentiator = self._differentiator_for(self._row_shapes)
        if (results := differentiator.quickly(x, 1)) is None:
            return None
        total = reduce(add, (g.reshape(-1, len(c)) @ c for g, c in zip(results, chains, strict=False)))
        return self._in_target_units(total, results[-1][:, None]).reshape(*self._output_shape, -1)

    def _in_target_units(self, jacobian: Array, y: Array) -> Array:
        """Scale a Jacobian of shape (..., outputs, columns) in place. `y` has the shape (..., outputs, 1)."""
        start = 0
        for width, scalings in self._targets:
            if scalings:
                part = ..., slice(start, start + width), slice(None)
                jacobian[part] *= undoing_slope(scalings, y[part])
            start += width
        return jacobian


def _checked(columns: object) -> Sequence[str] | None:
    return None if columns is None else check_names("columns", columns)
