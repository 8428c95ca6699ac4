"""Lists of sequences that differ in length, which are split into groups of one length, or else padded."""

from collections import defaultdict
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.buckets import sequence_inputs, size_for
from adamas.nn.network import Network
from adamas.training.inputs.array_checks import as_rows
from adamas.training.inputs.ports import arrays_per_port, check_row_counts, port_title

Group = tuple[Array, tuple[Array, ...]]
"""The numbers of some rows, and an array with those rows for each input."""


def ragged_groups(network: Network, x: object) -> list[Group] | None:
    """Return the rows of `x` by their lengths, or None unless it has a list of sequences that differ."""
    if (type(x) is np.ndarray and x.dtype != object) or not (sequences := sequence_inputs(network)):
        return None
    ports, entries = network.inputs, list(map(as_list, arrays_per_port("x", x, network.inputs)))
    if not any(is_ragged(entries[number]) for number in sequences):
        return None
    columns: list[Any] = []
    for number, (port, entry) in enumerate(zip(ports, entries, strict=True)):
        title = port_title("x", port, ports)
        if number not in sequences or not is_ragged(entry):
            columns.append(as_rows(title, entry, port.value.shape)[0])
            continue
        checked = [as_rows(f"Row {row} of {title}", each, port.value.shape) for row, each in enumerate(entry)]
        if not all(
            is_bare and len(array[0]) == len(each)
            for (array, is_bare), each in zip(checked, entry, strict=True)
        ):
            raise AdamasError(
                f"The rows of {title} differ in length, so each must be one sequence with at least one step, "
                f"of shape {port.value.shape[1:]}."
            )
        columns.append([array[0] for array, _ in checked])
    check_row_counts(ports, [len(column) for column in columns])
    groups = defaultdict(list)
    for row, each in enumerate(zip(*columns, strict=True)):
        groups[tuple(array.shape for array in each)].append(row)
    return [
        (np.array(rows), tuple(np.array([column[row] for row in rows]) for column in columns))
        for rows in groups.values()
    ]


def pad_to_bucket(sequences: Any) -> tuple[Array, Array]:
    """Pad sequences with zeros to 16, 32, 64 or more steps, so that a function of yours sees few lengths.

    `predict`, `evaluate` and `fit` do this by themselves. A function under `jit`, or a step of your own, must
    leave the padding out of its results with the mask.

    Args:
        sequences: An array of shape (rows, time, ...), or a list or a Series of sequences of any lengths.

    Returns:
        The sequences in one array, and booleans of shape (rows, padded time) that are false at the padding.

    Example:
        >>> x, mask = ad.pad_to_bucket([[4, 7], [1, 2, 3]])
        >>> x.shape, mask.sum(axis=1).tolist()
        ((2, 16), [2, 3])
    """
    given = as_list(sequences)
    rows: Any
    if is_ragged(given):
        rows = [numeric(f"Row {number} of sequences", row) for number, row in enumerate(given)]
    else:
        rows = numeric("sequences", given)
        if rows.ndim < 2 or not len(rows):
            raise AdamasError(f"sequences must have the shape (rows, time, ...), but has {rows.shape}.")
    with_steps = [row for row in rows if len(row)] or [
        rows[0]
    ]  # An empty list has no type or width of its own.
    if len(step_shapes := {row.shape[1:] for row in with_steps}) > 1:
        raise AdamasError(
            f"The sequences may differ only in length, but their steps have {sorted(step_shapes)}."
        )
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(size_for(int(lengths.max()))) < lengths[:, None]
    steps = np.concatenate(with_steps)
    padded = np.zeros(mask.shape + steps.shape[1:], steps.dtype)
    padded[mask] = steps
    return padded, mask


def as_list(entry: Any) -> Any:
    """Return the rows of an array of objects, or of a Series of lists. Leave anything else as it is."""
    is_column = len(getattr(entry, "shape", ())) == 1
    holds_lists = is_column and str(getattr(entry, "dtype", "")).lower().startswith(("object", "list"))
    return list(np.asarray(entry)) if holds_lists else entry


def is_ragged(entry: object) -> bool:
    """Return whether this is a list of sequences that differ in length."""
    if not isinstance(entry, list | tuple):
        return False
    are_sequences = all(isinstance(row, Sized) and getattr(row, "ndim", 1) for row in entry)
    return are_sequences and len(set(map(len, entry))) > 1


def picked_rows(name: str, given: Any, rows: Array, count: int) -> Any:
    """Return these rows of the targets of one output, which must have `count` rows."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        return {key: picked_rows(name, entry, rows, count) for key, entry in given.items()}
    given = given if isinstance(given, list | tuple) else np.atleast_1d(given)
    if len(given) != count:
        raise AdamasError(f"x has {count} rows, but {name} has {len(given)}. Give one target for each row.")
    picked = [given[row] for row in rows]
    try:
        return np.array(picked)
    except ValueError:
        raise AdamasError(
            f"Rows of x that have one length must have targets of one shape in {name}."
        ) from None
