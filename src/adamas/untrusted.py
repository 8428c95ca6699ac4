"""Reading JSON that anyone may have written.

The messages of errors are clauses, which go on from the caller's "Cannot read FILE:".
"""

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from adamas.errors import AdamasError

Value = TypeVar("Value")

MAX_NESTING = 16
_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


def parse(text: bytes) -> Any:
    """Parse JSON in UTF-8, after checking that its nesting cannot overflow the parser's stack."""
    without_escapes = re.sub(rb"\\.", b"", text, flags=re.DOTALL)
    outside_strings = np.frombuffer(b"".join(without_escapes.split(b'"')[::2]), np.uint8)
    opens, closes = np.isin(outside_strings, list(b"[{")), np.isin(outside_strings, list(b"]}"))
    if (opens.astype(np.int8) - closes).cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise AdamasError(f"its metadata nests deeper than the limit of {MAX_NESTING} levels.")
    try:
        return json.loads(text.decode())
    except ValueError as error:
        raise AdamasError(f"it is damaged: its metadata is not JSON ({error}).") from None


def read(path: Path, max_bytes: int) -> Any:
    """Parse a JSON file. Windows's tools may have saved it with a byte-order mark, or as UTF-16."""
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise AdamasError(f"it is larger than the limit of {max_bytes >> 20} MiB.")
    try:
        return parse(content.decode(json.detect_encoding(content)).encode())
    except UnicodeError:
        raise AdamasError("it is not text in UTF-8 or UTF-16.") from None


def field(record: object, name: str, kind: type[Value]) -> Value:
    """Return `record[name]`, which must have exactly this type."""
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) is not kind:
        raise AdamasError(f"{name} must be {_TYPE_NAMES[kind]}, but is {repr(value)[:60]}.")
    return value


def list_of(record: object, name: str, kind: type[Value], most: int) -> list[Value]:
    """Return `record[name]`, which must be a list of at most `most` items of this type."""
    items = field(record, name, list)
    if len(items) > most:
        raise AdamasError(f"{name} has {len(items):,} entries, past the limit of {most:,}.")
    return [field({f"each of {name}": item}, f"each of {name}", kind) for item in items]


def optional(record: Any, name: str, kind: type[Value]) -> Value | None:
    """Return the `field`, or None if it is absent or null."""
    return None if record.get(name) is None else field(record, name, kind)


def label(record: object, name: str) -> str:
    """Return `record[name]`, which must be text that is safe to print."""
    text = field(record, name, str)
    if not text.isprintable():
        raise AdamasError(f"{name} must be printable, but is {text[:60]!r}.")
    return text
