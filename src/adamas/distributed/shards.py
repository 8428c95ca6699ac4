"""Making shards on several ranks, each of which transforms its own portion of a table.

The rows of each rank follow those of the rank before. Every function here is collective, also works in a
single process, and belongs inside `group.together`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from adamas.arguments import flag
from adamas.data.batches import Batch
from adamas.data.pipeline.chunk import RowWarnings
from adamas.data.pipeline.pipeline import Pipeline, core_of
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
        core = core_of(pipeline)
        table = pipelines.training_rows(core, source, None, pipelines.division_for(core, source, group))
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
    group, warnings = rows.ranks, RowWarnings()
    batches = _renumbered(core_of(pipeline).bind_for_training(rows.table).training_batches(warnings), rows)
    with _shared_draft(folder, group) as draft:
        parts = group.on_each("writing shards", lambda: draft.write_part(group.rank, batches))
        pipelines.emit_warnings(warnings, group)  # A warning may be set to raise, so it precedes the commit.
        group.on_first("joining shards", lambda: draft.commit(parts, Preprocessing.of(pipeline), overwrite))


def spool_table(rows: Portion, pipeline: Pipeline, check: temporary.Check) -> MappedStore:
    """Transform and check every rank's portion, and give each rank all the rows in temporary files."""
    group, warnings = rows.ranks, RowWarnings()
    if group.count == 1:
        with rows.numbering():
            return temporary.spool_table(rows.table, pipeline, check)
    bound = core_of(pipeline).bind_for_training(rows.table)
    batches = _renumbered(temporary.checked(bound.training_batches(warnings), check), rows)
    warn = partial(pipelines.emit_warnings, warnings, group)
    return pool_rows(batches, bound.arrays_per_batch, Preprocessing.of(pipeline), group, warn)


def _renumbered(batches: Iterator[Batch], rows: Portion) -> Iterator[Batch]:
    """Pass batches on, and give a row that an error names its number in the whole table."""
    with rows.numbering():
        yield from batches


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
