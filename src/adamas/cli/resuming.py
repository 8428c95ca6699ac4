"""Resuming a run whose pipeline has format 1, with its own recipe, since the defaults would give another."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

import adamas as ad
from adamas.cli.labelled import Labelled
from adamas.cli.tasks import Task
from adamas.data.pipeline import facts, feeding
from adamas.data.pipeline.pipeline import Pipeline
from adamas.destinations import as_path
from adamas.training.checkpoints import checkpoint as checkpoints, resuming


def stored_model(checkpoint: Path) -> ad.Model | None:
    """The checkpoint's model, on the CPU, if the file exists and has a pipeline of format 1."""
    if not (path := as_path(checkpoint, "a checkpoint")).is_file():
        return None
    model = ad.load(path, "cpu")
    return model if model.pipeline and model.pipeline._record()["version"] == 1 else None


def has_scaled_metrics(checkpoint: Path) -> bool:
    """Whether the run's history holds the MAE of the scaled target."""
    return resuming.has_scaled_metrics(checkpoints.read(checkpoint)[1])


def rows_for(pipeline: Pipeline, task: Task, split_by: Sequence[str | None]) -> Labelled:
    """The rows that have a target, with the pipeline's columns and those that the split goes by."""
    aim = pipeline._declared.aim
    dropped = [*task.dropped(facts.given_columns(pipeline)), *(n for n, r in task.roles.items() if r == "id")]
    agrees = {
        "--target": task.target in (None, *aim.target),
        "--weight": task.weight == aim.weight,
        "--balance": task.balance == aim.balance,
        "--task": task.task in ("auto", aim.task),
        "--drop": not set(dropped) & set(pipeline.columns),
        "--type": set(task.roles) <= set(dropped),
    }
    if flag := next((flag for flag, is_same in agrees.items() if not is_same), None):
        raise ad.AdamasError(
            f"Cannot resume: the checkpoint was trained with another {flag}. Give the flags that it had, or "
            "name another --checkpoint to start afresh."
        )
    also = dict.fromkeys(filter(None, split_by), pl.Null())
    table, _ = pipeline._bound(list(task.sources), feeding.for_training, also, task.reading)
    return Labelled(table, aim.target[0])
