"""Checking the indices that embeddings will look up."""

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError, RowError
from adamas.graph.interpreter import interpret
from adamas.graph.value import Value, name_of
from adamas.graph.walk import topological
from adamas.nn.network import Network

_CHECKED_AT_ONCE = 1 << 16


def _room_for_a_row(indices: Value) -> int:
    """The elements that the interpreter makes on the way to one row's indices, which must fit in memory."""
    size = sum(value.size for value in topological([indices]))
    require_on_host(3 * 8 * size, "Checking one row's indices", "Look up fewer.")
    return size


def check_indices(network: Network, x: tuple[Array, ...]) -> None:
    """Indices are only ever the inputs' own elements, moved about, so the interpreter finds them exactly."""
    named = {name_of(port.value): array for port, array in zip(network.inputs, x, strict=True)}
    for table, indices in (embedding.inputs for embedding in network.embeddings):
        length, step = table.shape[0], max(_CHECKED_AT_ONCE // _room_for_a_row(indices), 1)
        for start in range(0, len(x[0]), step):
            block = {name: array[start : start + step] for name, array in named.items()}
            (found,) = interpret([indices], block, min(step, len(x[0]) - start))
            is_bad = ~((found >= 0) & (found < length) & (found == np.floor(found)))
            if is_bad.any():
                place = np.unravel_index(is_bad.argmax(), is_bad.shape)
                name = next((weight.name for weight in network.weights if weight.value == table), "the table")
                hint = " Is its input_dim one more than the largest index?" if found[place] >= length else ""
                raise RowError(
                    int(start + place[0]),
                    f"of x has index {found[place]:.17g}, but {name} has {length} "
                    f"entries, for the whole numbers 0 to {length - 1}.{hint}",
                )


def index_limits(network: Network) -> list[Array | None]:
    """For each element of each input's row, the length of the shortest table that it indexes, or else 0."""
    if not network.embeddings:
        return [None] * len(network.inputs)
    for embedding in network.embeddings:
        _room_for_a_row(embedding.inputs[1])
    ends = np.cumsum([port.value.size for port in network.inputs])
    places = {
        name_of(port.value): np.arange(end - port.value.size, end).reshape(1, *port.value.shape[1:])
        for port, end in zip(network.inputs, ends, strict=True)
    }
    limits = np.full(ends[-1], np.inf, np.float32)
    for table, indices in (embedding.inputs for embedding in network.embeddings):
        found = interpret([indices], places, 1)[0].astype(np.intp)
        limits[found] = np.minimum(limits[found], table.shape[0])
    return [part if part.any() else None for part in np.split(np.nan_to_num(limits, posinf=0), ends[:-1])]
