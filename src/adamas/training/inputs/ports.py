"""Matching what users give for several inputs or outputs to the network's, by place or by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.lengths import with_shapes
from adamas.nn.network import Network, Port
from adamas.training.inputs.array_checks import rows_of
from adamas.training.inputs.indices import check_indices


def title(stem: str, port: Port, ports: Sequence[Port]) -> str:
    """What messages call a port's array: `x`, or `x['image']` if there are several."""
    return stem if len(ports) == 1 else f"{stem}[{port.name!r}]"


def for_each(name: str, given: object, ports: Sequence[Port], *, may_omit: bool = False) -> list[Any]:
    """A list's or a dictionary's entry for each port, with None for those that a dictionary omits."""
    names = [port.name for port in ports]
    wanted = f"{name} must be a list or a dictionary with an entry for each of {', '.join(map(repr, names))}"
    if isinstance(given, Mapping):
        if unknown := [key for key in given if key not in names]:
            raise AdamasError(f"{wanted}, but has {unknown[0]!r}.")
        if not may_omit and (lacking := [key for key in names if key not in given]):
            raise AdamasError(f"{wanted}, but lacks {lacking[0]!r}.")
        return [given.get(key) for key in names]
    if not isinstance(given, list | tuple):
        raise AdamasError(f"{wanted}, but is one {type(given).__name__}.")
    if len(given) != len(ports):
        raise AdamasError(f"{wanted}, but its length is {len(given)}.")
    return list(given)


def arrays_for(name: str, given: object, ports: Sequence[Port], rows: int = 1) -> list[Any]:
    """With one port, a list is its rows, unless it holds one array that cannot be meant as a row."""
    is_wrapped = (
        isinstance(given, list | tuple)
        and len(given) == 1
        and isinstance(given[0], np.ndarray)
        and (given[0].ndim == len(ports[0].value.shape) or rows > 1)
    )
    if len(ports) > 1 or is_wrapped or (type(given) is not np.ndarray and isinstance(given, Mapping)):
        return for_each(name, given, ports)
    return [given]


def inputs_of(
    network: Network, given: object, is_checked: bool = False
) -> tuple[Network, tuple[Array, ...], bool]:
    """The network for their lengths, contiguous rows for each input, and whether each was one bare row."""
    ports = network.inputs
    found = [
        rows_of(title("x", port, ports), each, port.value.shape)
        for port, each in zip(ports, arrays_for("x", given, ports), strict=True)
    ]
    arrays = tuple(array for array, _ in found)
    if len({len(array) for array in arrays}) > 1:
        counts = (f"{port.name!r} has {len(array)}" for port, array in zip(ports, arrays, strict=True))
        raise AdamasError(f"Every input needs the same number of rows, but {' and '.join(counts)}.")
    sized = with_shapes(network, tuple(array.shape[1:] for array in arrays))
    if sized.embeddings and not is_checked:
        check_indices(sized, arrays)
    return sized, arrays, all(is_bare for _, is_bare in found)
