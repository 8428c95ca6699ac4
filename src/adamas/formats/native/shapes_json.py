"""Shapes in a model file."""

from adamas.errors import AdamasError
from adamas.graph.value import MAX_RANK, UNKNOWN, Shape
from adamas.untrusted import field


def shape_to_json(shape: Shape) -> list[int | None]:
    return [None if length is UNKNOWN else int(length) for length in shape]


def shape_of(record: object, *, least: int = 1) -> Shape:
    """The field `shape`, in which null is an unknown length."""
    lengths = field(record, "shape", list)
    if len(lengths) > MAX_RANK:
        raise AdamasError(f"shape has {len(lengths):,} entries, past the limit of {MAX_RANK}.")
    if not all(n is None or (type(n) is int and least <= n < 2**31) for n in lengths):
        raise AdamasError(f"each length in a shape must be from 1 to {2**31 - 1:,}, but one is not.")
    return tuple(UNKNOWN if n is None else n for n in lengths)
