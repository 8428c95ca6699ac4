"""Turning a task's sources into training, validation and test rows that are ready for `fit`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adamas.auto.analysis import choose_pipeline
from adamas.auto.labelled import read_for_pipeline
from adamas.auto.resuming import EarlierRun, rows_to_resume
from adamas.auto.task import RANDOM_FIFTH, Holdout, LearningTask
from adamas.data.pipeline.pipeline import Pipeline, core_of
from adamas.data.pipeline.versions import same_encoding
from adamas.data.shards.flight.addresses import is_served
from adamas.data.shards.folder import is_shards
from adamas.data.shards.shards import Shards, from_store
from adamas.data.shards.store import MappedStore
from adamas.data.shards.temporary import spool_table
from adamas.data.splits.stratified import check_share
from adamas.data.splits.tables import split, split_at_random
from adamas.data.tables.row_order import ordered
from adamas.errors import AdamasError, RowError, renumbering_rows

Sides = tuple[MappedStore, MappedStore]
"""The transformed training rows and validation rows."""


@dataclass(frozen=True)
class TrainingData:
    train: Shards
    validation: Shards | float
    """The held-out rows, or the share of `train` that `fit` should hold out."""

    @property
    def pipeline(self) -> Pipeline:
        """The fitted pipeline that made the rows."""
        assert self.train.pipeline is not None
        return self.train.pipeline

    @property
    def rows(self) -> int:
        """The number of rows that are trained on."""
        if isinstance(self.validation, Shards):
            return len(self.train)
        return max(len(self.train) - round(len(self.train) * self.validation), 1)


def load_training_data(
    task: LearningTask,
    holdout: Holdout = RANDOM_FIFTH,
    seed: int = 0,
    earlier: EarlierRun | None = None,
    run_split: Callable[[Callable[[], Sides]], Sides] = operator.call,
) -> TrainingData:
    """Open the task's shards. Or else choose a pipeline, split the rows, fit it and transform both sides.

    `run_split` calls the function that does the latter. A job of several processes passes one that calls it
    in only one of them, and sends the others its rows.
    """
    check_share(holdout.share, seed)
    shards = _open_shards(task.sources)
    if shards is None:
        pipeline = earlier.model.pipeline if earlier else None
        train, validation = run_split(lambda: _split_and_transform(task, holdout, seed, pipeline))
        return TrainingData(from_store(train), from_store(validation))
    if task.has_choices or task.roles or holdout.group or holdout.time:
        raise AdamasError(
            "Shards take no flags for tables or images. Their columns were settled when they were prepared."
        )
    if shards.pipeline is None:
        raise AdamasError(f"{shards} were made of arrays, with no pipeline. Train on them from Python.")
    return TrainingData(shards, holdout.share)


def load_test_data(sources: Sequence[Any], pipeline: Pipeline, read_options: Mapping[str, Any]) -> Shards:
    """Read and transform rows to score. Call this before training, so that a mistake in them costs none."""
    shards = _open_shards(sources)
    if shards is not None:
        if not (
            shards.pipeline and same_encoding(core_of(shards.pipeline).to_json(), core_of(pipeline).to_json())
        ):
            raise AdamasError(f"{shards} were made by another pipeline. Prepare them with --pipeline.")
        return shards
    try:
        rows = read_for_pipeline(sources, pipeline, read_options)
        with renumbering_rows(rows.original_row):
            return from_store(spool_table(rows.table, pipeline))
    except AdamasError as error:
        raise AdamasError(f"In the test data: {error}") from None


def _open_shards(sources: Sequence[Any]) -> Shards | None:
    """Open the sources if they are one folder of shards, or the addresses of its servers."""
    if any(map(is_served, sources)):
        return Shards(list(sources))
    return Shards(sources[0]) if len(sources) == 1 and is_shards(sources[0]) else None


def _split_and_transform(task: LearningTask, holdout: Holdout, seed: int, fitted: Pipeline | None) -> Sides:
    """Return the training and the validation rows. A `fitted` pipeline is that of an earlier run."""
    if fitted is None:
        choice = choose_pipeline(task, holdout)
        rows, pipeline, features = choice.rows, choice.pipeline, choice.features
    else:
        rows, pipeline, features = rows_to_resume(fitted, task, holdout), fitted, None
    table = ordered(rows.table)
    if holdout.group or holdout.time:
        train, validation = split(table, holdout.share, group=holdout.group, time=holdout.time, seed=seed)
    else:
        target = core_of(pipeline).spec.target
        train, validation = split_at_random(
            table,
            holdout.share,
            seed,
            stratify=target.columns[0] if target.task == "classification" else None,
            features=features,
            target=target.columns[0],
            split_copies=fitted is not None,  # Such a run's split did not keep copies of a row together.
        )
    try:
        trained = fitted or pipeline.fit(train)
        return spool_table(train, trained), spool_table(validation, trained)
    except RowError:
        # The row's index within one side is of no use, so meet the same mistake again in the whole table.
        with renumbering_rows(rows.original_row):
            spool_table(table, fitted or pipeline.fit(table))
        raise
