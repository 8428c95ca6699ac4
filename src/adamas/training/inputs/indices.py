"""Checking the inputs that embeddings look up, since kernels do not check them, and those that are masks.

A network's indices are always elements of its inputs, at most sliced or reshaped, so the interpreter can
compute them exactly and cheaply.
"""

from collections.abc import Sequence

import numpy as np

from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError, RowError
from adamas.graph.interpreter import interpret
from adamas.graph.ops.attention import ONLY_ZEROS
from adamas.graph.row_checks import checks_in
from adamas.graph.value import Value, name_of
from adamas.graph.walk import topological
from adamas.nn.network import Network

_ELEMENTS_PER_BLOCK = 1 << 16


def check_indices(network: Network, x: Sequence[Array]) -> None:
    """Raise for the first row with an index that is not a whole number within its embedding's table."""
    inputs = {name_of(port.value): array for port, array in zip(network.inputs, x, strict=True)}
    rows = len(x[0])
    for table, indices in (embedding.inputs for embedding in network.embeddings):
        length = table.shape[0]
        block_rows = max(_ELEMENTS_PER_BLOCK // _require_memory_for_a_row(indices), 1)
        for start in range(0, rows, block_rows):
            block = {name: array[start : start + block_rows] for name, array in inputs.items()}
            (values,) = interpret([indices], block, min(block_rows, rows - start))
            is_bad = ~((values >= 0) & (values < length) & (values == np.floor(values)))
            if is_bad.any():
                where = np.unravel_index(is_bad.argmax(), is_bad.shape)
                name = next((weight.name for weight in network.weights if weight.value == table), "the table")
                hint = " Is its input_dim one more than the largest index?" if values[where] >= length else ""
                raise RowError(
                    start + int(where[0]),
                    f"of x has index {values[where]:.17g}, but {name} has {length} entries, "
                    f"for the whole numbers 0 to {length - 1}.{hint}",
                )


def check_masks(network: Network, x: Sequence[Array]) -> None:
    """Raise for a mask of floats that are all 0, which no negative number shows to be meant as a bias."""
    for port, array in zip(network.inputs, x, strict=True):
        are_zeros = array.dtype.kind == "f" and array.size and not (array.flat[0] or array.any())
        if are_zeros and port.value in mask_inputs(network):
            raise AdamasError(f"The mask {port.name!r} {ONLY_ZEROS}")


def mask_inputs(network: Network) -> set[Value]:
    """Return the inputs that attention reads as masks, perhaps with other axes."""
    found = set()
    for check in checks_in(port.value for port in network.outputs):
        source = check.inputs[1]
        while source.op in ("reshape", "transpose", "broadcast", "broadcast_to"):
            source = source.inputs[0]
        if check.attrs["checks"] == "mask":
            found.add(source)
    return found


def index_limits(network: Network) -> list[Array | None]:
    """Return the `Network.index_limits` that native code checks, with None for an input without indices."""
    if not network.embeddings:
        return [None] * len(network.inputs)
    for embedding in network.embeddings:
        _require_memory_for_a_row(embedding.inputs[1])
    return [limits if limits.any() else None for limits in network.index_limits]


def _require_memory_for_a_row(indices: Value) -> int:
    """Return how many elements the interpreter makes for one row's indices. Raise if they would not fit."""
    elements = sum(value.size for value in topological([indices]))
    require_on_host(3 * 8 * elements, "Checking one row's indices", "Look up fewer.")
    return elements
