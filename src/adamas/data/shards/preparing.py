"""Making shards, from a table or from batches."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.arguments import flag, strict
from adamas.data import batches
from adamas.data.batches import Array, Batch, leaves, mapped
from adamas.data.numbers import numeric
from adamas.data.prefetch import Prefetch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards import folder as files
from adamas.data.shards.shards import Shards
from adamas.data.shards.writing import check_destination, write
from adamas.data.tables import is_table
from adamas.destinations import as_path
from adamas.distributed.division import UNDIVIDED
from adamas.distributed.world import world
from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


@strict
def prepare(
    source: Any,
    folder: str | os.PathLike[str],
    pipeline: "Pipeline | None" = None,
    *,
    overwrite: bool = False,
    distributed: bool = False,
) -> Shards:
    """Write a table as its fitted pipeline transforms it, or else an iterable's batches.

    The folder appears only once it is whole. With `distributed`, every rank of a job passes the same files,
    and transforms a share of them.
    """
    path = Path(os.path.realpath(as_path(folder, "a folder")))
    ranks = world() if flag("distributed", distributed) else SINGLE_PROCESS
    with ranks.together("preparing shards"):
        check_destination(path, overwrite := flag("overwrite", overwrite), ranks)
        if pipeline is not None:
            _prepare_table(source, path, pipeline, overwrite, ranks if distributed else None)
        elif distributed:
            raise AdamasError("With distributed=True, prepare takes files and their fitted pipeline.")
        elif is_table(source) or not (batches.is_stream(source) or isinstance(source, list)):
            raise AdamasError(
                "prepare takes a table and its fitted pipeline, or an iterable of batches (x, y)."
            )
        else:
            with Prefetch(_checked(source)) as parts:
                write(parts, Preprocessing(), path, overwrite)
    return Shards(path)


def _prepare_table(
    source: Any, path: Path, pipeline: "Pipeline", overwrite: bool, ranks: ProcessGroup | None
) -> None:
    Preprocessing.of(pipeline)  # It refuses what is no pipeline, and what follows needs Polars.
    from adamas.data.shards.transforming import write_table
    from adamas.distributed.pipelines import division_for, training_rows
    from adamas.distributed.portion import Portion

    division = UNDIVIDED if ranks is None else division_for(pipeline, source, ranks)
    write_table(
        Portion(training_rows(pipeline, source, None, division), division.ranks), pipeline, path, overwrite
    )


def _checked(stream: Any) -> Iterator[Batch]:
    first = None
    for number, item in enumerate(batches.opened(stream)):
        x, y, weights = batches.parts_of(item, number)
        try:
            own = None if weights is None else _stored("weights", weights, np.float64)
            batch = Batch(_arrays("x", x), _arrays("y", y), own)
            if len(lengths := {len(array) for array in batch.arrays}) > 1:
                raise AdamasError(
                    f"its arrays must have the same number of rows, but have {sorted(lengths)}."
                )
            if not (leaves(batch.x) and leaves(batch.y)) or len(batch.arrays) > files.MAX_ARRAYS:
                raise AdamasError(f"it must have an x and a y, and at most {files.MAX_ARRAYS} arrays.")
        except AdamasError as error:
            raise AdamasError(f"In batch {number}: {error}") from None
        if len(batch):
            batches.check_alike(first := first or batch[:1], batch, number)
            yield batch


def _arrays(name: str, given: Any) -> Any:
    """A list is several inputs if it holds arrays, and else rows."""
    is_several = isinstance(given, list | tuple) and all(getattr(each, "ndim", 0) for each in given)
    if isinstance(given, Mapping) and not all(isinstance(key, str) for key in given):
        raise AdamasError(f"the keys of {name} must be text.")
    if isinstance(given, Mapping) or (is_several and given):
        return mapped(given, lambda each: _stored(name, each, np.float32))
    return _stored(name, given, np.float32)


def _stored(name: str, given: object, floats: type) -> Array:
    """A copy, since the iterable may fill the same array again."""
    array = numeric(name, given)
    if not array.ndim or 0 in array.shape[1:]:
        raise AdamasError(f"{name} must be an array of rows, but has shape {array.shape}.")
    with np.errstate(over="ignore"):
        array = np.array(array, floats if array.dtype.kind == "f" else None, order="C")
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        row = np.unravel_index(is_finite.argmin(), array.shape)[0]
        raise AdamasError(f"row {row} of {name} holds a value that is not finite in float32.")
    return array
