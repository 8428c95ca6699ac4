"""Constraints: functions that put a weight back into an allowed set after each update."""

from collections.abc import Callable
from typing import TypeAlias

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph.value import Shape, Value, as_float, describe
from adamas.nn.network import any_weight, check_weight_function
from adamas.nn.user_code import trace

Constraint: TypeAlias = Callable[[Value], Value]
ConstraintLike: TypeAlias = str | Constraint | None

CONSTRAINTS: dict[str, type] = {}


def resolve_constraint(given: ConstraintLike) -> Constraint | None:
    """Return the function that a name, a function or None stands for."""
    if given is None or callable(given):
        return given
    constraint: Constraint = one_of("constraint", given, CONSTRAINTS, ["a function of adamas.ops"])()
    return constraint


def constraint_graph(given: ConstraintLike, shape: Shape) -> Value | None:
    """Trace a constraint for a weight of this shape, as `WeightSpec.constraint` holds it."""
    if (constraint := resolve_constraint(given)) is None:
        return None
    result = trace("constraint", constraint, any_weight(shape))
    if not isinstance(result, Value) or result.shape != shape:
        raise AdamasError(
            f"A constraint must return a value of its weight's shape, {describe(shape)}, not {result!r}."
        )
    return check_weight_function("constraint", as_float(result), shape)
