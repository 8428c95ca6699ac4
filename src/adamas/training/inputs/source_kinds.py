"""Telling what kind of data a user gave. Whatever could be arrays is, unless a pipeline says otherwise."""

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
from adamas.data.shards.store import BaseStore
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.nn.network import Network, Port
from adamas.training.inputs.array_checks import rows_of
from adamas.training.inputs.columns import bound

_PLAIN = frozenset([float, int, list, tuple, np.ndarray])


class Kind(Enum):
    ARRAYS = auto()
    SHARDS = auto()
    TABLE = auto()
    """Raw rows, files or images."""
    BATCHES = auto()


def is_plain(x: Any, preprocessing: Preprocessing) -> bool:
    """Arrays in their commonest spellings, told in a fraction of a microsecond."""
    if (own := type(x)) is np.ndarray:
        return x.dtype.names is None
    if own is dict:
        return preprocessing.record is None
    return (own is list or own is tuple) and (not x or type(x[0]) in _PLAIN)


def kind_of(x: Any, network: Network, preprocessing: Preprocessing) -> Kind:
    if isinstance(x, Shards) or is_served(x) or is_shards(x):
        return Kind.SHARDS
    if is_table(x):
        is_frame = hasattr(x[0] if isinstance(x, list | tuple) else x, "__array__")
        return Kind.ARRAYS if is_frame and preprocessing.record is None else Kind.TABLE
    if preprocessing.record is not None and _is_records(x, network):
        return Kind.TABLE
    return Kind.BATCHES if is_stream(x) else Kind.ARRAYS


def kind_without_y(x: Any, network: Network, preprocessing: Preprocessing) -> Kind:
    """With no y beside it, a frame must be a table, and a list of pairs must be batches."""
    if (kind := kind_of(x, network, preprocessing)) is not Kind.ARRAYS:
        return kind
    if isinstance(x, list) and x and isinstance(x[0], list | tuple) and len(x[0]) in (2, 3):
        is_batch = isinstance(x[0][0], Mapping | list | tuple) or getattr(x[0][0], "ndim", 0) > 0
        return Kind.BATCHES if is_batch else kind
    return Kind.TABLE if is_table(x) else kind


def _is_records(x: Any, network: Network) -> bool:
    if isinstance(x, Mapping):
        is_arrays = all(getattr(own, "ndim", 0) > 1 for own in x.values())
        return not is_arrays or x.keys() != {port.name for port in network.inputs}
    if isinstance(x, list):
        return bool(x) and all(isinstance(row, Mapping) for row in x[:2])
    return isinstance(x, np.ndarray) and x.dtype.names is not None


def begins_with_x(item: object, network: Network) -> bool:
    """Whether this is such as `[x, y]`, as opposed to an x that is a list of rows or of inputs."""
    if not isinstance(item, list | tuple) or not 1 <= len(item) <= 3:
        return False
    x, ports = item[0], network.inputs
    if isinstance(x, Mapping):
        return True
    if len(ports) == 1:
        return _has_rows(x, ports[0])
    return isinstance(x, list | tuple) and len(x) == len(ports) and all(map(_has_rows, x, ports))


def _has_rows(x: object, port: Port) -> bool:
    try:
        return not rows_of("x", x, port.value.shape)[1]
    except AdamasError:
        return False


def refuse_raw(x: object, preprocessing: Preprocessing) -> None:
    """Refuse a table as a batch for a model with a pipeline. It would reach the network unscaled."""
    if preprocessing.record is not None and is_table(x):
        raise AdamasError(
            "x is a table, but single batches go straight to the network, past the model's pipeline. Pass "
            "the files or the whole table, or else give what model.pipeline.arrays makes of each batch."
        )


def as_batch(network: Network, preprocessing: Preprocessing, x: Any, y: Any) -> tuple[Any, Any]:
    """The inputs and targets of a call that takes one batch, with frames' columns in training's order."""
    if type(x) is not np.ndarray:
        refuse_raw(x, preprocessing)
    return bound(network, preprocessing, x, y) if preprocessing.columns or preprocessing.record else (x, y)


def store_of(x: Any, preprocessing: Preprocessing) -> BaseStore:
    """That of shards, or of their folder or addresses, if their numbers mean what the model's do."""
    shards = x if isinstance(x, Shards) else Shards(x)
    own = shards._store.preprocessing
    if preprocessing.record and own.record and not same_encoding(own.record, preprocessing.record):
        raise AdamasError(
            f"{shards} were made by another pipeline than the model's, so their numbers mean other things. "
            "Prepare them with the same fitted pipeline: model.pipeline (adamas prepare --pipeline)."
        )
    if (
        own.labels
        and preprocessing.labels
        and own.labels != preprocessing.labels
        and {*own.labels} & {*preprocessing.labels}
    ):
        raise AdamasError(
            f"{shards} have the labels {repr(own.labels)[:80]}, but the model has "
            f"{repr(preprocessing.labels)[:80]}. Prepare them with Pipeline(..., labels=model.labels)."
        )
    return shards._store
