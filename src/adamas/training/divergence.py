"""What `Trainer.minimize` requires of a loss and its gradients, so that the update is sure to be finite.

Checking the new weights and moments themselves would take a second pass over all of them. But if a gradient's
square is finite and the learning rate is sane, every optimizer's update of finite state is finite too.
"""

from collections.abc import Mapping

from adamas.errors import DivergenceError
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.weights import Weight
from adamas.tracing.requirements import is_finite, largest
from adamas.tracing.trace import Trace

_MAX_GRADIENT = 1e19
_MAX_RATE = 1e11
_MAX_DECAY = 2  # Beyond this, weight decay makes the weights grow.
_MAX_STORED_GRADIENT = 1 << 16


def require_finite_gradients(trace: Trace, loss: Value, gradients: Mapping[Weight, Value]) -> None:
    trace.require(
        is_finite(loss),
        "Training diverged: the loss is not finite. Look for NaN in the data, lower the learning rate, or "
        "scale the inputs and targets.",
        DivergenceError,
    )
    for weight, gradient in gradients.items():
        trace.require(
            _magnitude(gradient) < _MAX_GRADIENT,
            f"Training diverged: the gradient of {weight.name} is NaN or too large. Lower the learning rate, "
            "scale the inputs and targets, and keep sqrt, log and division away from 0, even inside a where.",
            DivergenceError,
        )


def require_sane_rate(trace: Trace, rate: Value, decay: Value) -> None:
    trace.require(
        (rate < _MAX_RATE) & (decay <= _MAX_DECAY),
        "Training diverged: the learning rate or the weight decay is far too large. Lower it.",
        DivergenceError,
    )


def require_finite_constraint(trace: Trace, weight: Weight, constrained: Value) -> None:
    message = (
        f"The constraint of {weight.name} gave a value that is not finite. Keep its divisors away from 0."
    )
    trace.require(is_finite(constrained), message, DivergenceError)


def _magnitude(gradient: Value) -> Value:
    """Return a bound on the absolute value of each element, or one bound for all of them.

    A large gradient is bounded by its operands, so that it need not be stored before the update uses it.
    """
    if gradient.size > _MAX_STORED_GRADIENT or gradient.op == "scatter_add":
        match gradient.op, gradient.inputs:
            case "reshape", (source,):
                return largest(_magnitude(source))
            case "add", (a, b):
                return largest(_magnitude(a)) + largest(_magnitude(b))
            case "scatter_add", (indices, parts):
                return largest(ops.abs(parts)) * indices.size
            case "outer_sum", (a, b) if a.size + b.size < 2 * gradient.size:
                return largest(ops.abs(a)) * largest(ops.abs(b)) * (a.size // a.shape[-1])
    return ops.abs(gradient)
