"""The earlier interface, over the present one, until its callers have moved."""

from adamas.training.metrics.accumulators import add_in_order

added = add_in_order
