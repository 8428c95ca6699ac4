"""Reading JSON Lines and JSON lists of records. One pass finds the types, and each use is another pass."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from adamas.data.decoding import TextFile
from adamas.data.tables.casts import TEXTS, common_type, elements
from adamas.data.tables.cells.parsers import USUAL_MARKERS
from adamas.data.tables.columns import from_values, keys_of
from adamas.data.tables.messages import decoding, shown, type_option
from adamas.data.tables.options import MAX_ROW_BYTES, ReadOptions, check_width
from adamas.data.tables.source import TableSource
from adamas.errors import AdamasError

MAX_LINE = MAX_ROW_BYTES
_BLOCK_LENGTH = 2 << 20
_MIN_FOR_POLARS = 1 << 14  # On fewer characters, checking its result takes longer than Python's parser.
_SPACE = re.compile(r"[ \t\r\n]*")


@dataclass(frozen=True)
class _Block:
    """The records in some of the file's text."""

    names: list[str]
    rows: int
    column: Callable[[str], pl.Series]
    line: Callable[[int], int]
    """Maps a row's index in the block to its line in the file."""


def open_json(path: Path, options: ReadOptions) -> TableSource:
    text = TextFile(path, options.encoding, options.code_page)
    schema, mixed = _infer_schema(text, options)
    as_written = options
    if mixed:  # Asked for as text, a number keeps its spelling, so that 1 beside 2.5 does not become "1.0".
        as_written = replace(options, types={**options.types, **dict.fromkeys(mixed, pl.String())})

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        for block in _blocks(text, as_written):
            present = set(block.names)
            yield pl.DataFrame(
                {n: block.column(n) if n in present else pl.Series([None] * block.rows) for n in columns}
            )

    def place(row: int) -> str:
        for block in _blocks(text, options):
            if row < block.rows:
                break
            row -= block.rows
        return f"line {block.line(row):,}"

    chosen = {name: schema[name] for name in options.choose_columns(schema)}
    untyped = {name for name, dtype in chosen.items() if dtype == pl.String}
    return TableSource(chosen, read, untyped, place, text)


def _infer_schema(text: TextFile, options: ReadOptions) -> tuple[dict[str, pl.DataType], set[str]]:
    """Return each key's type, and the keys that are text because only some blocks have text there."""
    schema: dict[str, pl.DataType] = {}
    markers = [*USUAL_MARKERS, *options.markers]
    only_markers, mixed = set(), set()
    rows = 0
    for block in _blocks(text, options):
        rows += block.rows
        for name in block.names:
            known = schema.setdefault(name, pl.Null())
            if options.columns and name not in options.columns:
                continue
            column = block.column(name)
            if column.dtype == pl.String and column[0] in (None, *markers) and column.is_in(markers).all():
                only_markers.add(name)
            elif (dtype := common_type(known, column.dtype)) is not None:
                schema[name] = dtype
            elif pl.String in (known, column.dtype) and not (known.is_nested() or column.dtype.is_nested()):
                schema[name] = pl.String()
                mixed.add(name)
            else:
                row = column.is_not_null().arg_true()[0]
                raise AdamasError(
                    f"column {name!r} is {column.dtype} from line {block.line(row):,} on, but {known} "
                    f"before. Read it as text with {type_option(name, 'text')}."
                )
        check_width(len(schema))
    if not rows:
        raise AdamasError("it has no records.")
    if rows == 1 and ".json" in text.path.suffixes and all(dtype.is_nested() for dtype in schema.values()):
        raise AdamasError('it is one object, not a list of records. From pandas, save with orient="records".')
    return schema | {name: pl.String() for name in only_markers if schema[name] == pl.Null}, mixed


def _blocks(text: TextFile, options: ReadOptions) -> Iterator[_Block]:
    with decoding("JSON"), text.open() as stream, io.TextIOWrapper(stream, "utf-8") as file:  # type: ignore[type-var]
        start = file.read(_BLOCK_LENGTH)
        read_blocks = _list_blocks if start.lstrip().startswith("[") else _line_blocks
        yield from read_blocks(file, start, options)


def _line_blocks(file: TextIO, text: str, options: ReadOptions) -> Iterator[_Block]:
    """Yield the blocks of JSON Lines, whose start has been read as `text`."""
    line = 1
    while text:
        text += file.readline(MAX_LINE + 1)
        last_line_start = text.rfind("\n", 0, -1) + 1
        if len(text) - 1 - last_line_start > MAX_LINE:
            raise _long_record_error(line + text.count("\n", 0, -1))
        yield _parse_lines(text, line, options)
        line += text.count("\n")
        text = file.read(_BLOCK_LENGTH)


def _long_record_error(line: int) -> AdamasError:
    return AdamasError(f"the record at line {line:,} is past the limit of {MAX_LINE:,} characters.")


