"""Reading Parquet files, and Arrow's files and streams."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import BinaryIO

import polars as pl

from adamas.data.tables.messages import decoding
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.source import FRAME_BYTES, TableSource, rows_per_frame
from adamas.data.tables.table import select_by_name
from adamas.errors import AdamasError

_DICTIONARY_BATCH = 2
_END = b"\xff\xff\xff\xff\0\0\0\0"


def open_parquet(path: Path, options: ReadOptions) -> TableSource:
    return _open_scan(partial(pl.scan_parquet, path, glob=False, hive_partitioning=False), options, "Parquet")


def open_arrow(path: Path, options: ReadOptions) -> TableSource:
    return _open_scan(partial(pl.scan_ipc, path, glob=False, hive_partitioning=False), options, "Arrow")


def _open_scan(scan: Callable[[], pl.LazyFrame], options: ReadOptions, format_name: str) -> TableSource:
    """Open a file through Polars. Each pass scans afresh, in case the file has been replaced."""
    with decoding(format_name):
        schema = scan().collect_schema()

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        values = sum(prod(getattr(schema[name], "shape", ())) for name in columns)
        with decoding(format_name):
            yield from select_by_name(scan(), columns).collect_batches(chunk_size=rows_per_frame(4 * values))

    # This is how pandas saves an index that has no name: row numbers, not data.
    present = [name for name in schema if options.columns or not re.fullmatch(r"__index_level_\d+__", name)]
    return TableSource({name: schema[name] for name in options.choose_columns(present)}, read)


def open_arrow_stream(path: Path, options: ReadOptions) -> TableSource:
    """Open an Arrow stream. Polars reads only whole streams, so wrap a few messages at a time as one."""
    with decoding("an Arrow stream"), path.open("rb") as file:
        schema_message = _read_message(file)
        schema = pl.read_ipc_stream(schema_message + _END).schema

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        with decoding("an Arrow stream"), path.open("rb") as file:
            file.seek(len(schema_message))
            for messages in _message_groups(file):
                yield pl.read_ipc_stream(b"".join([schema_message, *messages, _END]))[columns]

    return TableSource({name: schema[name] for name in options.choose_columns(schema)}, read)


def _message_groups(file: BinaryIO) -> Iterator[list[bytes]]:
    """Yield runs of messages, each after the dictionaries that are in force where it starts."""
    dictionaries: dict[int, list[bytes]] = {}
    group: list[bytes] = []
    size = 0
    while (message := _read_message(file)) != _END:
        group.append(message)
        root = 8 + _integer(message, 8, "<I")
        if _field(message, root, 1, "<B") == _DICTIONARY_BATCH:
            slot = _slot(message, root, 2)
            header = slot + _integer(message, slot, "<I")
            key = _field(message, header, 0, "<q")
            is_delta = _field(message, header, 2, "<B")
            dictionaries[key] = [*dictionaries[key], message] if is_delta else [message]
            continue
        size += len(message)
        if size >= FRAME_BYTES:
            yield group
            group, size = list(chain.from_iterable(dictionaries.values())), 0
    if file.read(1):
        raise AdamasError("it goes on after the end of its Arrow stream. Keep each stream in its own file.")
    if size:
        yield group


def _read_message(file: BinaryIO) -> bytes:
    """Read a message: a marker, a length, a FlatBuffers table of that length, and then the message's body."""
    prefix = _read_exactly(file, 8)
    if prefix == _END:
        return prefix
    head = prefix + _read_exactly(file, _integer(prefix, 4, "<I"))
    return head + _read_exactly(file, _field(head, 8 + _integer(head, 8, "<I"), 3, "<Q"))


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    if file.tell() + size > os.fstat(file.fileno()).st_size:
        raise AdamasError("it is truncated or damaged: it ends before its Arrow stream does.")
    return file.read(size)


def _integer(data: bytes, offset: int, layout: str) -> int:
    return int(struct.unpack_from(layout, data, offset)[0])


def _slot(data: bytes, table: int, index: int) -> int:
    """Return the offset of a FlatBuffers table's field, or 0 if it was left at its default."""
    offsets = table - _integer(data, table, "<i")
    if 4 + 2 * index >= _integer(data, offsets, "<H"):
        return 0
    offset = _integer(data, offsets + 4 + 2 * index, "<H")
    return table + offset if offset else 0


def _field(data: bytes, table: int, index: int, layout: str) -> int:
    slot = _slot(data, table, index)
    return _integer(data, slot, layout) if slot else 0
