"""Rows as Arrow record batches, and what else both sides must agree on."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from adamas.data.batches import Array, Batch, leaves, mapped
from adamas.data.shards.flight.tickets import MOST_WINDOW_ROWS
from adamas.data.shards.folder import checksum
from adamas.data.shards.order import Order
from adamas.data.shards.store import BaseStore
from adamas.errors import AdamasError

REFUSED = b"refused"
"""With an error that asking again will not mend."""
CHECKING = b"checking "
"""With the percentage of its shards that a starting server has checked."""
MOST_ROW_BYTES = 64 << 20
_MOST_WINDOW_BYTES = 2 << 30
_MESSAGE_BYTES = 1 << 20


def row_bytes(like: Batch) -> int:
    return sum(array.itemsize * math.prod(array.shape[1:]) for array in like.arrays)


def check_size(like: Batch, rows: int) -> None:
    size = row_bytes(like)
    most = min(Order(rows, size).most, rows)
    if size > MOST_ROW_BYTES or most > MOST_WINDOW_ROWS or most * size > _MOST_WINDOW_BYTES:
        raise AdamasError(
            f"a row has {size:,} bytes and a window {str(most)[:30]} rows. A server's limits are "
            f"{MOST_ROW_BYTES >> 20} MiB for a row, and {MOST_WINDOW_ROWS:,} rows or "
            f"{_MOST_WINDOW_BYTES >> 30} GiB for a window."
        )


def digest_of(store: BaseStore) -> str:
    """Of the values, and also of what they stand for."""
    parts = [mapped(own, lambda array: [array.dtype.name, *array.shape[1:]]) for own in store.like.as_tuple()]
    return checksum(
        {"values": store.digest, "rows": store.rows, "parts": parts} | store.preprocessing.to_json()
    )


def _sent_type(array: Array) -> "np.dtype[np.generic]":
    """Arrow would pack booleans into bits."""
    return np.dtype(np.uint8) if array.dtype == bool else array.dtype


def schema_of(like: Batch) -> pa.Schema:
    """A column for each array, in which a row that is more than a number is a flat list."""
    names = [
        name if isinstance(own, np.ndarray) else f"{name}{place}"
        for name, own in (("x", like.x), ("y", like.y), ("weights", like.weights))
        for place in range(len(leaves(own)))
    ]
    types = [pa.from_numpy_dtype(_sent_type(array)) for array in like.arrays]
    return pa.schema(
        (name, pa.list_(own, math.prod(array.shape[1:])) if array.ndim > 1 else own)
        for name, own, array in zip(names, types, like.arrays, strict=True)
    )


def records_of(parts: Iterable[Batch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Views of the parts, small enough to be received while the next are sent."""
    for part in filter(len, parts):
        columns = []
        for array, field in zip(part.arrays, schema, strict=True):
            flat = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            own = field.type.value_type if array.ndim > 1 else field.type
            values = pa.Array.from_buffers(own, array.size, [None, flat])
            columns.append(
                pa.FixedSizeListArray.from_arrays(values, type=field.type) if array.ndim > 1 else values
            )
        whole, step = (
            pa.RecordBatch.from_arrays(columns, schema=schema),
            _MESSAGE_BYTES // row_bytes(part) or 1,
        )
        yield from (whole.slice(start, step) for start in range(0, len(part), step))


def fill(arrays: Sequence[Array], records: Iterable[pa.RecordBatch | None], schema: pa.Schema) -> None:
    """With exactly as many rows as they have room for, from records that anyone may have sent."""
    done, expected = 0, len(arrays[0])
    for record in records:
        if record is None or not record.schema.equals(schema):
            raise AdamasError("It sent other columns, shapes or types than it described.")
        if not 0 < record.num_rows <= expected - done:
            raise AdamasError(f"It sent {done + record.num_rows:,} rows where {expected:,} were asked for.")
        record.validate(full=True)
        for array, column in zip(arrays, record.columns, strict=True):
            values, out = column, array[done : done + record.num_rows].reshape(-1)
            if array.ndim > 1:
                values = column.values.slice(column.offset * column.type.list_size, len(out))
            if column.null_count or values.null_count:
                raise AdamasError("It sent rows with missing values.")
            out[:] = np.frombuffer(
                values.buffers()[1], _sent_type(array), len(out), values.offset * out.itemsize
            )
        done += record.num_rows
    if done != expected:
        raise AdamasError(f"It sent {done:,} rows where {expected:,} were asked for.")
