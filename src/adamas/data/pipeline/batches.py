"""What a fitted pipeline makes of a table: batches to train on, batches to predict from, or frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress

import numpy as np
import polars as pl

from adamas.data.batches import Array, Arrays, Batch
from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, PassState, RowWarnings
from adamas.data.pipeline.columns import Column, row_shape
from adamas.data.pipeline.execution import Executor
from adamas.data.pipeline.fusion import FusedWriter, fuse
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.plan import SINGLE_INPUT, Plan
from adamas.data.tables.table import Table
from adamas.errors import AdamasError, RowError


@dataclass(frozen=True)
class PredictionBatch:
    rows: pl.DataFrame
    """Rows of the table, as they were read."""
    valid: Array
    """The indices of those rows that can be predicted."""
    x: Arrays | None
    """The network's inputs for the valid rows, or None if there are none."""
    also: pl.DataFrame
    """Any further columns of the plan that were asked for, by their keys, for the valid rows."""


@dataclass(frozen=True)
class BoundTable:
    """A table that has the columns that a pipeline needs, with the pipeline's plan for their types."""

    table: Table
    plan: Plan
    keep: Sequence[str] = ()
    """Further columns that predictions pass through."""
    unrounded: frozenset[str] = frozenset()
    """The keys of the inputs that are not to be rounded to float32."""

    @property
    def arrays_per_batch(self) -> int:
        """The number of arrays in a training batch: the inputs, and any y and weights."""
        return len(self.plan.features) + bool(self.plan.targets.y) + bool(self.plan.targets.weight)

    def training_batches(self, warnings: RowWarnings | None = None) -> Iterator[Batch]:
        """Yield the rows that the pipeline keeps. A value that is not finite is an error.

        Warnings are emitted after the last batch, unless the caller collects them in `warnings`.
        """
        targets = self.plan.targets
        state = PassState(warnings or RowWarnings())
        inputs = self._input_assemblers()
        assemblers = list(inputs.values())
        y = weights = None
        if targets.y:
            y = _Assembler(dict(zip(self.plan.spec.target.columns, targets.y, strict=True)))
            assemblers.append(y)
        if targets.weight:
            weights = _Assembler({targets.weight.name: targets.weight}, np.float64)
            assemblers.append(weights)
        is_scalar = len(targets.y) == 1 and not dtypes.shape_of(targets.y[0].dtype)
        for chunk in self._executor(assemblers, self.plan.graph.filters).run(self.table, state):
            if len(chunk):
                x = {key: assembler.assemble_finite(chunk) for key, assembler in inputs.items()}
                y_rows = y.assemble_finite(chunk)[:, 0 if is_scalar else slice(None)] if y else None
                w = weights.assemble_finite(chunk)[:, 0] if weights else None
                yield Batch(x.get(SINGLE_INPUT, x), y_rows, w, chunk.row_numbers)
        if warnings is None:
            state.warnings.emit()

    def prediction_batches(self, also: Sequence[Column] = ()) -> Iterator[PredictionBatch]:
        """Yield every row of the table. Rows that cannot be predicted are counted in a warning at the end."""
        state = PassState()
        inputs = self._input_assemblers()
        filters = self.plan.filters_for(self.plan.feature_columns())
        executor = self._executor(list(inputs.values()), [*filters, *also])
        for chunk in executor.run(self.table, state, self.keep):
            if count := _count_blank_rows(chunk.raw, [column.name for column in executor.sources]):
                state.warnings.add("had no value in any column that the network needs", count)
            if count := chunk.raw.height - len(chunk):
                state.warnings.add("got no prediction, being left out by a step of the pipeline", count)
            row_numbers, x = _finite_inputs(inputs, chunk)
            valid = row_numbers - chunk.start
            further = pl.DataFrame()
            if also and len(valid):
                further = chunk.frame[np.searchsorted(chunk.row_numbers, row_numbers)]
            yield PredictionBatch(chunk.raw, valid, x.get(SINGLE_INPUT, x) if len(valid) else None, further)
        state.warnings.emit()

    def frames(self, names: Sequence[str], filters: Sequence[Column]) -> Iterator[pl.DataFrame]:
        """Yield these columns of the table after the last step, without the rows that `filters` drop."""
        state = PassState()
        columns = {name: self.plan.graph.columns[name] for name in names}
        executor = Executor(self.plan.graph.nodes, [*columns.values(), *filters])
        for chunk in executor.run(self.table, state):
            if len(chunk):
                yield pl.DataFrame({n: dtypes.nan_to_null(chunk.frame[c.key]) for n, c in columns.items()})
        state.warnings.emit()

    def _input_assemblers(self) -> dict[str, "_Assembler"]:
        return {
            key: _Assembler(columns, is_exact=key in self.unrounded)
            for key, columns in self.plan.features.items()
        }

    def _executor(self, assemblers: Sequence["_Assembler"], others: Sequence[Column]) -> Executor:
        copied = [column for assembler in assemblers for column in assembler.copied.values()]
        fused = [column for assembler in assemblers for column in assembler.writer.sources]
        return Executor(self.plan.graph.nodes, [*copied, *others], fused)


