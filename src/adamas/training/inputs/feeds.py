"""The earlier interface, over the present one, until its callers have moved."""

# mypy: ignore-errors
from adamas.training.inputs import array_feed
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.sources import Old

Feed, Part = Old, Examples


def ArrayFeed(examples):  # noqa: N802
    return Old(array_feed.ArrayFeed(examples))
