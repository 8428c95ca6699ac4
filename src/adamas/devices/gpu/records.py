"""The records in which each step's inputs travel to a GPU, and its outputs come back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from adamas.compiler.memory import ALIGNMENT, aligned
from adamas.compiler.plan import Plan, size_in_bytes
from adamas.devices.base import Array
from adamas.graph.value import ANY


@dataclass(frozen=True)
class Field:
    """Where one array's part lies in each record."""

    offset: int
    dtype: str
    entries: int
    """The entries in each record: a batch of rows, or the step's one entry."""
    entry_bytes: int

    @property
    def stop(self) -> int:
        return self.offset + self.entries * self.entry_bytes

    def of(self, record: Array) -> Array:
        """Return a view of this field's elements in one record."""
        return record[self.offset : self.stop].view(self.dtype)

    def pairs(self, records: Array, array: Array) -> Iterator[tuple[Array, Array]]:
        """Yield matching views of the records and of `array`: the full steps, then a short last one."""
        column = records[:, self.offset : self.stop].view(self.dtype)
        full = len(array) // self.entries
        yield column[:full], array[: full * self.entries].reshape(full, column.shape[1])
        if rest := array[full * self.entries :].size:
            yield column[full, :rest], array[full * self.entries :].reshape(rest)


class RecordLayout:
    """The fields of a step's input record, which starts with its row count, and of its output record."""

    def __init__(self, plan: Plan) -> None:
        computation = plan.computation
        self.batch = computation.batch
        self._plan = plan
        moving = [n for n, v in plan.arrays.items() if v.has_rows or n in computation.per_step]
        self.inputs, self.input_bytes = self._fields(
            [n for n in moving if n not in computation.writes], ALIGNMENT
        )
        # A table that does not fit on the device has each step's rows gathered by the host, into the record.
        tables = [name for name, value in plan.arrays.items() if value.shape[:1] == (ANY,)]
        self.tables, self.streamed_input_bytes = self._fields(tables, self.input_bytes)
        self.outputs, stop = self._fields([name for name in moving if name in computation.writes], 0)
        self.output_bytes = max(stop, ALIGNMENT)

    def _fields(self, names: list[str], offset: int) -> tuple[dict[str, Field], int]:
        fields = {}
        for name in names:
            value = self._plan.arrays[name]
            entries = 1 if name in self._plan.computation.per_step else self.batch
            fields[name] = Field(offset, value.dtype, entries, size_in_bytes(value))
            offset = aligned(fields[name].stop)
        return fields, offset

    def pack(self, records: Array, arrays: Mapping[str, Array], rows: int) -> None:
        """Fill an input record for each step that `rows` make."""
        records[:, :4].view(np.int32)[:, 0] = np.minimum(rows - np.arange(0, rows, self.batch), self.batch)
        with np.errstate(over="ignore"):
            for name, array in arrays.items():
                for in_records, in_array in (self.inputs | self.tables)[name].pairs(records, array):
                    in_records[...] = in_array

    def unpack(self, records: Array, arrays: Mapping[str, Array]) -> None:
        """Copy the steps' output records into `arrays`."""
        for name, array in arrays.items():
            for in_records, in_array in self.outputs[name].pairs(records, array):
                in_array[...] = in_records