def _count_blank_rows(frame: pl.DataFrame, names: Sequence[str]) -> int:
    """Count the rows that lack all of several columns, to which imputing would give a confident answer."""
    if len(names) < 2 or not all(frame[name].has_nulls() for name in names):
        return 0
    return int(frame.select(pl.all_horizontal(pl.col(names).is_null()).sum()).item())


def _finite_inputs(inputs: Mapping[str, "_Assembler"], chunk: Chunk) -> tuple[Array, dict[str, Array]]:
    """Return the numbers and the inputs of the rows whose inputs are all finite, and warn of the others."""
    if not len(chunk):
        return chunk.row_numbers, {}
    x = {}
    is_valid = np.ones(len(chunk), bool)
    for key, assembler in inputs.items():
        x[key], is_finite = assembler.assemble(chunk)
        if not is_finite:
            rows, offsets = _first_non_finite(x[key])
            names = [assembler.name_at(offset) for offset in np.unique(offsets)[:3]]
            problem = "got no prediction, for a missing or infinite value in"
            chunk.state.warnings.add(problem, int(is_valid[rows].sum()), names)
            is_valid[rows] = False
    if is_valid.all():
        return chunk.row_numbers, x
    return chunk.row_numbers[is_valid], {key: array[is_valid] for key, array in x.items()}


def _first_non_finite(array: Array) -> tuple[Array, Array]:
    """Return the rows that are not finite, and the offset in each of its first such element."""
    is_bad = ~np.isfinite(array.reshape(len(array), -1))
    rows = np.flatnonzero(is_bad.any(axis=1))
    return rows, is_bad[rows].argmax(axis=1)


class _Assembler:
    """Lays columns side by side in one contiguous array.

    Columns that are all bytes or all codes keep that type, and any others become `float_type`. In float32,
    the native kernel computes and writes the scalars, and only arrays are copied. With `is_exact`, integers
    become int64, or beside floats float64.
    """

    def __init__(
        self, columns: Mapping[str, Column], float_type: type = np.float32, *, is_exact: bool = False
    ) -> None:
        self._names = list(columns)
        self._shape = row_shape(list(columns.values()))
        *self._offsets, self._width = accumulate((column.width for column in columns.values()), initial=0)
        element_types = {dtypes.element_type(column.dtype) for column in columns.values()}
        self._dtype = np.float64 if is_exact else float_type
        self._integers = [is_exact and dtypes.element_type(c.dtype).is_integer() for c in columns.values()]
        if element_types == {pl.UInt8()}:
            self._dtype = np.uint8
        elif element_types == {pl.Int32()}:
            self._dtype = np.int32
        elif all(self._integers):
            self._dtype = np.int64
        self.copied: dict[int, Column] = {}
        fused = {}
        for offset, column in zip(self._offsets, columns.values(), strict=True):
            if self._dtype is np.float32 and dtypes.is_scalar(column.dtype):
                fused[offset] = fuse(column)
            else:
                self.copied[offset] = column
        self.writer = FusedWriter(fused)

    def assemble(self, chunk: Chunk) -> tuple[Array, bool]:
        """Return the chunk's array, and whether all of it is finite."""
        parts = {
            offset: dtypes.to_numpy(chunk.frame[column.key], column.name).reshape(len(chunk), -1)
            for offset, column in self.copied.items()
        }
        copies_floats = any(part.dtype.kind == "f" for part in parts.values())
        dtype = self._dtype
        if copies_floats and np.dtype(dtype).kind != "f":
            # An array of bytes or codes is missing, and has become NaN.
            dtype = np.float64 if any(self._integers) else np.float32
        if dtype is np.float64 and any(self._integers):
            for offset in compress(self._offsets, self._integers):
                if ((parts[offset] >= 2**53) | (parts[offset] <= -(2**53))).any():
                    raise AdamasError(
                        f"The column {self.name_at(offset)} has integers past 2**53, which would be rounded "
                        "beside floats or missing values. Give it an input of its own, and an Impute step."
                    )
        with np.errstate(over="ignore"):
            if len(parts) == len(self._names) == 1:
                flat: Array = np.ascontiguousarray(parts[0], dtype)
            else:
                flat = np.empty((len(chunk), self._width), dtype)
                for offset, part in parts.items():
                    flat[:, offset : offset + part.shape[1]] = part
        is_finite = self.writer.write(chunk, flat) if self.writer.sources else True
        if is_finite and copies_floats:
            is_finite = bool(np.isfinite([flat.min(), flat.max()]).all())
        return flat.reshape(len(chunk), *self._shape), is_finite

    def assemble_finite(self, chunk: Chunk) -> Array:
        """Return the chunk's array, or raise for its first value that is missing or infinite."""
        array, is_finite = self.assemble(chunk)
        if is_finite:
            return array
        rows, offsets = _first_non_finite(array)
        name = self.name_at(offsets[0])
        if np.isnan(array[rows[0]].flat[offsets[0]]):
            problem = f"has no value in the column {name}. Add an Impute step"
        else:
            problem = f"has a value in the column {name} that is infinite in float32. Mend it"
        raise RowError(int(chunk.row_numbers[rows[0]]), f"{problem}, or leave such rows out with a Filter.")

    def name_at(self, offset: int) -> str:
        """Return the quoted name of the column that this element of a row belongs to."""
        return shown(self._names[np.searchsorted(self._offsets, offset, "right") - 1])
