"""A server's answers: rows as Arrow record batches, the limits on their size, and the marks on errors."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from adamas.data.batches import Array, Batch, leaves, map_arrays
from adamas.data.shards.flight.tickets import MAX_WINDOW_ROWS
from adamas.data.shards.manifest import checksum
from adamas.data.shards.order import EpochOrder
from adamas.data.shards.store import ShardStore
from adamas.errors import AdamasError

REFUSED = b"refused"
"""The `extra_info` of an error that a retry will not mend."""
CHECKING = b"checking "
"""The `extra_info` of a starting server's error, before the percentage of its shards that it has checked."""
MAX_ROW_BYTES = 64 << 20
_MAX_WINDOW_BYTES = 2 << 30
_MESSAGE_BYTES = 1 << 20  # Small enough that a client copies one message while the next is sent.


def check_size(layout: Batch, rows: int) -> None:
    """Raise if a row or a window of this data set is too large to send."""
    row_bytes = layout.row_bytes
    window_rows = min(EpochOrder(rows, row_bytes).window_rows, rows)
    if (
        row_bytes > MAX_ROW_BYTES
        or window_rows > MAX_WINDOW_ROWS
        or window_rows * row_bytes > _MAX_WINDOW_BYTES
    ):
        raise AdamasError(
            f"a row has {row_bytes:,} bytes and a window {str(window_rows)[:30]} rows. A server's limits are "
            f"{MAX_ROW_BYTES >> 20} MiB for a row, and {MAX_WINDOW_ROWS:,} rows or "
            f"{_MAX_WINDOW_BYTES >> 30} GiB for a window."
        )


def dataset_digest(store: ShardStore) -> str:
    """Return a digest of the values, their layout, the pipeline and the labels."""
    parts = [
        map_arrays(part, lambda array: [array.dtype.name, *array.shape[1:]])
        for part in store.first_row.as_tuple()
    ]
    return checksum(
        {"values": store.digest, "rows": store.rows, "parts": parts} | store.preprocessing.to_json()
    )


def _wire_dtype(array: Array) -> "np.dtype[np.generic]":
    """Return the type in which an array is sent. Booleans go as bytes, since Arrow would pack them."""
    return np.dtype(np.uint8) if array.dtype == bool else array.dtype


def schema_of(layout: Batch) -> pa.Schema:
    """Return a schema with a column for each array. A row that is not a scalar is a flat, fixed-size list."""
    fields = []
    for name, part in (("x", layout.x), ("y", layout.y), ("weights", layout.weights)):
        for index, array in enumerate(leaves(part)):
            arrow_type = pa.from_numpy_dtype(_wire_dtype(array))
            if array.ndim > 1:
                arrow_type = pa.list_(arrow_type, array[0].size)
            fields.append((name if isinstance(part, np.ndarray) else f"{name}{index}", arrow_type))
    return pa.schema(fields)


def to_records(batches: Iterable[Batch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the rows as record batches of about a megabyte, which are views of the arrays."""
    for batch in filter(len, batches):
        columns = [_to_column(array, field.type) for array, field in zip(batch.arrays, schema, strict=True)]
        record = pa.RecordBatch.from_arrays(columns, schema=schema)
        step = max(_MESSAGE_BYTES // batch.row_bytes, 1)
        yield from (record.slice(start, step) for start in range(0, len(batch), step))


def _to_column(array: Array, arrow_type: pa.DataType) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))]
    if array.ndim == 1:
        return pa.Array.from_buffers(arrow_type, array.size, buffers)
    values = pa.Array.from_buffers(arrow_type.value_type, array.size, buffers)
    return pa.FixedSizeListArray.from_arrays(values, type=arrow_type)


def copy_records(records: Iterable[pa.RecordBatch | None], schema: pa.Schema, out: Sequence[Array]) -> None:
    """Fill the arrays of `out` exactly, from records that anyone may have sent."""
    done, expected = 0, len(out[0])
    for record in records:
        if record is None or not record.schema.equals(schema):
            raise AdamasError("It sent other columns, shapes or types than it described.")
        if not 0 < record.num_rows <= expected - done:
            raise AdamasError(f"It sent {done + record.num_rows:,} rows where {expected:,} were asked for.")
        record.validate(full=True)
        for array, column in zip(out, record.columns, strict=True):
            target = array[done : done + record.num_rows].reshape(-1)
            values = column
            if array.ndim > 1:
                values = column.values.slice(column.offset * column.type.list_size, len(target))
            if column.null_count or values.null_count:
                raise AdamasError("It sent rows with missing values.")
            offset = values.offset * target.itemsize
            target[:] = np.frombuffer(values.buffers()[1], _wire_dtype(array), len(target), offset)
        done += record.num_rows
    if done != expected:
        raise AdamasError(f"It sent {done:,} rows where {expected:,} were asked for.")
