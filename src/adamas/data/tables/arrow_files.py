"""Parquet files, and Arrow's files and streams."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import BinaryIO

import polars as pl

from adamas.data.tables.part import FRAME_BYTES, Part, Request, decoding, rows_per_frame, selected
from adamas.errors import AdamasError

_DICTIONARY = 2
_END = b"\xff\xff\xff\xff\0\0\0\0"


def parquet(path: Path, request: Request) -> Part:
    return _scanned(partial(pl.scan_parquet, path, glob=False, hive_partitioning=False), request, "Parquet")


def arrow(path: Path, request: Request) -> Part:
    return _scanned(partial(pl.scan_ipc, path, glob=False, hive_partitioning=False), request, "Arrow")


def _scanned(scan: Callable[[], pl.LazyFrame], request: Request, kind: str) -> Part:
    """Each reading scans afresh: a scan keeps the file's index, and the file may have been replaced."""
    with decoding(kind):
        schema = scan().collect_schema()

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        values = sum(prod(getattr(schema[name], "shape", ())) for name in columns)
        with decoding(kind):
            yield from selected(scan(), columns).collect_batches(chunk_size=rows_per_frame(4 * values))

    # This is how pandas saves an index that has no name: row numbers, not data.
    present = [name for name in schema if request.columns or not re.fullmatch(r"__index_level_\d+__", name)]
    return Part({name: schema[name] for name in request.choose(present)}, read)


def arrow_stream(path: Path, request: Request) -> Part:
    """Polars reads a stream only whole, so it is given a few messages at a time, each as a stream."""
    with decoding("an Arrow stream"), path.open("rb") as file:
        start = _message(file)
        schema = pl.read_ipc_stream(start + _END).schema

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        with decoding("an Arrow stream"), path.open("rb") as file:
            file.seek(len(start))
            for messages in _groups(file):
                yield pl.read_ipc_stream(b"".join([start, *messages, _END]))[columns]

    return Part({name: schema[name] for name in request.choose(schema)}, read)


def _groups(file: BinaryIO) -> Iterator[list[bytes]]:
    """Runs of messages, each after the dictionaries that are in force where it starts."""
    dictionaries: dict[int, list[bytes]] = {}
    group: list[bytes] = []
    size = 0
    while (message := _message(file)) != _END:
        group.append(message)
        root = 8 + _integer(message, 8, "<I")
        if _field(message, root, 1, "<B") == _DICTIONARY:
            slot = _slot(message, root, 2)
            header = slot + _integer(message, slot, "<I")
            key, is_delta = _field(message, header, 0, "<q"), _field(message, header, 2, "<B")
            dictionaries[key] = [*dictionaries[key], message] if is_delta else [message]
        elif (size := size + len(message)) >= FRAME_BYTES:
            yield group
            group, size = [part for parts in dictionaries.values() for part in parts], 0
    if file.read(1):
        raise AdamasError("it goes on after the end of its Arrow stream. Keep each stream in its own file.")
    if size:
        yield group


def _message(file: BinaryIO) -> bytes:
    """A marker and a length, a FlatBuffers table of that length, and a body whose length is in the table."""
    prefix = _exactly(file, 8)
    if prefix == _END:
        return prefix
    head = prefix + _exactly(file, _integer(prefix, 4, "<I"))
    return head + _exactly(file, _field(head, 8 + _integer(head, 8, "<I"), 3, "<Q"))


def _exactly(file: BinaryIO, size: int) -> bytes:
    if file.tell() + size > os.fstat(file.fileno()).st_size:
        raise AdamasError("it is truncated or damaged: it ends before its Arrow stream does.")
    return file.read(size)


def _integer(data: bytes, offset: int, layout: str) -> int:
    return int(struct.unpack_from(layout, data, offset)[0])


def _slot(data: bytes, table: int, index: int) -> int:
    """Where a FlatBuffers table's field is, or 0 if it was left at its default."""
    offsets = table - _integer(data, table, "<i")
    if 4 + 2 * index >= _integer(data, offsets, "<H"):
        return 0
    offset = _integer(data, offsets + 4 + 2 * index, "<H")
    return offset and table + offset


def _field(data: bytes, table: int, index: int, layout: str) -> int:
    slot = _slot(data, table, index)
    return slot and _integer(data, slot, layout)
