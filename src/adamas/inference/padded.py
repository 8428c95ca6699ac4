"""Predicting for sequences in buckets, so that a new length seldom needs a new program."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError, renumbering_rows
from adamas.formats.buckets import Bucket, bucket_for, padded_to, sequence_inputs
from adamas.formats.lengths import with_shapes
from adamas.graph.value import UNKNOWN
from adamas.nn.network import Network
from adamas.training.inputs.indices import check_indices
from adamas.training.inputs.ragged import Group

Run = Callable[[Network, tuple[Array, ...]], list[Array]]
"""Computes the outputs of a network with fixed lengths, from inputs that have been checked."""


def predict_groups(network: Network, groups: list[Group], run: Run) -> Iterator[tuple[Array, list[Array]]]:
    """Yield the numbers of each group's rows with their outputs, which have no padding."""
    sequences, by_bucket = sequence_inputs(network), defaultdict[Bucket, list[Any]](list)
    for rows, x in groups:
        lengths = [x[number].shape[1] for number in sequences]
        bucket = bucket_for(network, max(lengths), trains=False)
        if bucket and (output_lengths := bucket.output_lengths(lengths)):
            padded = [padded_to(array, bucket.size) if n in sequences else array for n, array in enumerate(x)]
            padded.append(np.full((len(rows), len(lengths)), lengths, np.float32))
            by_bucket[bucket].append((rows, padded, output_lengths))
        else:
            yield rows, _checked_run(with_shapes(network, tuple(a.shape[1:] for a in x)), rows, x, run)
    for bucket, parts in by_bucket.items():
        all_rows, all_padded, _ = zip(*parts, strict=True)
        x = tuple(map(np.concatenate, zip(*all_padded, strict=True)))
        outputs, start = _checked_run(bucket.network, np.concatenate(all_rows), x, run), 0
        for rows, _, output_lengths in parts:
            own = slice(start, start := start + len(rows))
            yield rows, [_cropped(y[own], n) for y, n in zip(outputs, output_lengths, strict=True)]


def _checked_run(network: Network, rows: Array, x: tuple[Array, ...], run: Run) -> list[Array]:
    with renumbering_rows(rows.__getitem__):
        check_indices(network, x)
    return run(network, x)


def _cropped(y: Array, lengths: dict[int, int]) -> Array:
    return np.ascontiguousarray(y[tuple(slice(lengths.get(axis)) for axis in range(y.ndim))])


def refuse_out_for_lists(outputs: list[Any]) -> None:
    if any(type(output) is list for output in outputs):
        raise AdamasError("The outputs differ in length, so no array can hold them. Leave out `out`.")


def predict_ragged(network: Network, groups: list[Group], run: Run) -> list[Any]:
    """Return an array for each output with fixed lengths, and a list of the rows for each other one."""
    count = sum(len(rows) for rows, _ in groups)
    results: list[Any] = [
        [None] * count if UNKNOWN in value.shape else np.empty((count, *value.shape[1:]), value.dtype)
        for value in (port.value for port in network.outputs)
    ]
    for rows, outputs in predict_groups(network, groups, run):
        for result, y in zip(results, outputs, strict=True):
            for row, each in zip(rows.tolist(), y, strict=True):
                result[row] = each
    return results
