"""Finding the single numbers that a step's large kernels depend on.

Adamas's own steps are given their rates and random keys by the host. Keras's keep *counters* instead, which
are the number of steps and the states of their seeds, and compute from those. Whether a step may write at all
is one number too. Such a number costs nothing, but where it is computed decides what has to wait for what.
"""

from collections.abc import Iterator

from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import Value, name_of
from adamas.graph.walk import dependents, topological

_MAX_TINY_SIZE = 4


def is_tiny(value: Value) -> bool:
    """Return whether the value is a scalar, or a few numbers such as the state of a random generator."""
    return not value.has_rows and value.size <= _MAX_TINY_SIZE


def counters_in(order: list[Value]) -> list[Value]:
    """Return the tiny arrays of integers that the step reads and overwrites."""
    writes = (value for value in order if value.op == "write" and value.dtype in INTEGERS and is_tiny(value))
    names = set(map(name_of, writes))
    return [value for value in order if value.op == "parameter" and name_of(value) in names]


def _is_scalar(value: Value) -> bool:
    return not value.has_rows and value.size == 1


def _broadcast_scalars(order: list[Value]) -> Iterator[Value]:
    """Yield the scalars that larger values read."""
    for value in order:
        for source in filter(_is_scalar, () if is_tiny(value) else value.inputs):
            yield source.inputs[0] if source.op == "reshape" else source


def awaited_scalars(order: list[Value]) -> set[Value]:
    """Return the scalars that larger values read, and those from which they are computed."""
    return set(filter(_is_scalar, topological(_broadcast_scalars(order), stop=lambda v: not is_tiny(v))))


def from_counters(order: list[Value], counters: list[Value]) -> set[Value]:
    """Return the scalars that larger values read, and that come from these counters.

    Each is computed once and stored. If every reader computed it again, a counter's update would have to wait
    for all of them.
    """
    return dependents(filter(is_tiny, order), counters).intersection(_broadcast_scalars(order))
