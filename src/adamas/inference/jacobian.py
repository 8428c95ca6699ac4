"""`model.jacobian` on arrays: running each row through `jacobian_network` once for each output element."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError, reporting_exhaustion
from adamas.formats.jacobian import differentiable_inputs, jacobian_network, output_count
from adamas.formats.lengths import with_shapes
from adamas.graph.casts import in_float32, needs_unrounded_data, types_read
from adamas.graph.value import Shape
from adamas.inference.predictor import Predictor
from adamas.nn.weight_store import Pin, WeightStore
from adamas.nn.weights import ACTIVE_TRACE
from adamas.tracing.step import RecentItems
from adamas.training.evaluation import DEFAULT_BATCH
from adamas.training.inputs.columns import as_raw_row, bind_inputs
from adamas.training.inputs.ports import check_inputs
from adamas.training.inputs.source_kinds import SourceKind, is_plain_arrays, source_kind
from adamas.training.model_state import ModelState

if TYPE_CHECKING:
    from adamas.inference.raw_jacobian import RawJacobian

_MAX_CACHED = 8
_ELEMENTS_IN_A_PART = 1 << 20


class Differentiator:
    """Differentiates the outputs by the inputs, for rows of given shapes."""

    def __init__(self, state: ModelState, row_shapes: tuple[Shape, ...]) -> None:
        network = with_shapes(state.network, row_shapes)
        self.count = output_count(network)
        self._row_shapes = row_shapes
        self._has_derivative = differentiable_inputs(network)
        self._output_shapes = [port.value.shape[1:] for port in network.outputs]
        self._predictor = Predictor(
            state, lambda whole: jacobian_network(with_shapes(whole, row_shapes)), host_rows=self.count
        )
        outputs = [port.value for port in network.outputs]
        self._may_round, types = not needs_unrounded_data(outputs), types_read(outputs)
        self._types = [types[port.value] for port in network.inputs]
        self._positions = np.arange(DEFAULT_BATCH, dtype=np.float32) % self.count

    def quickly(self, x: Sequence[Array], rows: int) -> list[Array] | None:
        """Return the results for a few rows from one native call, or None if it declines."""
        count = self.count
        if not 0 < rows * count <= DEFAULT_BATCH:
            return None
        inputs = [a.reshape(rows, *row).repeat(count, 0) for a, row in zip(x, self._row_shapes, strict=False)]
        inputs.append(self._positions[: rows * count])
        return self._predictor.quick(inputs, None)  # type: ignore[no-any-return]

    def results(self, x: Sequence[Array], pins: dict[WeightStore, Pin]) -> list[Array]:
        """Return the outputs of `jacobian_network`, with a line for each row and output element."""
        lines, size = len(x[0]) * self.count, sum(map(math.prod, self._row_shapes))
        require_on_host(4 * lines * (size + 1), "The Jacobian", "Ask for fewer rows at once.")
        results = [np.empty((lines, *shape), np.float32) for shape in (*self._row_shapes, ())]
        step = max(_ELEMENTS_IN_A_PART // size // DEFAULT_BATCH, 1) * DEFAULT_BATCH
        for start in range(0, lines, step):
            rows, positions = np.divmod(np.arange(start, min(start + step, lines)), self.count)
            inputs = [a[rows] for a in x]
            if self._may_round:  # One type means one program.
                inputs = list(map(in_float32, inputs, self._types))
            inputs.append(positions.astype(np.float32))
            self._predictor(inputs, None, [array[start : start + step] for array in results], pins)
        return results

    def nested(self, results: list[Array], leading: Shape) -> Any:
        """Return a block for each output and input, in lists where there are several."""
        if len(self._row_shapes) == len(self._output_shapes) == 1:
            return results[0].reshape(leading + self._output_shapes[0] + self._row_shapes[0])
        starts = accumulate(map(math.prod, self._output_shapes), initial=0)
        by_output = []
        for shape, start in zip(self._output_shapes, starts, strict=False):
            blocks: list[Array | None] = []
            for place, row in enumerate(self._row_shapes):
                block = results[place].reshape(-1, self.count, *row)[:, start : start + math.prod(shape)]
                blocks.append(block.reshape(leading + shape + row) if self._has_derivative[place] else None)
            by_output.append(blocks if len(blocks) > 1 else blocks[0])
        return by_output if len(by_output) > 1 else by_output[0]


class Jacobian:
    """Answers `model.jacobian`, for any kind of `x`."""

    def __init__(self, state: ModelState) -> None:
        self._state = state
        self._differentiators: RecentItems[Differentiator] = RecentItems(_MAX_CACHED)
        self._checked_shapes: RecentItems[tuple[Differentiator, int, Shape]] = RecentItems(_MAX_CACHED)
        """For the shapes of recent arrays: what differentiates them, their rows, and the axis of those."""
        self._raw: RawJacobian | None = None

    def __call__(self, x: Any, columns: object) -> Any:
        if ACTIVE_TRACE.get() is not None:
            from adamas.inference.traced_jacobian import traced_jacobian  # It loads `jit` and tensors.

            return traced_jacobian(self._state, x, columns, self.differentiator)
        arrays = _plain_arrays(x, len(self._state.network.inputs)) if columns is None else ()
        shapes = tuple([array.shape for array in arrays])
        if checked := self._checked_shapes.get(shapes):
            differentiator, rows, leading = checked
            if results := differentiator.quickly(arrays, rows):
                return differentiator.nested(results, leading)
        return self._checked(x, columns, shapes)

    @reporting_exhaustion
    def _checked(self, x: Any, columns: object, shapes: tuple[Shape, ...]) -> Any:
        state = self._state
        network, preprocessing = state.network, state.preprocessing
        state.provenance.check_usable()
        may_be_raw_row = type(x) is dict and self._raw and preprocessing.record is not None
        if may_be_raw_row and (result := self.raw().of_plain_row(x, columns)) is not None:
            return result
        x = as_raw_row(x, preprocessing)
        is_plain = is_plain_arrays(x, preprocessing)
        kind = SourceKind.ARRAYS if is_plain else source_kind(x, network, preprocessing)
        if kind is SourceKind.TABLE and preprocessing.record is not None:
            return self.raw().of_table(x, columns, {state.store: state.store.pin()})
        if kind is not SourceKind.ARRAYS:
            raise AdamasError(
                "jacobian takes arrays, or raw rows if the model has a pipeline. Pass the arrays of one "
                "batch at a time, or a data frame."
            )
        if columns is not None:
            raise AdamasError(
                "columns is for the raw rows of a model with a pipeline. Index the result instead."
            )
        _, arrays, is_bare = check_inputs(network, bind_inputs(network, preprocessing, x))
        differentiator = self.differentiator(tuple(array.shape[1:] for array in arrays))
        rows = len(arrays[0])
        leading = () if is_bare else (rows,)
        if shapes:
            self._checked_shapes[shapes] = differentiator, rows, leading
        results = differentiator.quickly(arrays, rows)
        return differentiator.nested(
            results or differentiator.results(arrays, {state.store: state.store.pin()}), leading
        )

    def differentiator(self, row_shapes: tuple[Shape, ...]) -> Differentiator:
        if (found := self._differentiators.get(row_shapes)) is None:
            found = self._differentiators[row_shapes] = Differentiator(self._state, row_shapes)
        return found

    def raw(self) -> "RawJacobian":
        """Return what differentiates by raw columns, for the model's present pipeline."""
        state = self._state
        if self._raw is None or self._raw.pipeline is not state.preprocessing.pipeline:
            from adamas.inference import raw_jacobian  # It needs Polars.

            self._raw = raw_jacobian.RawJacobian(state.network, state.preprocessing, self.differentiator)
        return self._raw


def _plain_arrays(x: Any, inputs: int) -> Sequence[Array]:
    """Return `x` as a NumPy array for each input, or nothing unless it is just that."""
    if type(x) is np.ndarray:
        return (x,)
    is_listed = inputs > 1 and type(x) in (list, tuple) and all(type(each) is np.ndarray for each in x)
    return x if is_listed else ()
