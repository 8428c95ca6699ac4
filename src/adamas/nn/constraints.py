"""Constraints: functions that put a weight back into an allowed set after each update."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from adamas.arguments import are_whole_numbers, number, one_of, strict
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.composites import expand
from adamas.graph.value import Shape, Value, as_float, describe
from adamas.nn.network import any_weight, applied, check_weight_function
from adamas.nn.user_code import trace

Constraint: TypeAlias = Callable[[Value], Value]
ConstraintLike: TypeAlias = str | Constraint | None

_EPSILON = 1e-7  # As in Keras, this keeps a norm of 0 from being a divisor.


@dataclass(frozen=True)
class _NormConstraint(ABC):
    """Rescales the vectors that lie along the subclass's field `axis`."""

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if name != "axis":
                vars(self)[name] = number(name, given, 0)
            elif not are_whole_numbers(given if isinstance(given, list | tuple) else [given or 0]):
                raise AdamasError(f"axis must be a whole number, several of them, or None, but is {given!r}.")
            elif isinstance(given, list):
                vars(self)[name] = tuple(given)

    @abstractmethod
    def _wanted(self, norms: Value) -> Value | float:
        """Return the norms that vectors with these norms are to have."""

    def __call__(self, w: Value) -> Value:
        """Return the constrained value of an array."""
        norms = ops.sqrt(ops.sum(ops.square(w), vars(self)["axis"], keepdims=True))
        return w * (self._wanted(norms) / (_EPSILON + norms))


@strict
@dataclass(frozen=True)
class NonNeg:
    """The constraint that sets negative weights to 0. The name "non_neg" stands for `NonNeg()`.

    Example:
        >>> rate = ad.Weight(1.0, constraint=ad.NonNeg())
        >>> trainer = ad.Trainer(rate, ad.SGD(5.0))
        >>> ad.jit(lambda: trainer.minimize(rate))()
        >>> float(rate)
        0.0
    """

    def __call__(self, w: Value) -> Value:
        """Return the constrained value of an array."""
        return ops.maximum(w, 0)


@strict
@dataclass(frozen=True)
class MaxNorm(_NormConstraint):
    """The constraint that limits the norm of each unit's weights. The name "max_norm" stands for `MaxNorm()`.

    Args:
        max_value: The largest Euclidean norm.
        axis: The axis or axes that a norm is over. For each filter of a `Conv2D`, give `(0, 1, 2)`.

    Example:
        >>> print(ad.MaxNorm(5)(ad.tensor([[6, 1], [8, 2]])).numpy().round(5))
        [[3. 1.]
         [4. 2.]]
    """

    max_value: float = 2
    axis: int | Sequence[int] | None = 0

    def _wanted(self, norms: Value) -> Value:
        return ops.minimum(norms, self.max_value)


@strict
@dataclass(frozen=True)
class UnitNorm(_NormConstraint):
    """The constraint that gives each unit's weights a norm of 1. Its name is "unit_norm".

    Args:
        axis: The axis or axes that a norm is over, as for `MaxNorm`.

    Example:
        >>> print(ad.UnitNorm()(ad.tensor([3, 4])).numpy().round(5))
        [0.6 0.8]
    """

    axis: int | Sequence[int] | None = 0

    def _wanted(self, norms: Value) -> float:
        return 1.0


@strict
@dataclass(frozen=True)
class MinMaxNorm(_NormConstraint):
    """The constraint that keeps the norm of each unit's weights in a range. Its name is "min_max_norm".

    Args:
        min_value: The smallest Euclidean norm.
        max_value: The largest.
        rate: The fraction of the way to that range that each update goes, from 0 to 1.
        axis: The axis or axes that a norm is over, as for `MaxNorm`.

    Example:
        >>> print(ad.MinMaxNorm(15, 20, rate=0.5)(ad.tensor([3, 4])).numpy().round(5))
        [6. 8.]
    """

    min_value: float = 0.0
    max_value: float = 1.0
    rate: float = 1.0
    axis: int | Sequence[int] | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_value > self.max_value or self.rate > 1:
            raise AdamasError(f"min_value must be at most max_value, and rate at most 1, in {self}.")

    def _wanted(self, norms: Value) -> Value:
        return self.rate * ops.clip(norms, self.min_value, self.max_value) + (1 - self.rate) * norms


CONSTRAINTS: dict[str, type] = {
    "non_neg": NonNeg,
    "max_norm": MaxNorm,
    "unit_norm": UnitNorm,
    "min_max_norm": MinMaxNorm,
}


def resolve_constraint(given: ConstraintLike) -> Constraint | None:
    """Return the function that a name, a function or None stands for."""
    if isinstance(given, type) and given in CONSTRAINTS.values():
        given = given()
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


def as_function(graph: Value | None) -> Constraint | None:
    """Return a constraint's graph as a function of primitive ops, as `Weight.constraint` holds it."""
    return None if graph is None else partial(applied, *expand([graph], training=False))
