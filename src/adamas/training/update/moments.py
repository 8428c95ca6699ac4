"""The arrays that an optimizer keeps for each weight. All are called moments, and all start as zeros."""

from collections.abc import Iterable
from enum import Enum, auto

from adamas.graph.value import Shape
from adamas.nn.optimization.optimizers import Optimizer
from adamas.nn.weights import Weight


class Moment(Enum):
    """The moments that follow those of the optimizer's formula, which are numbered instead."""

    GRADIENT_SUM = auto()
    """The sum of the gradients of the group's batches so far, each times its number of rows."""
    ROWS = auto()
    """How many rows those batches have had."""
    REACHED = auto()
    """Positive if any of their losses reached the weight. A sparse table has a number for each entry."""
    AVERAGE = auto()
    SET_ASIDE = auto()
    """The weight's trained value, while the weight itself holds the average."""
    STATUS = auto()
    """0 if there is no average yet, 1 during training, and -1 while the weight holds the average."""


Moments = dict[int | Moment, Weight]


def moment_shapes(
    optimizer: Optimizer, shape: Shape, *, is_sparse: bool = False, is_statistic: bool = False
) -> dict[int | Moment, Shape]:
    """Return the shape of each moment of a weight, in the order in which checkpoints store them."""
    shapes: dict[int | Moment, Shape] = {}
    if not is_statistic:
        shapes |= dict.fromkeys(range(optimizer.moments), shape)
        if optimizer.gradient_accumulation_steps:
            shapes |= {Moment.GRADIENT_SUM: shape, Moment.ROWS: ()}
            shapes[Moment.REACHED] = (shape[0], 1) if is_sparse else ()
    if optimizer.use_ema:
        shapes |= {Moment.AVERAGE: shape, Moment.SET_ASIDE: shape, Moment.STATUS: ()}
    return shapes


def copies_of_weights(optimizer: Optimizer) -> int:
    """Return how many of a weight's moments are as large as the weight."""
    return sum(map(bool, moment_shapes(optimizer, (1,)).values()))


def weights_with_state(weights: Iterable[Weight]) -> list[Weight]:
    """Return the weights that may need moments: the trainable ones, and the running statistics."""
    return [weight for weight in weights if weight.trainable or weight.mass is not None]
