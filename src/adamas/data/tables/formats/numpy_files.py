"""Reading NumPy's .npy and .npz files. Nothing is ever unpickled."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adamas.data.tables.columns import from_array
from adamas.data.tables.messages import decoding, option_name
from adamas.data.tables.options import ReadOptions, check_width
from adamas.data.tables.source import TableSource, rows_per_frame
from adamas.errors import AdamasError


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    def no_rows(self) -> NDArray[Any]:
        return np.empty((0, *self.shape[1:]), self.dtype)


def open_npy(path: Path, options: ReadOptions) -> TableSource:
    def checked_header(file: IO[bytes]) -> _Header:
        return _checked(_read_header(file), "it", path.stat().st_size - file.tell())

    with decoding("a NumPy file"), path.open("rb") as file:
        header = checked_header(file)
    if header.dtype.names is None and len(header.shape) == 2:
        check_width(header.shape[1])
    empty = _columns(header.no_rows())

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        with decoding("a NumPy file"), path.open("rb") as file:
            header = checked_header(file)
            for rows in _mapped_rows(file, header, rows_per_frame(header.row_bytes)):
                arrays = _columns(rows)
                yield pl.DataFrame({name: from_array(name, arrays[name]) for name in columns})

    schema = {name: from_array(name, empty[name]).dtype for name in options.choose_columns(empty)}
    return TableSource(schema, read)


def _columns(array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return the fields of a structured array, the columns of a matrix, or any other array as one column."""
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim == 2:
        return {f"column_{number}": column for number, column in enumerate(array.T, 1)}
    return {"column_1": array}


def open_npz(path: Path, options: ReadOptions) -> TableSource:
    """Open an archive, in which each array is a column, and so is each field of a structured array."""
    with decoding("a NumPy archive"), zipfile.ZipFile(path) as archive:
        headers, sizes = {}, {}
        for member in archive.namelist():
            with archive.open(member) as file:
                headers[member] = _read_header(file)
                sizes[member] = archive.getinfo(member).file_size - file.tell()
    column_members = [
        (field or member.removesuffix(".npy"), member)
        for member, header in headers.items()
        for field in header.dtype.names or [""]
    ]
    member_of = dict(column_members)
    names = options.choose_columns(name for name, _ in column_members)
    lengths = {
        name: _checked(headers[member_of[name]], f"its array {name!r}", sizes[member_of[name]]).shape[0]
        for name in names
    }
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name!r} has {length:,}" for name, length in list(lengths.items())[:40])
        raise AdamasError(
            f"its arrays differ in rows: {found}. Choose some of one length with {option_name('columns')}."
        )

    def frame(arrays: dict[str, NDArray[Any]], columns: list[str]) -> pl.DataFrame:
        picked = ((name, arrays[member_of[name]]) for name in columns)
        return pl.DataFrame({name: from_array(name, a[name] if a.dtype.names else a) for name, a in picked})

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        members = list({member_of[name] for name in columns})
        step = rows_per_frame(sum(headers[member].row_bytes for member in members))
        with decoding("a NumPy archive"), zipfile.ZipFile(path) as archive, ExitStack() as stack:
            streams = [_unpacked_rows(stack.enter_context(archive.open(member)), step) for member in members]
            for arrays in zip(*streams, strict=True):
                yield frame(dict(zip(members, arrays, strict=True)), columns)

    empty = {member_of[name]: headers[member_of[name]].no_rows() for name in names}
    return TableSource(frame(empty, names).schema, read)


def _read_header(file: IO[bytes]) -> _Header:
    version = np.lib.format.read_magic(file)
    parse = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = parse(file, max_header_size=1 << 20)
    if version == (3, 0) and dtype.names:  # It differs from 2.0 only in having names in UTF-8.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    return _Header(shape, "F" if is_fortran else "C", dtype)


def _checked(header: _Header, what: str, size: int) -> _Header:
    """Raise unless the array is rows of plain values that take `size` bytes. `what` names it in a message."""
    if header.dtype.hasobject:
        raise AdamasError(
            f"{what} holds pickled Python objects, which could run code. Save numbers or strings instead."
        )
    if not header.shape:
        raise AdamasError(f"{what} is a single value, not rows.")
    expected = header.shape[0] * header.row_bytes
    if size != expected:
        raise AdamasError(
            f"{what} is truncated or damaged: it has {size:,} bytes of values, not {expected:,}."
        )
    return header


def _mapped_rows(file: IO[bytes], header: _Header, step: int) -> Iterator[NDArray[Any]]:
    """Yield copies of `step` rows at a time, since a frame may outlive the file's contents."""
    if header.shape[0]:
        array = np.memmap(file, header.dtype, "r", file.tell(), header.shape, header.order)
        for start in range(0, len(array), step):
            yield np.array(array[start : start + step], order="F" if array.ndim == 2 else "C")


def _unpacked_rows(file: IO[bytes], step: int) -> Iterator[NDArray[Any]]:
    """Yield a member's rows. It is read through `zipfile`, not mapped, so that its checksum is checked."""
    header = _read_header(file)
    if header.order == "F":
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield from _mapped_rows(copy, header, step)
    else:
        while data := file.read(step * header.row_bytes):
            yield np.frombuffer(data, header.dtype).reshape(-1, *header.shape[1:])
