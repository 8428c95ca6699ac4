"""Resuming a checkpoint whose pipeline has format 1.

Its pipeline, split and network were chosen by other rules, so they are taken from the file. A checkpoint of
the present format needs none of this, since the same flags make the same choices again.
"""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

import adamas as ad
from adamas.auto.labelled import LabelledRows, labelled_rows
from adamas.auto.task import Holdout, LearningTask
from adamas.data.pipeline.pipeline import Pipeline, core_of
from adamas.data.summary import summarize
from adamas.destinations import as_path
from adamas.training.checkpoints import checkpoint as checkpoint_file


@dataclass(frozen=True)
class EarlierRun:
    model: ad.Model
    is_mae_scaled: bool
    """Whether its history holds the MAE of the standardised target, and not in the target's units."""


def find_earlier_run(checkpoint: Path) -> EarlierRun | None:
    """Return the checkpoint's run, with its model on the CPU, if it exists and its pipeline has format 1."""
    path = as_path(checkpoint, "a checkpoint")
    if not path.is_file():
        return None
    model = ad.load(path, "cpu")
    if not model.pipeline or core_of(model.pipeline).version != 1:
        return None
    _, saved = checkpoint_file.read(path)
    return EarlierRun(model, saved is not None and saved.has_scaled_metrics)


def rows_to_resume(pipeline: Pipeline, task: LearningTask, holdout: Holdout) -> LabelledRows:
    """Check that the task is the stored pipeline's, and read the columns that it and the split need."""
    core = core_of(pipeline)
    target = core.spec.target
    dropped = {*task.dropped_columns(core.training_columns)}
    dropped |= {name for name, role in task.roles.items() if role == "id"}
    agreements = {
        "--target": task.target in (None, *target.columns),
        "--weight": task.weight == target.weight,
        "--balance": task.balance == target.balance,
        "--task": task.kind in ("auto", target.task),
        "--drop": dropped.isdisjoint(pipeline.columns),
        "--type": dropped.issuperset(task.roles),
    }
    for flag, agrees in agreements.items():
        if not agrees:
            raise ad.AdamasError(
                f"Cannot resume: the checkpoint was trained with another {flag}. Give the flags that it had, "
                "or name another --checkpoint to start afresh."
            )
    split_columns = {name: pl.Null() for name in (holdout.group, holdout.time) if name}
    table = core.bind_for_training(list(task.sources), split_columns, task.read_options).table
    return labelled_rows(table, target.columns[0], summarize(table.only(target.columns), find_repeats=False))
