"""Telling what kind of data a user passed.

Anything that could be arrays is taken for arrays, unless the model has a pipeline and it could be raw rows.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from adamas.data.batches import is_stream
from adamas.data.pipeline.versions import same_encoding
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.flight.addresses import is_served
from adamas.data.shards.folder import is_shards
from adamas.data.shards.shards import Shards
from adamas.data.shards.store import ShardStore
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN
from adamas.nn.network import Network, Port
from adamas.training.inputs.array_checks import as_rows
from adamas.training.inputs.ragged import is_ragged

_PLAIN_ITEM_TYPES = frozenset([float, int, list, tuple, np.ndarray])


class SourceKind(Enum):
    ARRAYS = auto()
    SHARDS = auto()
    TABLE = auto()
    """Raw rows, files or images, which go through a pipeline."""
    BATCHES = auto()
    """An iterable of batches, or a function that returns one."""


def is_plain_arrays(x: Any, preprocessing: Preprocessing) -> bool:
    """Recognise the commonest forms of arrays in a fraction of a microsecond. False means "not sure"."""
    x_type = type(x)
    if x_type is np.ndarray:
        return x.dtype.names is None
    if x_type is dict:
        return preprocessing.record is None
    return (x_type is list or x_type is tuple) and (not x or type(x[0]) in _PLAIN_ITEM_TYPES)


def source_kind(x: Any, network: Network, preprocessing: Preprocessing) -> SourceKind:
    if isinstance(x, Shards) or is_served(x) or is_shards(x):
        return SourceKind.SHARDS
    if is_table(x):
        is_frame = hasattr(x[0] if isinstance(x, list | tuple) else x, "__array__")
        return SourceKind.ARRAYS if is_frame and preprocessing.record is None else SourceKind.TABLE
    if preprocessing.record is not None and _is_records(x, network):
        return SourceKind.TABLE
    return SourceKind.BATCHES if is_stream(x) else SourceKind.ARRAYS


def _is_records(x: Any, network: Network) -> bool:
    """Return whether `x` is a dictionary of columns, a list of dictionaries or a structured array."""
    if isinstance(x, Mapping):
        are_arrays = all(getattr(value, "ndim", 0) > 1 for value in x.values())
        return not are_arrays or x.keys() != {port.name for port in network.inputs}
    if isinstance(x, list):
        return bool(x) and all(isinstance(row, Mapping) for row in x[:2])
    return isinstance(x, np.ndarray) and x.dtype.names is not None


def labelled_source_kind(
    x: Any, y: object, sample_weight: object, network: Network, preprocessing: Preprocessing, needs_y: bool
) -> SourceKind:
    """Return the kind of data to train or evaluate on. Only arrays have a separate `y` and weights."""
    if y is None:
        kind = _kind_without_y(x, network, preprocessing, needs_y)
        if kind is SourceKind.ARRAYS and not needs_y:
            return kind
        if kind is SourceKind.ARRAYS:
            raise AdamasError(
                "y is missing. Only shards, a table and an iterable of batches (x, y) bring their own."
            )
    else:
        kind = source_kind(x, network, preprocessing)
        if kind is SourceKind.ARRAYS or (kind is SourceKind.BATCHES and hasattr(x, "__getitem__")):
            return SourceKind.ARRAYS
    if y is not None or sample_weight is not None:
        raise AdamasError(
            "Shards, tables and iterables bring their own targets and weights, so y and sample_weight "
            "must be left out. A table's are the columns that Pipeline(target=, weight=) names."
        )
    return kind


def _kind_without_y(x: Any, network: Network, preprocessing: Preprocessing, needs_y: bool) -> SourceKind:
    """Like `source_kind`, but a list of pairs must be batches, and a frame that `needs_y` must be a table."""
    kind = source_kind(x, network, preprocessing)
    if kind is not SourceKind.ARRAYS:
        return kind
    if (
        isinstance(x, list)
        and x
        and isinstance(x[0], list | tuple)
        and (2 if needs_y else 1) <= len(x[0]) <= 3
    ):
        first_inputs = x[0][0]
        is_batch = isinstance(first_inputs, Mapping | list | tuple) or bool(
            getattr(first_inputs, "shape", ())
        )
        is_rows = not needs_y and isinstance(x[0], list) and isinstance(first_inputs, list)
        return SourceKind.BATCHES if is_batch and not is_rows else kind
    return SourceKind.TABLE if needs_y and is_table(x) else kind


def unpack_validation(
    given: Any, network: Network, preprocessing: Preprocessing, has_y: bool
) -> tuple[Any, Any, Any]:
    """Return the `x`, `y` and sample weights in a `validation` argument that is not a share of the rows.

    `has_y` says whether the training data has targets. If not, the argument may be a bare `x`.
    """
    if not has_y:
        is_tuple = isinstance(given, tuple) and 0 < len(given) <= 3 and (*given, None)[1] is None
        x, _, weights, *_ = (*given, None, None) if is_tuple else (given, None, None)
        return x, None, weights
    if isinstance(given, tuple | list) and len(given) in (2, 3):
        # Two or three files, records or batches are not (x, y) or (x, y, weights).
        is_arrays = source_kind(given, network, preprocessing) is SourceKind.ARRAYS
        if is_arrays and not _is_list_of_batches(given, network):
            return given[0], given[1], given[2] if len(given) == 3 else None
    if _kind_without_y(given, network, preprocessing, needs_y=True) is SourceKind.ARRAYS:
        raise AdamasError(
            "validation must be a share of the rows, (x, y), (x, y, weights), a table, shards or an "
            f"iterable of batches, but is a {type(given).__name__}."
        )
    return given, None, None


def _is_list_of_batches(given: Any, network: Network) -> bool:
    return isinstance(given, list) and all(is_batch_tuple(item, network) and len(item) > 1 for item in given)


def is_batch_tuple(item: object, network: Network) -> bool:
    """Return whether `item` is `(x,)`, `(x, y)` or `(x, y, weights)`, and not a list of rows or inputs."""
    if not isinstance(item, list | tuple) or not 1 <= len(item) <= 3:
        return False
    x, ports = item[0], network.inputs
    if isinstance(x, Mapping):
        return True
    if len(ports) == 1:
        return _has_rows_axis(x, ports[0])
    return isinstance(x, list | tuple) and len(x) == len(ports) and all(map(_has_rows_axis, x, ports))


def _has_rows_axis(x: object, port: Port) -> bool:
    try:
        _, is_bare = as_rows("x", x, port.value.shape)
    except AdamasError:
        return port.value.shape[1:2] == (UNKNOWN,) and is_ragged(x)
    return not is_bare


def refuse_raw_table(x: object, preprocessing: Preprocessing) -> None:
    """Raise if a single batch is a table and the model has a pipeline, which that batch would skip."""
    if preprocessing.record is not None and type(x) is not np.ndarray and is_table(x):
        raise AdamasError(
            "x is a table, but single batches go straight to the network, past the model's pipeline. Pass "
            "the files or the whole table, or else give what model.pipeline.arrays makes of each batch."
        )


def open_store(x: Any, preprocessing: Preprocessing) -> ShardStore:
    """Open shards, given as an object, a folder or addresses. They must be encoded as the model expects."""
    shards = x if isinstance(x, Shards) else Shards(x)
    stored = shards._store.preprocessing
    if preprocessing.record and stored.record and not same_encoding(stored.record, preprocessing.record):
        raise AdamasError(
            f"{shards} were made by another pipeline than the model's, so their numbers mean other things. "
            "Prepare them with the same fitted pipeline: model.pipeline (adamas prepare --pipeline)."
        )
    # Labels that have nothing in common are a new task, and not the same classes in another order.
    shares_a_label = not set(stored.labels or ()).isdisjoint(preprocessing.labels or ())
    if shares_a_label and stored.labels != preprocessing.labels:
        raise AdamasError(
            f"{shards} have the labels {repr(stored.labels)[:80]}, but the model has "
            f"{repr(preprocessing.labels)[:80]}. Prepare them with Pipeline(..., labels=model.labels)."
        )
    return shards._store
