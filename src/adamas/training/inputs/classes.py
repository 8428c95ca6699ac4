"""The earlier interface, over the present one, until its callers have moved."""

# mypy: ignore-errors
from adamas.training.inputs.array_feed import ArrayFeed


def weighted(examples, class_weight):
    return ArrayFeed(examples, class_weight).training_examples
