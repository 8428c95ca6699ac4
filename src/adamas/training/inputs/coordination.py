"""The steps of opening a fit's data that the ranks of an MPI job would take together.

These classes serve a single process. `adamas.distributed.inputs` has their subclasses for ranks.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from adamas.data.shards.store import ShardStore
from adamas.data.shards.temporary import Check, spool_table
from adamas.training.inputs.examples import Examples, check_input_values
from adamas.training.inputs.shard_feed import ShardRows
from adamas.training.inputs.weighting import WeightMeans

if TYPE_CHECKING:
    import polars as pl

    from adamas.data.pipeline.core import PipelineCore

Result = TypeVar("Result")


@dataclass
class TrainingTable:
    """The rows of a table that this process reads, and the pipeline that transforms them."""

    pipeline: "PipelineCore"
    rows: "pl.LazyFrame"

    def to_shards(self, check: Check) -> ShardStore:
        """Transform the whole table into temporary shards. `check` sees each batch made by this process."""
        from adamas.data.pipeline.pipeline import pipeline_of  # It needs Polars.

        return spool_table(self.rows, pipeline_of(self.pipeline), check)

    def refit(self, subset: "pl.LazyFrame") -> None:
        """Learn the pipeline's statistics again, from a subset of `rows`."""
        self.pipeline = self.pipeline.refit(subset)

    def first_stored_row(self, own_count: int) -> int:
        """Return where this process's `own_count` transformed rows start in the shards."""
        return 0


class Coordinator:
    """Opens data in a single process. A `topic` says what is being done, for the errors of ranks."""

    def agree(self, topic: str, name: str, value: str) -> None:
        """Raise unless every process has this value for the setting called `name`."""

    def common(self, topic: str, value: Result) -> Result:
        """Return the first process's value."""
        return value

    def once(self, topic: str, work: Callable[[], Result]) -> Result:
        """Run `work` in the first process only, and return its result."""
        return work()

    def sharing_errors(self, topic: str) -> AbstractContextManager[None]:
        """Return a context in which one process's error is raised in all."""
        return nullcontext()

    def check_arrays(self, examples: Examples) -> None:
        """Check the values of every row's inputs."""
        check_input_values(examples, range(len(examples)))

    def check_shards(self, shards: ShardRows) -> WeightMeans:
        """Check every row, and measure the weights in the same pass."""
        return WeightMeans(shards.in_order())

    def open_table(self, pipeline: "PipelineCore", source: object) -> TrainingTable:
        return TrainingTable(pipeline, pipeline.bind_for_training(source).table)