def _parse_lines(text: str, first: int, options: ReadOptions) -> _Block:
    """Parse whole lines, starting at line number `first`, with Polars if that is safe."""

    def numbered() -> list[tuple[int, str]]:
        return [(number, line) for number, line in enumerate(text.split("\n"), first) if line.strip()]

    frame = _parse_with_polars(text) if len(text) >= _MIN_FOR_POLARS else None
    # Polars reads 1 beside 2.5 as 1.0, which is other text, and it has no text for a list.
    texts = [name for name, dtype in options.types.items() if isinstance(dtype, TEXTS)]
    if frame is not None and all(frame.schema.get(name) not in (pl.Float64, pl.List) for name in texts):
        return _Block(frame.columns, frame.height, frame.get_column, lambda row: numbered()[row][0])
    records, lines = [], numbered()
    for number, line in lines:
        try:
            records.append(_DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            raise _syntax_error(error, number, "JSON Lines has one whole object on each line.") from None
    return _block_of(records, [number for number, _ in lines], options)


def _parse_with_polars(text: str) -> pl.DataFrame | None:
    """Parse several times as fast as Python, or return None if a value may have been altered or dropped."""
    data = text.encode()
    try:
        frame = pl.read_ndjson(data, infer_schema_length=None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    # Each key in the text must be accounted for by a value or by an explicit null.
    values = frame.height * frame.width - sum(frame.null_count().row(0)) if frame.width else 0
    nulls = 0 if values == frame.height * frame.width else data.count(b":null") + data.count(b": null")
    if not values or data.count(b'":') != values + nulls:
        return None  # A key is repeated, or objects are nested.
    if all(column.has_nulls() for column in frame) and re.search(rb"(?m)^[ \t]*null", data):
        return None  # Such a line is no record.
    for column in map(elements, frame):
        if column.dtype == pl.String:  # Polars turns other values among strings into strings.
            is_doubtful = column.str.contains(r"^(-?[0-9][0-9.eE+-]*|true|false)$|^[\[{]").any()
        elif column.dtype == pl.Float64:  # It rounds long integers among floats.
            ends = (column.min(), column.max())
            is_doubtful = any(isinstance(end, float) and abs(end) >= 2**53 for end in ends)
        else:
            is_doubtful = column.dtype not in (pl.Int64, pl.Boolean, pl.Null)
        if is_doubtful:
            return None
    return frame


def _list_blocks(file: TextIO, text: str, options: ReadOptions) -> Iterator[_Block]:
    """Yield the blocks of a list of records, whose start has been read as `text`."""
    at = text.index("[") + 1
    line, counted = 1, 0  # The position `counted` in `text` is on this line.
    records: list[Any] = []
    lines: list[int] = []
    is_first, separator = True, ","
    while separator == ",":
        start = _after_space(text, at)
        line += text.count("\n", counted, start)
        counted = start
        if is_first and text.startswith("]", start):
            return
        try:
            record, end = _DECODER.raw_decode(text, start)
            end = _after_space(text, end)
            separator = text[end : end + 1]
            if separator not in (",", "]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, end)
        except (ValueError, RecursionError) as error:
            # A record that is cut by the end of the block fails too, so read on before judging it.
            left = text[start:]
            if isinstance(error, json.JSONDecodeError) and len(left) <= MAX_LINE:
                if more := file.read(max(_BLOCK_LENGTH, len(left))):
                    yield _block_of(records, lines, options)
                    text, separator = left + more, ","
                    at = counted = 0
                    records, lines = [], []
                    continue
            elif isinstance(error, json.JSONDecodeError) and _may_be_cut(error):
                raise _long_record_error(line) from None
            line += text.count("\n", start, getattr(error, "pos", start))
            advice = "Is the list whole, with no comma after its last record?"
            raise _syntax_error(error, line, advice) from None
        records.append(record)
        lines.append(line)
        at = end + 1
        is_first = False
    yield _block_of(records, lines, options)
    if text[at:].strip() or any(rest.strip() for rest in iter(lambda: file.read(_BLOCK_LENGTH), "")):
        raise AdamasError(f"it goes on after its list, whose last record is at line {line:,}.")


def _may_be_cut(error: json.JSONDecodeError) -> bool:
    """Return whether more text might have completed the record."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _syntax_error(error: Exception, line: int, advice: str) -> AdamasError:
    if isinstance(error, json.JSONDecodeError):
        near = shown(error.doc[error.pos : error.pos + 20]) if error.pos < len(error.doc) else "its end"
        return AdamasError(f"line {line:,} is not JSON: {error.msg.removesuffix(' at')}, at {near}. {advice}")
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return AdamasError(f"the record at line {line:,} is refused: {reason}.")


def _block_of(records: list[Any], lines: Sequence[int], options: ReadOptions) -> _Block:
    for record, line in zip(records, lines, strict=True):
        if not isinstance(record, dict):
            raise AdamasError(
                f'line {line:,} should have an object, such as {{"x": 1}}, not {shown(record)}.'
            )

    def column(name: str) -> pl.Series:
        values = [record.get(name) for record in records]
        return from_values(name, values, options, lambda row: f"line {lines[row]:,}", mixes_as_text=True)

    names = keys_of(records)
    check_width(len(names))
    return _Block(names, len(records), column, lines.__getitem__)


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"it has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object_without_repeats)
