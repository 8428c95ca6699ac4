"""Text files as a table: a row for each line, or for each file of a folder."""

import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl

from adamas.data.decoding import Text, warn_of_code_pages
from adamas.data.listing import Kind, Source, list_files, names_in
from adamas.data.tables.csv import CsvOptions
from adamas.data.tables.csv.text import text_of
from adamas.data.tables.frames import from_frames
from adamas.errors import AdamasError

MAX_CHARACTERS = 1 << 24
"""In one row."""

_BLOCK = 1 << 20
_FILES_A_FRAME = 1024
_DOCUMENTS = Kind("text", (".txt", ".text", ".txt.gz"))
_ANY = Kind("text", ("",))


def read_text(source: Source, *, encoding: str | None = None) -> pl.LazyFrame:
    """A `text` column with a row for each line of a file, a glob or a list of them. They may be gzipped.

    A folder gives a row for each .txt file instead: its `path`, its `label` if there is a folder for each
    class, and its `text`. Every file is read through once now, to settle its encoding and report any fault.
    """
    CsvOptions(encoding=encoding)  # Refuses a name that is no encoding.
    by_file = any(map(os.path.isdir, names_in(source)))
    listing = list_files(source, _DOCUMENTS if by_file else _ANY)
    texts = [text_of(Path(path), encoding) for path in listing.paths]
    for text in texts:
        for _ in [_whole(text)] if by_file else _lines(text):
            pass
    warn_of_code_pages(texts)
    if not by_file:
        return from_frames(pl.Schema({"text": pl.String}), partial(_line_frames, texts))
    files = pl.DataFrame(listing.columns())
    schema = pl.Schema(dict.fromkeys([*files.columns, "text"], pl.String))
    return from_frames(schema, partial(_file_frames, files, texts))


def _line_frames(texts: list[Text], _: list[str] | None) -> Iterator[pl.DataFrame]:
    for text in texts:
        for lines in _lines(text):
            yield pl.DataFrame({"text": lines}, {"text": pl.String})


def _file_frames(files: pl.DataFrame, texts: list[Text], columns: list[str] | None) -> Iterator[pl.DataFrame]:
    if columns is not None and "text" not in columns:
        yield files
        return
    contents, length = [], 0
    for done, text in enumerate(texts, 1):
        contents.append(_whole(text))
        length += len(contents[-1])
        if length >= _BLOCK or len(contents) == _FILES_A_FRAME or done == len(texts):
            yield files[done - len(contents) : done].with_columns(text=pl.Series(contents, dtype=pl.String))
            contents, length = [], 0


def _blocks(text: Text) -> Iterator[str]:
    """With every line ending as a line feed."""
    with text.open() as file:
        characters = io.TextIOWrapper(cast(BinaryIO, file), "utf-8")
        while block := characters.read(_BLOCK):
            yield block


def _whole(text: Text) -> str:
    content = ""
    for block in _blocks(text):
        content += block
        if len(content) > MAX_CHARACTERS:
            raise AdamasError(
                f"{text.path} is longer than the limit of {MAX_CHARACTERS:,} characters for one row. "
                "Name the file itself, not its folder, to get a row for each line."
            )
    return content.removesuffix("\n")


def _lines(text: Text) -> Iterator[list[str]]:
    unfinished, done = "", 0
    for block in _blocks(text):
        lines = block.split("\n")
        lines[0] = unfinished + lines[0]
        if len(lines[0]) > MAX_CHARACTERS:
            raise AdamasError(
                f"Line {done + 1:,} of {text.path} is longer than the limit of {MAX_CHARACTERS:,} "
                "characters. Break it into shorter lines."
            )
        unfinished = lines.pop()
        done += len(lines)
        if lines:
            yield lines
    if unfinished:
        yield [unfinished]
