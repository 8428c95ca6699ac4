"""Regularizers: functions from a weight, or from a layer's output, to a penalty that is added to the loss."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TypeAlias

from adamas.arguments import number, one_of, strict
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Shape, Value
from adamas.nn.network import any_weight, check_weight_function
from adamas.nn.user_code import as_scalar, trace

Regularizer: TypeAlias = Callable[[Value], Value]
RegularizerLike: TypeAlias = str | Regularizer | None


@dataclass(frozen=True)
class _Norms:
    """A weighted sum of the L1 norm and the squared L2 norm. A subclass has a field for either or both."""

    def __post_init__(self) -> None:
        for field in fields(self):
            number(field.name, getattr(self, field.name), 0)

    def __call__(self, x: Value) -> Value:
        """Return the penalty of an array of any shape, which is one number."""
        l1, l2 = getattr(self, "l1", 0), getattr(self, "l2", 0)
        if l1 and l2:
            return ops.sum(l1 * ops.abs(x) + l2 * ops.square(x))
        return l1 * ops.sum(ops.abs(x)) if l1 else l2 * ops.sum(ops.square(x))


@strict
@dataclass(frozen=True)
class L1(_Norms):
    """The regularizer `l1 * sum(abs(x))`, which drives weights to 0. The name "l1" stands for `L1()`.

    Args:
        l1: The factor.

    Example:
        >>> print(ad.L1(0.5)(ad.tensor([3, -4])).numpy())
        3.5
    """

    l1: float = 0.01


@strict
@dataclass(frozen=True)
class L2(_Norms):
    """The regularizer `l2 * sum(x ** 2)`, which keeps weights small. The name "l2" stands for `L2()`.

    Args:
        l2: The factor. As in Keras, it is not halved.

    Example:
        >>> layer = ad.Dense(1, kernel_initializer=2.0, kernel_regularizer=ad.L2(0.25))
        >>> ad.Sequential([ad.Input((3,)), layer]).evaluate([[0, 0, 0]], [0], loss="mse")
        {'loss': 3.0}
    """

    l2: float = 0.01


@strict
@dataclass(frozen=True)
class L1L2(_Norms):
    """The sum of the regularizers `L1` and `L2`. The name "l1_l2" stands for `L1L2(0.01, 0.01)`.

    Args:
        l1: The factor of `sum(abs(x))`.
        l2: The factor of `sum(x ** 2)`.

    Example:
        >>> print(ad.L1L2(0.5, 0.25)(ad.tensor([3, -4])).numpy())
        9.75
    """

    l1: float = 0.0
    l2: float = 0.0


_BY_NAME: dict[str, Regularizer] = {"l1": L1(), "l2": L2(), "l1_l2": L1L2(0.01, 0.01)}


def resolve_regularizer(given: RegularizerLike) -> Regularizer | None:
    """Return the function that a name, a function or None stands for."""
    if isinstance(given, type):
        raise AdamasError(f"A regularizer is an object, such as L2(1e-4), but is the class {given.__name__}.")
    if given is None or callable(given):
        return given
    return one_of("regularizer", given, _BY_NAME, ["one such as L2(1e-4)", "a function of adamas.ops"])


def penalty(regularizer: Regularizer, x: Value) -> Value:
    """Return the regularizer's penalty on `x`, which must be one number."""
    result = trace("regularizer", regularizer, x)
    return as_scalar(result, "A regularizer must return one number, but returned")


def regularizer_graph(given: RegularizerLike, shape: Shape) -> Value | None:
    """Trace a regularizer for a weight of this shape, as `WeightSpec.regularizer` holds it."""
    if (regularizer := resolve_regularizer(given)) is None:
        return None
    return check_weight_function("regularizer", penalty(regularizer, any_weight(shape)), shape)
