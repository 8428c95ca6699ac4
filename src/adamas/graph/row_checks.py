"""Checks of the numbers that a network computes, such as indices. A row that fails one has no answer.

A network cannot stop halfway through a batch. So a check is a `where` that is marked with what it checks, and
whoever runs or exports the network finds those marks. No op that follows a check can then hide its failure.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import or_

from adamas.graph import primitives
from adamas.graph.casts import NO_ANSWER, poisoned
from adamas.graph.value import ROWS, Value, as_float, elementwise
from adamas.graph.walk import rewrite, topological

PROBLEMS = {
    "index": (
        "An index that the network computes is out of range, or is not a whole number. Limit it with "
        "ops.clip, even if a later `where` leaves its result out."
    ),
    "label": (
        "A label is not a whole number from 0 to one less than the number of outputs. Do your labels start "
        "at 1? To leave some out, give the loss an ignore_class."
    ),
    "mask": (
        "A mask is true, or 1, where a query may see a key. Pass negative numbers as the bias, which is "
        "attention_bias= in a layer and bias= in ops.dot_product_attention."
    ),
}
"""The message for each kind of check."""


def with_check(kind: str, is_valid: Value, y: Value) -> Value:
    """Return `y`, and leave a row without an answer unless `is_valid` holds at all of its real steps."""
    if y.dtype == "bool":
        return with_check(kind, is_valid, as_float(y)) > 0
    choice = elementwise("where", is_valid, y, NO_ANSWER[y.dtype])
    return Value("where", choice.inputs, choice.shape, choice.dtype, checks=kind)


def is_check(value: Value) -> bool:
    return "checks" in value.attrs


def checks_in(outputs: Iterable[Value]) -> list[Value]:
    """Return the checks that these values depend on. Any `if_training` among them is in inference."""
    outputs = list(outputs)
    if not any(map(is_check, topological(outputs))):
        return []
    outputs = rewrite(outputs, lambda v: v.with_inputs([v.inputs[1]] * 2) if v.op == "if_training" else v)
    return list(filter(is_check, topological(outputs)))


def problems_in(outputs: Iterable[Value]) -> str:
    """Return the messages of all the checks that these values depend on, in training too."""
    checks = filter(is_check, topological(outputs))
    return " Or: ".join({PROBLEMS[check.attrs["checks"]]: None for check in checks})


def needs_error(outputs: Collection[Value]) -> bool:
    """Return whether a row may fail a check, though an output's type has no number to spare for that."""
    return any(y.dtype in ("bool", "uint8") for y in outputs) and bool(checks_in(outputs))


def failed_rows(outputs: Iterable[Value]) -> Value | None:
    """Return whether each row fails any check that these values depend on, or None if there is no check."""
    flags = []
    for is_valid in dict.fromkeys(check.inputs[0] for check in checks_in(outputs)):
        has_failed = elementwise("where", is_valid, 0, 1)
        if is_valid.ndim > is_valid.has_rows:
            has_failed = has_failed.max(tuple(range(is_valid.has_rows, is_valid.ndim)))
        flags.append(has_failed > 0)
    return reduce(or_, flags) if flags else None


def without_failed_rows(outputs: Sequence[Value]) -> list[Value]:
    """Return the outputs with `NO_ANSWER` throughout each row that fails a check."""
    if (has_failed := failed_rows(outputs)) is None:
        return list(outputs)
    poison = elementwise("where", has_failed, math.nan, 0)

    def for_rank(rank: int) -> Value:
        return primitives.reshape(poison, (ROWS, *(1,) * (rank - 1))) if poison.has_rows else poison

    return [poisoned(y, for_rank(y.ndim)) if y.has_rows else y for y in outputs]
