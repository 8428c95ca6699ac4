"""`read_text`, which reads text files as a table."""

import io
import os
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl

from adamas.data.decoding import TextFile, warn_of_code_pages
from adamas.data.listing import FileKind, PathSource, list_files, names_in
from adamas.data.tables.csv.text import text_of
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.table import from_frames
from adamas.errors import AdamasError

MAX_CHARACTERS = 1 << 24
"""The most characters that one row may have."""

_BLOCK_CHARACTERS = 1 << 20
_FILES_PER_FRAME = 1024
_DOCUMENTS = FileKind("text", (".txt", ".text", ".txt.gz"))
_ANY_FILES = FileKind("text", ("",))


def read_text(source: PathSource, *, encoding: str | None = None) -> pl.LazyFrame:
    """Read text files as a table, with a row for each line, or for each file of a folder.

    Every file is read through once here, to find its encoding and to report any fault.

    Args:
        source: A file, a glob, a folder, or a list of them. The files may be gzipped.
        encoding: The files' encoding, such as "koi8-r". By default it is detected.

    Returns:
        A lazy table. Files give the column `text`, with a row for each line. A folder gives a row for each
        .txt file in it, with its `path`, its `label` if there is a subfolder for each class, and its `text`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("reviews.txt").write_text("A fine film.\\nToo long.\\n")
        >>> ad.data.read_text("reviews.txt").collect()["text"].to_list()
        ['A fine film.', 'Too long.']
    """
    ReadOptions(encoding=encoding)  # This refuses a name that is no encoding.
    by_file = any(map(os.path.isdir, names_in(source)))
    listing = list_files(source, _DOCUMENTS if by_file else _ANY_FILES)
    texts = [text_of(Path(path), encoding) for path in listing.paths]
    for text in texts:
        if by_file:
            _read_all(text)
        else:
            deque(_read_lines(text), maxlen=0)
    warn_of_code_pages(texts)
    if not by_file:
        return from_frames(pl.Schema({"text": pl.String}), partial(_line_frames, texts))
    files = pl.DataFrame(listing.columns())
    schema = pl.Schema(dict.fromkeys([*files.columns, "text"], pl.String))
    return from_frames(schema, partial(_file_frames, files, texts))


def _line_frames(texts: list[TextFile], _: list[str] | None) -> Iterator[pl.DataFrame]:
    for text in texts:
        for lines in _read_lines(text):
            yield pl.DataFrame({"text": lines}, {"text": pl.String})


def _file_frames(
    files: pl.DataFrame, texts: list[TextFile], columns: list[str] | None
) -> Iterator[pl.DataFrame]:
    if columns is not None and "text" not in columns:
        yield files
        return
    contents, length = [], 0
    for done, text in enumerate(texts, 1):
        contents.append(_read_all(text))
        length += len(contents[-1])
        if length >= _BLOCK_CHARACTERS or len(contents) == _FILES_PER_FRAME or done == len(texts):
            yield files[done - len(contents) : done].with_columns(text=pl.Series(contents, dtype=pl.String))
            contents, length = [], 0


def _read_blocks(text: TextFile) -> Iterator[str]:
    """Yield the text in blocks, with every line ending turned into a line feed."""
    with text.open() as file:
        characters = io.TextIOWrapper(cast(BinaryIO, file), "utf-8")
        while block := characters.read(_BLOCK_CHARACTERS):
            yield block


def _read_all(text: TextFile) -> str:
    content = ""
    for block in _read_blocks(text):
        content += block
        if len(content) > MAX_CHARACTERS:
            raise AdamasError(
                f"{text.path} is longer than the limit of {MAX_CHARACTERS:,} characters for one row. "
                "Name the file itself, not its folder, to get a row for each line."
            )
    return content.removesuffix("\n")


def _read_lines(text: TextFile) -> Iterator[list[str]]:
    """Yield the lines, without their endings, in a list for each block."""
    unfinished, done = "", 0
    for block in _read_blocks(text):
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
