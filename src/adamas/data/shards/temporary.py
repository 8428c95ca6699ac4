"""Keeping transformed rows in temporary files, so that a table is parsed once and not in every epoch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, BinaryIO

from adamas.data.batches import Batch
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.array_files import append_rows, map_rows, open_for_writing
from adamas.data.shards.store import MappedStore, no_rows_error
from adamas.errors import AdamasError

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline

Check = Callable[[Batch], object]
"""A function that raises if a batch is unfit to train on."""


def spool_table(table: object, pipeline: "Pipeline", check: Check | None = None) -> MappedStore:
    """Transform a table with its fitted pipeline, check each batch, and keep the rows as `spool` does."""
    preprocessing = Preprocessing.of(pipeline)
    assert preprocessing.core is not None
    batches = preprocessing.core.bind_for_training(table).training_batches()
    return spool(checked(batches, check) if check else batches, preprocessing)


def checked(batches: Iterator[Batch], check: Check) -> Iterator[Batch]:
    for batch in batches:
        check(batch)
        yield batch


def spool(batches: Iterator[Batch], preprocessing: Preprocessing) -> MappedStore:
    """Write batches to unnamed temporary files, which vanish with the returned store or with the process."""
    files: list[BinaryIO] = []
    rows, layout = 0, None
    with ExitStack() as stack:
        for batch in stack.enter_context(Prefetch(batches)):
            with reporting_temporary_file_errors():
                files = files or [stack.enter_context(open_for_writing()) for _ in batch.arrays]
                append_rows(files, batch)
            rows += len(batch)
            layout = batch
        if layout is None:
            raise no_rows_error()
        with reporting_temporary_file_errors():
            for file in files:
                file.flush()
            shard = map_rows(files, layout, rows)
    return MappedStore([shard], preprocessing)


@contextmanager
def reporting_temporary_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdamasError(
            f"Cannot keep the transformed rows in a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for them, or prepare shards."
        ) from None
