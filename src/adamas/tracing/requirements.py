"""Making a step all-or-nothing: it changes no weight unless everything that it requires is true.

The conditions are part of the step's own graph. They are reduced to one number, the *failure*, which is 0 if
all hold. Each assignment then chooses between its new and its old value, in the kernel that writes it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.value import Shape, Value, cast

_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_MAX_TERMS = 8  # A kernel takes only so many buffers.
_MAX_SIZE_IN_ONE_PASS = 1 << 14


@dataclass(frozen=True, eq=False)
class Requirement:
    condition: Value
    """Booleans of any shape, which must all be true."""
    message: str
    error: type[AdamasError]

    def failure(self, *, changes_weights: bool) -> AdamasError:
        """Return its error, whose `requirement` tells it from a failure of the device."""
        error = self.error(self.message + (" The step has changed nothing." if changes_weights else ""))
        error.requirement = self  # type: ignore[attr-defined]
        return error


def is_finite(value: Value) -> Value:
    return ops.abs(value) <= _MAX_FLOAT32


def largest(value: Value) -> Value:
    """Return the largest element, or NaN if there is one."""
    if value.size > _MAX_SIZE_IN_ONE_PASS and value.ndim > 1:  # Threads can share the first of two passes.
        value = ops.max(value, tuple(range(1, value.ndim)))
    return ops.max(value) if value.size > 1 else primitives.reshape(value, ())


def failure_of(requirements: Sequence[Requirement]) -> Value:
    """Return 0 if every condition holds, and else `n`, where `requirements[-n]` is the first to fail."""
    by_shape: defaultdict[Shape, list[Value]] = defaultdict(list)
    for number, requirement in enumerate(reversed(requirements), 1):
        term = ops.where(requirement.condition, 0, number)
        if term.size <= _MAX_SIZE_IN_ONE_PASS:
            term = primitives.reshape(term, (term.size,))
        by_shape[term.shape].append(term)
    # Terms of one shape share a reduction, since a step of small networks has dozens of them.
    return reduce(
        ops.maximum,
        (
            largest(reduce(ops.maximum, terms[start : start + _MAX_TERMS]))
            for terms in by_shape.values()
            for start in range(0, len(terms), _MAX_TERMS)
        ),
    )


def gated(is_ok: Value, new: Value, old: Value) -> Value:
    """Return `new` if `is_ok`, and else `old`. An update of a few of a table's entries stays sparse."""
    if new.op != "put" or new.inputs[0] != old:
        return cast(ops.where(is_ok, new, old), new.dtype)
    _, indices, entries = new.inputs
    previous = Value("take", (old, indices), entries.shape, new.dtype, axis=0)
    return views.put(old, indices, ops.where(is_ok, entries, previous))
