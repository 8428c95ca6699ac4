"""Writing names, comments and numbers in C.

Text from a model is escaped, so that it can never become code.
"""

import math
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

_MAX_STRING_BYTES = 4095  # What C99 promises.
_MAX_COMMENT_LENGTH = 200
_PER_LINE = 6
_SAFE = frozenset(string.ascii_letters + string.digits + " _-+.,:;()[]=<>'#%&")
NUMPY_TYPES = {
    "float": "float32",
    "double": "float64",
    "uint8_t": "uint8",
    "int32_t": "int32",
    "int64_t": "int64",
}
"""NumPy's name for each C type of numbers."""
C_TYPES = {dtype: c_type for c_type, dtype in NUMPY_TYPES.items()} | {"bool": "uint8_t"}
FLOATS = ("float", "double")
_SPECIAL = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}


def prefix_of(stem: str) -> str:
    """Make a C identifier of a file's stem.

    Letters outside ASCII become numbers, so that names stay distinct.
    """
    spelled = "".join(char if char.isascii() else f"u{ord(char):x}" for char in stem)
    word = re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def remark(text: str) -> str:
    """Return text in a form that is safe inside a C comment."""
    shown = "".join(char if char in _SAFE else f"<U+{ord(char):04X}>" for char in text[:_MAX_COMMENT_LENGTH])
    return f"{shown}..." if len(text) > _MAX_COMMENT_LENGTH else shown


def quoted(text: str) -> str:
    """Return a C string literal of the text's UTF-8.

    Escapes are octal, since those end after three digits.
    """
    data = text.encode(errors="backslashreplace")
    if len(data) > _MAX_STRING_BYTES:
        raise AdamasError(
            f"the name {text[:40]!r}... has {len(data):,} bytes, but a C string may have only "
            f"{_MAX_STRING_BYTES:,}. Shorten it."
        )
    return '"' + "".join(chr(byte) if chr(byte) in _SAFE else f"\\{byte:03o}" for byte in data) + '"'


def number(value: float, c_type: str = "double") -> str:
    """Return a literal. One for a float is hexadecimal, which every compiler must read exactly."""
    if c_type not in FLOATS:
        return "INT64_MIN" if value == -(2**63) else str(value)
    if not math.isfinite(value):
        return _SPECIAL[str(value)]
    digits, _, exponent = float(value).hex().partition("p")
    suffix = "f" if c_type == "float" else ""
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def initialised(declaration: str, items: Sequence[str], per_line: int = _PER_LINE) -> str:
    """Return the definition of an array, from its declaration without the length and its items' literals."""
    lines = (", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line))
    return f"{declaration}[{len(items)}] = {{\n    " + ",\n    ".join(lines) + "\n};\n"


def table(name: str, values: NDArray[Any] | Iterable[float], c_type: str = "float") -> str:
    """Return the definition of a static constant array of these numbers."""
    with np.errstate(over="ignore"):
        flat = np.asarray(values, NUMPY_TYPES[c_type]).ravel()
    return initialised(f"static const {c_type} {name}", [number(value, c_type) for value in flat.tolist()])
