"""Names and numbers in C. Whatever comes from a model is written in printable ASCII that means nothing."""

import math
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

_LONGEST_STRING = 4095  # What C99 promises.
_LONGEST_REMARK = 200
_PER_LINE = 6
_HARMLESS = frozenset(string.ascii_letters + string.digits + " _-+.,:;()[]=<>'#%&")
_SPECIAL = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}


def prefix_of(stem: str) -> str:
    """An identifier. Letters outside ASCII go by their numbers, so that names in any script stay apart."""
    spelled = "".join(each if each.isascii() else f"u{ord(each):x}" for each in stem)
    word = re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def remark(text: str) -> str:
    """For a comment."""
    shown = "".join(each if each in _HARMLESS else f"<U+{ord(each):04X}>" for each in text[:_LONGEST_REMARK])
    return shown + "..." * (len(text) > _LONGEST_REMARK)


def quoted(text: str) -> str:
    """A string literal of its UTF-8. An octal escape, unlike a hexadecimal one, ends after three digits."""
    data = text.encode(errors="backslashreplace")
    if len(data) > _LONGEST_STRING:
        raise AdamasError(
            f"the name {text[:40]!r}... has {len(data):,} bytes, but a C string may have only "
            f"{_LONGEST_STRING:,}. Shorten it."
        )
    return '"' + "".join(chr(byte) if chr(byte) in _HARMLESS else f"\\{byte:03o}" for byte in data) + '"'


def number(value: float, kind: str = "double") -> str:
    """In hexadecimal, which every compiler must read exactly."""
    if not math.isfinite(value):
        return _SPECIAL[str(value)]
    digits, _, exponent = float(value).hex().partition("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{'f' * (kind == 'float')}"


def initialised(declaration: str, items: Sequence[str], per_line: int = _PER_LINE) -> str:
    lines = (", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line))
    return f"{declaration}[{len(items)}] = {{\n    " + ",\n    ".join(lines) + "\n};\n"


def table(name: str, values: NDArray[Any] | Iterable[float], kind: str = "float") -> str:
    with np.errstate(over="ignore"):
        flat = np.asarray(values, np.float32 if kind == "float" else np.float64).ravel()
    return initialised(f"static const {kind} {name}", [number(value, kind) for value in flat.tolist()])
