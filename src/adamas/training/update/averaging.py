"""The moving average of a weight: updating it, and exchanging it with the weight's trained value.

All of its state is in moments, so a snapshot, a checkpoint or a pickle may be taken on either side of an
exchange.
"""

from adamas.graph import ops
from adamas.graph.value import Value, constant
from adamas.nn.weights import Weight
from adamas.tracing.requirements import largest
from adamas.tracing.trace import Trace
from adamas.training.update.accumulation import if_due
from adamas.training.update.gradients import Gradient
from adamas.training.update.moments import Moment, Moments


def update(
    trace: Trace,
    moments: Moments,
    value: Value,
    gradient: Gradient | None,
    momentum: float,
    is_due: Value | None,
) -> Value:
    """Move the average towards the weight's new value, and return it. The first value starts it.

    If there is a `gradient`, `value` is only the part of the weight that it covers.
    """
    old, status = trace.read(moments[Moment.AVERAGE]), trace.read(moments[Moment.STATUS])
    old = gradient.read(old) if gradient else old
    new = ops.where(status > 0, old + (1 - momentum) * (value - old), value)
    trace.assign(moments[Moment.AVERAGE], if_due(is_due, new, old))
    trace.assign(moments[Moment.STATUS], if_due(is_due, constant(1), status))
    return new


def show(trace: Trace, weight: Weight, moments: Moments) -> None:
    """Set the trained value aside, and put the average in the weight, if there is one."""
    value, average, set_aside, status = _read(trace, weight, moments)
    trace.assign(moments[Moment.SET_ASIDE], ops.where(status > 0, value, set_aside))
    trace.assign(weight, ops.where(status > 0, average, value))
    trace.assign(moments[Moment.STATUS], -ops.abs(status))


def restore_trained(trace: Trace, weight: Weight, moments: Moments) -> None:
    """Undo `show`. A weight that has been set meanwhile keeps its value, and starts a new average."""
    value, average, set_aside, status = _read(trace, weight, moments)
    is_intact = (status < 0) & (largest(ops.where(ops.equal(value, average), 0, 1)) < 1)
    trace.assign(weight, ops.where(is_intact, set_aside, value))
    trace.assign(moments[Moment.STATUS], ops.where(is_intact, 1, ops.relu(status)))


def forget(trace: Trace, weight: Weight, moments: Moments) -> None:
    """Leave the weight as it is, and let its next update start a new average."""
    trace.assign(moments[Moment.STATUS], constant(0))


def _read(trace: Trace, weight: Weight, moments: Moments) -> list[Value]:
    kept = (moments[moment] for moment in (Moment.AVERAGE, Moment.SET_ASIDE, Moment.STATUS))
    return [trace.read(array) for array in (weight, *kept)]
