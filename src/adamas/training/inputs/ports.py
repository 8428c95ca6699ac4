"""Matching a list or a dictionary that a user passes to the network's inputs or outputs (its ports)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.lengths import with_shapes
from adamas.nn.network import Network, Port
from adamas.training.inputs.array_checks import as_rows
from adamas.training.inputs.indices import check_indices


def port_title(argument: str, port: Port, ports: Sequence[Port]) -> str:
    """Return what messages call a port's array: `x`, or `x['image']` if there are several ports."""
    return argument if len(ports) == 1 else f"{argument}[{port.name!r}]"


def per_port(argument: str, given: object, ports: Sequence[Port], *, may_omit: bool = False) -> list[Any]:
    """Return each port's entry in a list or a dictionary. With `may_omit`, a missing key gives None."""
    names = [port.name for port in ports]
    rule = (
        f"{argument} must be a list or a dictionary with an entry for each of {', '.join(map(repr, names))}"
    )
    if isinstance(given, Mapping):
        if unknown := [key for key in given if key not in names]:
            raise AdamasError(f"{rule}, but has {unknown[0]!r}.")
        if not may_omit and (missing := [key for key in names if key not in given]):
            raise AdamasError(f"{rule}, but lacks {missing[0]!r}.")
        return [given.get(key) for key in names]
    if not isinstance(given, list | tuple):
        raise AdamasError(f"{rule}, but is one {type(given).__name__}.")
    if len(given) != len(ports):
        raise AdamasError(f"{rule}, but its length is {len(given)}.")
    return list(given)


def arrays_per_port(argument: str, given: object, ports: Sequence[Port], rows: int = 1) -> list[Any]:
    """Return each port's array, unchecked. `rows` is how many rows the arrays should have, if that is known.

    For a single port, a list is taken for the array's rows, unless it holds one array that cannot be a row.
    """
    is_wrapped_array = (
        isinstance(given, list | tuple)
        and len(given) == 1
        and isinstance(given[0], np.ndarray)
        and (given[0].ndim == len(ports[0].value.shape) or rows > 1)
    )
    if len(ports) > 1 or is_wrapped_array or (type(given) is not np.ndarray and isinstance(given, Mapping)):
        return per_port(argument, given, ports)
    return [given]


def check_row_counts(ports: Sequence[Port], counts: Sequence[int]) -> None:
    if len(set(counts)) > 1:
        each = (f"{port.name!r} has {count}" for port, count in zip(ports, counts, strict=True))
        raise AdamasError(f"Every input needs the same number of rows, but {' and '.join(each)}.")


def check_inputs(
    network: Network, x: object, *, skip_indices: bool = False
) -> tuple[Network, tuple[Array, ...], bool]:
    """Check the shapes in `x`, and the indices that embeddings will look up.

    Returns:
        The network sized for the length of these sequences, a contiguous array for each input, and whether
        every input was one bare row.
    """
    arrays, is_bare = input_arrays(network, x)
    sized = with_shapes(network, tuple(array.shape[1:] for array in arrays))
    if sized.embeddings and not skip_indices:
        check_indices(sized, arrays)
    return sized, arrays, is_bare


def input_arrays(network: Network, x: object) -> tuple[tuple[Array, ...], bool]:
    """Check the shapes in `x`. Return an array for each input, and whether every input was one bare row."""
    ports = network.inputs
    checked = [
        as_rows(port_title("x", port, ports), given, port.value.shape)
        for port, given in zip(ports, arrays_per_port("x", x, ports), strict=True)
    ]
    arrays = tuple(array for array, _ in checked)
    check_row_counts(ports, [len(array) for array in arrays])
    return arrays, all(is_bare for _, is_bare in checked)
