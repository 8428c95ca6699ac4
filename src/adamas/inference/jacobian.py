"""`model.jacobian` on arrays: running each row through `jacobian_network` once for each output element."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError, reporting_exhaustion
from adamas.formats.buckets import bucket_for
from adamas.formats.jacobian import check_has_jacobian, differentiable_inputs, jacobian_network, output_count
from adamas.formats.lengths import with_shapes
from adamas.graph.casts import in_float32, needs_unrounded_data, types_read
from adamas.graph.value import Shape
from adamas.graph.views import MAX_TABLE_ROWS
from adamas.inference.padded import Padding
from adamas.inference.predictor import Predictor
from adamas.nn.network import Network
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

    def __init__(self, state: ModelState, sized: Callable[[Network], Network]) -> None:
        """`sized` gives the model's network those shapes."""
        self._state, self._sized, network = state, sized, sized(state.network)
        check_has_jacobian(network)
        self.count = output_count(network)
        self._row_shapes = [port.value.shape[1:] for port in network.inputs]
        self._has_derivative = differentiable_inputs(network)
        self._output_shapes = [port.value.shape[1:] for port in network.outputs]
        outputs = [port.value for port in network.outputs]
        self._may_round, types = not needs_unrounded_data(outputs), types_read(outputs)
        self._types = [types[port.value] for port in network.inputs]
        self._positions = np.arange(DEFAULT_BATCH, dtype=np.float32) % self.count

    @cached_property
    def _predictor(self) -> Predictor:
        sized = self._sized
        return Predictor(self._state, lambda whole: jacobian_network(sized(whole)), host_rows=self.count)

    def quickly(self, x: Sequence[Array], rows: int) -> list[Array] | None:
        """Return the results for a few rows from one native call, or None if it declines."""
        count = self.count
        if not 0 < rows * count <= DEFAULT_BATCH:
            return None
        inputs = [a.reshape(rows, *row).repeat(count, 0) for a, row in zip(x, self._row_shapes, strict=False)]
        inputs.append(self._positions[: rows * count])
        return self._predictor.quick(inputs, None)  # type: ignore[no-any-return]

    def results(
        self, x: Sequence[Array], pins: dict[WeightStore, Pin], elements: Array | None = None
    ) -> list[Array]:
        """Return the outputs of `jacobian_network`, with a line for each row and output element.

        `elements` may give the positions of just some of those in the flattened outputs.
        """
        predictor, elements = self._predictor, np.arange(self.count) if elements is None else elements
        lines, size = len(x[0]) * len(elements), sum(map(math.prod, self._row_shapes))
        require_on_host(4 * lines * (size + 1), "The Jacobian", "Ask for fewer rows at once.")
        results = [np.empty((lines, *shape), np.float32) for shape in (*self._row_shapes, ())]
        step = max(_ELEMENTS_IN_A_PART // size // DEFAULT_BATCH, 1) * DEFAULT_BATCH
        for start in range(0, lines, step):
            rows, places = np.divmod(np.arange(start, min(start + step, lines)), len(elements))
            inputs = [a[rows] for a in x]
            if self._may_round:  # One type means one program.
                inputs = list(map(in_float32, inputs, self._types))
            inputs.append(elements[places].astype(np.float32))
            predictor(inputs, None, [array[start : start + step] for array in results], pins)
        return results

    def padded_results(
        self, x: Sequence[Array], pins: dict[WeightStore, Pin], padding: Padding
    ) -> list[Array]:
        """Return the `results` of the exact lengths. This must be the differentiator of their bucket."""
        ends = list(accumulate(map(math.prod, self._output_shapes)))
        by_output = zip(np.split(np.arange(self.count), ends[:-1]), self._output_shapes, strict=True)
        real = padding.cropped([positions.reshape(1, *shape) for positions, shape in by_output])
        *by_input, _, values = self.results(padding.inputs(x), pins, np.concatenate(real, axis=None))
        for number, length in zip(padding.bucket.inputs, padding.lengths, strict=True):
            by_input[number] = np.ascontiguousarray(by_input[number][:, :length])
        return [*by_input, values]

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
        self._of_buckets: RecentItems[Differentiator] = RecentItems(_MAX_CACHED)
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
        row_shapes = tuple(array.shape[1:] for array in arrays)
        differentiator, rows = self.differentiator(row_shapes), len(arrays[0])
        leading = () if is_bare else (rows,)
        if results := self._in_bucket(arrays):
            return differentiator.nested(results, leading)
        if shapes:
            self._checked_shapes[shapes] = differentiator, rows, leading
        results = differentiator.quickly(arrays, rows)
        return differentiator.nested(
            results or differentiator.results(arrays, {state.store: state.store.pin()}), leading
        )

    def _in_bucket(self, x: Sequence[Array]) -> list[Array] | None:
        """Return the results for sequences whose length is not among the first, if they can be padded."""
        state, row_shapes = self._state, [array.shape[1:] for array in x]
        if state.first_lengths.includes("jacobian", state.network, row_shapes):
            return None
        padding = Padding.of(state.network, row_shapes, "inputs")
        if padding is None or output_count(padding.bucket.network) > MAX_TABLE_ROWS:
            return None
        size = padding.bucket.size
        if (found := self._of_buckets.get(size)) is None:
            found = self._of_buckets[size] = Differentiator(state, partial(_bucket_network, size=size))
        return found.padded_results(x, {state.store: state.store.pin()}, padding)

    def differentiator(self, row_shapes: tuple[Shape, ...]) -> Differentiator:
        if (found := self._differentiators.get(row_shapes)) is None:
            sized = partial(with_shapes, row_shapes=row_shapes)
            found = self._differentiators[row_shapes] = Differentiator(self._state, sized)
        return found

    def raw(self) -> "RawJacobian":
        """Return what differentiates by raw columns, for the model's present pipeline."""
        state = self._state
        if self._raw is None or self._raw.pipeline is not state.preprocessing.pipeline:
            from adamas.inference import raw_jacobian  # It needs Polars.

            self._raw = raw_jacobian.RawJacobian(state.network, state.preprocessing, self.differentiator)
        return self._raw


def _bucket_network(network: Network, size: int) -> Network:
    bucket = bucket_for(network, size, "inputs")
    assert bucket is not None
    return bucket.network


def _plain_arrays(x: Any, inputs: int) -> Sequence[Array]:
    """Return `x` as a NumPy array for each input, or nothing unless it is just that."""
    if type(x) is np.ndarray:
        return (x,)
    is_listed = inputs > 1 and type(x) in (list, tuple) and all(type(each) is np.ndarray for each in x)
    return x if is_listed else ()
