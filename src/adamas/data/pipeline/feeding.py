"""Old names, until their users have moved."""

# ruff: noqa
# mypy: ignore-errors
from adamas.data.pipeline.batches import BoundTable
from types import SimpleNamespace


def for_training(plan):
    return plan.training_columns()


def for_prediction(plan):
    return plan.prediction_columns()


def arrays_in_a_batch(plan):
    return BoundTable(None, plan).arrays_per_batch


def noted_batches(plan, table, whole):
    return BoundTable(table, plan).training_batches(whole)


def questions(plan, table, also):
    for b in BoundTable(table, plan, also).prediction_batches():
        yield SimpleNamespace(given=b.rows, places=b.valid, x=b.x)
