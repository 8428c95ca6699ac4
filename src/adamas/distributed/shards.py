"""Making shards on several ranks, each of which transforms its own portion of a table.

The rows of each rank follow those of the rank before. Every function here is collective, also works in a
single process, and belongs inside `group.together`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adamas.arguments import flag
from adamas.data.batches import Batch
from adamas.data.pipeline import feeding
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.rows import Pass
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards import temporary, writing
from adamas.data.shards.shards import Shards
from adamas.data.shards.store import MappedStore
from adamas.distributed import pipelines
from adamas.distributed.portion import Portion
from adamas.distributed.shard_exchange import pool_rows
from adamas.distributed.world import world
from adamas.errors import AdamasError
from adamas.process_group import ProcessGroup


def prepare_together(source: Any, folder: Path, pipeline: Pipeline | None, overwrite: bool) -> Shards:
    """Carry out `prepare(..., distributed=True)`."""
    group = world()
    with group.together("preparing shards"):
        overwrite = flag("overwrite", overwrite)
        check_destination(folder, overwrite, group)
        if pipeline is None:
            raise AdamasError("With distributed=True, prepare takes files and their fitted pipeline.")
        Preprocessing.of(pipeline)  # This refuses anything but a fitted pipeline.
        division = pipelines.division_for(pipeline, source, group)
        table = pipelines.training_rows(pipeline, source, None, division)
        write_table(Portion(table, group), pipeline, folder, overwrite)
    return Shards(folder)


def check_destination(folder: Path, overwrite: bool, group: ProcessGroup) -> None:
    """Raise, before any rows are read, unless all ranks can write shards to the same `folder`."""
    topic = "checking the folder for shards"
    group.on_first(topic, lambda: writing.check_destination(folder, overwrite))
    if group.count > 1:
        group.agree(topic, {"folders for the shards": folder.name})
        with _shared_draft(folder, group):
            pass


def write_table(rows: Portion, pipeline: Pipeline, folder: Path, overwrite: bool) -> None:
    """Transform every rank's portion, and write them all as one folder of shards."""
    group, transformation = rows.ranks, _Transformation(rows, pipeline)
    with _shared_draft(folder, group) as draft:
        parts = group.on_each(
            "writing shards", lambda: draft.write_part(group.rank, transformation.batches())
        )
        transformation.warn()  # A warning may be set to raise, so this comes before the folder does.
        group.on_first("joining shards", lambda: draft.commit(parts, Preprocessing.of(pipeline), overwrite))


def spool_table(rows: Portion, pipeline: Pipeline, check: temporary.Check) -> MappedStore:
    """Transform and check every rank's portion, and give each rank all the rows in temporary files."""
    if rows.ranks.count == 1:
        with rows.numbering():
            return temporary.spool_table(rows.table, pipeline, check)
    transformation = _Transformation(rows, pipeline)
    batches, preprocessing = transformation.batches(check), Preprocessing.of(pipeline)
    return pool_rows(batches, transformation.arrays, preprocessing, rows.ranks, transformation.warn)


class _Transformation:
    """One pass of a pipeline over this rank's portion, whose warnings are merged with the other ranks'."""

    def __init__(self, rows: Portion, pipeline: Pipeline) -> None:
        self._rows, self._whole = rows, Pass()
        self._table, self._flow = pipeline._bound(rows.table, feeding.for_training)
        self.arrays = feeding.arrays_in_a_batch(self._flow)

    def batches(self, check: temporary.Check = lambda _: None) -> Iterator[Batch]:
        with self._rows.numbering():
            yield from temporary.checked(feeding.noted_batches(self._flow, self._table, self._whole), check)

    def warn(self) -> None:
        ranks, whole = self._rows.ranks, self._whole
        for theirs in ranks.gather("counting what to warn of", whole.notes())[1:]:
            whole.add_notes(theirs)
        if ranks.rank == 0:
            whole.warn()


@contextmanager
def _shared_draft(folder: Path, group: ProcessGroup) -> Iterator[writing.Draft]:
    """Create a draft that all ranks can see. Each discards it at the end, as any may be the last to write."""
    name = group.gather("naming a draft of shards", writing.Draft(folder).path.name)[0]
    draft = writing.Draft(folder, name)
    try:
        with group.together("writing a draft of shards"):
            if group.rank == 0:
                draft.create()
            group.gather("making a draft of shards", None)
            is_visible = group.gather("looking for a draft of shards", os.path.isdir(draft.path))  # noqa: PTH112
            if not all(is_visible):
                group.refuse(
                    f"Cannot write shards to {folder}: rank {is_visible.index(False)} does not see what rank "
                    "0 writes there. Name a folder on a file system that all ranks share."
                )
            yield draft
    finally:
        draft.discard()
