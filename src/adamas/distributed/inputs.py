"""Opening a fit's data on ranks: comparing what they were given, and sharing out the work."""

import mmap
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from adamas.data.batches import Array
from adamas.data.shards.store import ShardStore
from adamas.data.shards.temporary import Check
from adamas.distributed.division import Division
from adamas.process_group import ProcessGroup
from adamas.training.inputs.coordination import Coordinator, Result, TrainingTable
from adamas.training.inputs.digests import Digester, digest
from adamas.training.inputs.examples import Examples, check_input_values
from adamas.training.inputs.opening import TrainingData
from adamas.training.inputs.shard_feed import ShardRows
from adamas.training.inputs.weighting import WeightMeans

if TYPE_CHECKING:
    import polars as pl

    from adamas.data.pipeline.core import PipelineCore

_SAMPLED_ROWS = 256


class RankCoordinator(Coordinator):
    """Every rank must call the same methods in the same order."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group

    def agree(self, topic: str, name: str, value: str) -> None:
        self._group.agree(topic, {name: value})

    def common(self, topic: str, value: Result) -> Result:
        return self._group.gather(topic, value)[0]

    def once(self, topic: str, work: Callable[[], Result]) -> Result:
        return self._group.on_first(topic, work)

    def sharing_errors(self, topic: str) -> AbstractContextManager[None]:
        return self._group.together(topic)

    def check_arrays(self, examples: Examples) -> None:
        """Check only this rank's share, since the inputs may be a large mapped file."""
        rows = Division(self._group).of_rows(len(examples))
        self._group.on_each("checking arrays", lambda: check_input_values(examples, rows))

    def check_shards(self, shards: ShardRows) -> WeightMeans:
        group = self._group

        def verify() -> None:
            if shards.store.is_trusted:
                deque(shards.store.verified(), maxlen=0)

        if group.count > 1:  # A digest cannot be shared out. A single rank verifies it as it checks the rows.
            group.on_first("verifying shards", verify)
        total = WeightMeans()
        for means in group.gather("checking shards", WeightMeans(shards.in_order(group.rank, group.count))):
            total.merge(means)
        return total

    def open_table(self, pipeline: "PipelineCore", source: object) -> TrainingTable:
        return _TablePortion(pipeline, source, self._group)

    def quick_digests(self, data: TrainingData) -> dict[str, str]:
        """Return digests with which the ranks can compare their data, without each reading all of it."""
        return data.digests(_QuickDigester(self._group))


class _TablePortion(TrainingTable):
    """One rank's consecutive rows of a table. Its imports are local because they need Polars."""

    def __init__(self, pipeline: "PipelineCore", source: object, group: ProcessGroup) -> None:
        from adamas.distributed.pipelines import portion_of

        self._portion, self._group = portion_of(pipeline, source, group), group
        super().__init__(pipeline, self._portion.table)

    def to_shards(self, check: Check) -> ShardStore:
        from adamas.data.pipeline.pipeline import pipeline_of
        from adamas.distributed.shards import spool_table

        return spool_table(self._portion, pipeline_of(self.pipeline), check)

    def refit(self, subset: "pl.LazyFrame") -> None:
        from adamas.distributed.pipelines import refit
        from adamas.distributed.portion import Portion

        self.pipeline = refit(self.pipeline, Portion(subset, self._group, self._portion.number_of(0)))

    def first_stored_row(self, own_count: int) -> int:
        return sum(self._group.gather("counting transformed rows", own_count)[: self._group.rank])


class _QuickDigester(Digester):
    """Uses CRC-32, since ranks differ only by mistake, and reads only a sample of mapped inputs."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group

    def of_arrays(self, arrays: Sequence[Array | None], *, inputs: Sequence[Array] = ()) -> str:
        # Targets and weights are compared in full: every rank has already read them, to check them.
        compared = [*map(self._sample_if_mapped, inputs), *arrays]
        return digest([None if array is None else _checksum(array) for array in compared])

    def of_store(self, store: ShardStore) -> str | None:
        """Temporary shards give None. The ranks made those together, and need not compare them."""
        return store.written_digest

    def _sample_if_mapped(self, array: Array) -> Array:
        if not any(self._group.gather("looking for mapped files", _is_mapped(array))):
            return array
        return array[np.linspace(0, len(array) - 1, min(len(array), _SAMPLED_ROWS)).astype(np.intp)]


def _checksum(array: Array) -> list[object]:
    return [array.dtype.name, array.shape, zlib.crc32(array.reshape(-1).view("u1").data)]


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)
