"""Gradient accumulation: one update from a *group* of batches.

Every batch runs the same step. It computes the update from the group's mean gradient so far, and all but the
last batch keep the old values instead. So one native call can run many groups, and can stop anywhere.
"""

from dataclasses import replace

from adamas.graph import ops
from adamas.graph.value import Value, constant
from adamas.tracing.requirements import largest
from adamas.tracing.trace import Trace
from adamas.training.update.gradients import DenseGradient, Gradient, as_dense
from adamas.training.update.moments import Moment, Moments


def accumulate(
    trace: Trace, moments: Moments, batch: Gradient | None, rows: Value | int, ends_group: Value
) -> tuple[DenseGradient, Value]:
    """Add a batch's mean gradient to its group. Return the group's mean, and whether to update with it.

    `batch` is None if the batch's loss does not reach the weight.
    """
    gradient = as_dense(batch) if batch else DenseGradient(constant(0), looked_up=constant(0) > 0)

    def add(moment: Moment, earlier: Value, term: Value | int) -> Value:
        trace.assign(moments[moment], ops.where(ends_group, 0, earlier + term))
        return earlier + term

    earlier_sum = gradient.read(trace.read(moments[Moment.GRADIENT_SUM]))
    total = add(Moment.GRADIENT_SUM, earlier_sum, gradient.totals * rows)
    all_rows = add(Moment.ROWS, trace.read(moments[Moment.ROWS]), rows)
    in_batch = 1 if gradient.looked_up is None else ops.where(gradient.looked_up, 1, 0)
    reached = add(Moment.REACHED, trace.read(moments[Moment.REACHED]), in_batch)
    mean = total * ops.where(all_rows > 0, 1 / all_rows, 0)
    group = replace(gradient, totals=mean, looked_up=reached > 0 if reached.shape else None)
    return group, ends_group & (largest(reached) > 0)


def if_due(is_due: Value | None, new: Value, old: Value) -> Value:
    """Return `new` in a step that updates the weights, and else `old`. With None, every step does."""
    return new if is_due is None else ops.where(is_due, new, old)
