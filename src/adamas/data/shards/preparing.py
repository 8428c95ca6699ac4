"""`prepare`, which makes shards from a table or from a user's batches."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.arguments import flag, strict
from adamas.data import batches
from adamas.data.batches import Array, Batch, leaves, map_arrays
from adamas.data.numbers import numeric
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.manifest import MAX_ARRAYS
from adamas.data.shards.shards import Shards
from adamas.data.shards.writing import check_destination, write
from adamas.data.tables import is_table
from adamas.destinations import as_path
from adamas.errors import AdamasError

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
    """Transform data once, and write it as memory-mapped shards to train from.

    Args:
        source: A table or its files. With no pipeline, it is an iterable of batches `(x,)`, `(x, y)`
            or `(x, y, weights)`, or a function that returns one.
        folder: The folder to make. It appears only once it is complete.
        pipeline: The fitted pipeline that transforms the table. It is stored with the shards.
        overwrite: Whether to replace shards that are in `folder`. Other files are never replaced.
        distributed: Whether the ranks of an MPI job share out the files. All must pass the same arguments.

    Returns:
        The new `Shards`.

    Example:
        >>> shards = ad.data.prepare([(np.zeros((100, 3)), np.ones(100))], "rows")
        >>> len(shards)
        100
    """
    path = Path(os.path.realpath(as_path(folder, "a folder")))
    if flag("distributed", distributed):
        from adamas.distributed.shards import prepare_together

        return prepare_together(source, path, pipeline, overwrite)
    overwrite = flag("overwrite", overwrite)
    check_destination(path, overwrite)
    if pipeline is not None:
        preprocessing = Preprocessing.of(pipeline)  # This refuses anything but a fitted pipeline.
        assert preprocessing.core is not None
        write(preprocessing.core.bind_for_training(source).training_batches(), preprocessing, path, overwrite)
    elif not is_table(source) and (batches.is_stream(source) or isinstance(source, list)):
        write(_checked_batches(source), Preprocessing(), path, overwrite)
    else:
        raise AdamasError("prepare takes a table and its fitted pipeline, or an iterable of batches (x, y).")
    return Shards(path)


def _checked_batches(stream: Any) -> Iterator[Batch]:
    """Yield copies of a user's batches that have rows, in the types that are stored."""
    first = None
    for number, item in enumerate(batches.iterate(stream)):
        # A bare array is more likely a mistake than data without targets.
        parts = batches.unpack(item, number, needs_y=not isinstance(item, tuple))
        try:
            batch = _copy_batch(*parts)
        except AdamasError as error:
            raise AdamasError(f"In batch {number}: {error}") from None
        if len(batch):
            first = first or batch[:1]
            batches.check_same_layout(first, batch, number)
            yield batch


def _copy_batch(x: Any, y: Any, weights: Any) -> Batch:
    if weights is not None:
        weights = _copy_array("weights", weights, np.float64)
    batch = Batch(_copy_arrays("x", x), None if y is None else _copy_arrays("y", y), weights)
    lengths = {len(array) for array in batch.arrays}
    if len(lengths) > 1:
        raise AdamasError(f"its arrays must have the same number of rows, but have {sorted(lengths)}.")
    if not leaves(batch.x) or (y is not None and not leaves(batch.y)) or len(batch.arrays) > MAX_ARRAYS:
        raise AdamasError(f"it must have an x and a y, or None for y, and at most {MAX_ARRAYS} arrays.")
    return batch


def _copy_arrays(name: str, value: Any) -> Any:
    """Copy x or y. A list of arrays is several inputs or targets, and any other list is the rows of one."""
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        raise AdamasError(f"the keys of {name} must be text.")
    is_several = isinstance(value, list | tuple) and value and all(getattr(item, "ndim", 0) for item in value)
    if isinstance(value, Mapping) or is_several:
        return map_arrays(value, lambda item: _copy_array(name, item, np.float32))
    return _copy_array(name, value, np.float32)


def _copy_array(name: str, value: object, float_type: type) -> Array:
    """Return a checked copy, since the iterable may fill the same array again."""
    array = numeric(name, value)
    if not array.ndim or 0 in array.shape[1:]:
        raise AdamasError(f"{name} must be an array of rows, but has shape {array.shape}.")
    if array.dtype.kind != "f":
        return np.array(array, order="C")
    with np.errstate(over="ignore"):
        array = np.array(array, float_type, order="C")
    is_finite = np.isfinite(array)
    if not is_finite.all():
        row = np.unravel_index(is_finite.argmin(), array.shape)[0]
        raise AdamasError(f"row {row} of {name} holds a value that is not finite in float32.")
    return array
