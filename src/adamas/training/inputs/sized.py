"""Giving examples of varying lengths the network that computes them: a bucket, or else their exact length."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, product

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.buckets import Bucket, bucket_for, padded_to, sequence_inputs, size_for
from adamas.formats.lengths import with_shapes
from adamas.nn import probabilities
from adamas.nn.optimization.losses import TargetKind
from adamas.tracing.step import RecentItems
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.spec import InputSpec, input_name, target_name
from adamas.training.losses.heads import Head
from adamas.training.losses.user_scores import ignores_length

_ignoring_lengths: RecentItems[tuple[object, bool]] = RecentItems(2048)
"""What `ignores_length` has found. Each entry holds its function, so that no other takes that `id`."""


def fits(examples: Examples, spec: InputSpec) -> bool:
    """Return whether a step that was compiled for `spec` can read these examples as they are."""
    own = examples.spec
    return not examples.lengths and (own.inputs, own.targets) == (spec.inputs, spec.targets)


def in_sized_batches(examples: Examples, batch: int) -> Iterator[Examples]:
    """Yield the rows in their order, in runs of whole batches that share a bucket."""
    rows = examples.row_numbers(slice(None))
    longest = _input_lengths(examples).max(axis=1)[rows]
    starts = range(0, len(rows), batch)
    for _, group in groupby(starts, lambda start: size_for(int(longest[start : start + batch].max()))):
        own = list(group)
        if padded := _padded(examples[rows[own[0] : own[-1] + batch]]):
            yield padded
        else:
            yield from (sized(examples[rows[start : start + batch]]) for start in own)


def in_sized_groups(examples: Examples) -> Iterator[Examples]:
    """Yield the rows in any order, in as few groups as their buckets or exact lengths allow."""
    rows, lengths = examples.row_numbers(slice(None)), _input_lengths(examples)
    for group in _grouped(rows, np.array([[size_for(n)] for n in lengths.max(axis=1).tolist()])):
        if padded := _padded(examples[group]):
            yield padded
        else:
            yield from (sized(examples[same]) for same in _grouped(group, lengths))


def _grouped(rows: Array, keys: Array) -> list[Array]:
    distinct, numbers = np.unique(keys[rows], axis=0, return_inverse=True)
    return [rows[numbers.reshape(-1) == number] for number in range(len(distinct))]


def sized(examples: Examples) -> Examples:
    """Return one batch in its bucket if there is one, or else at its exact length."""
    if padded := _padded(examples):
        return padded
    if any(np.ptp(lengths) for lengths in examples.lengths.values()):
        raise AdamasError(
            "The sequences of a batch differ in length, but padding would change the results of this network "
            "or its loss, or some are too short or too long for it. Give batches of batch_size rows that "
            "each have one length, with shuffle=False."
        )
    if not examples.lengths:
        return examples
    arrays = {name: padded_to(examples.arrays[name], n[0]) for name, n in examples.lengths.items()}
    exact = replace(examples, arrays=examples.arrays | arrays, lengths={})
    network = with_shapes(examples.objective.unsized, tuple(array.shape[1:] for array in exact.x))
    return replace(exact, objective=examples.objective.for_network(network))


def _input_lengths(examples: Examples) -> Array:
    """Return the real lengths, with a column for each input that is a sequence."""
    names = map(input_name, sequence_inputs(examples.objective.unsized))
    return np.column_stack([examples.lengths_of(name) for name in names])


def _padded(examples: Examples) -> Examples | None:
    """Return the examples in their bucket, or None if padding might change a loss or a metric."""
    objective = examples.objective
    if not sequence_inputs(objective.unsized):
        return None
    lengths = _input_lengths(examples)
    bucket = bucket_for(objective.unsized, int(lengths.max()), trains=True)
    if bucket is None:
        return None
    known = {row: bucket.output_lengths(row) for row in set(map(tuple, lengths.tolist()))}
    if None in known.values():
        return None
    arrays = dict(examples.arrays)
    for name in map(input_name, bucket.inputs):
        arrays[name] = padded_to(arrays[name], bucket.size)
    arrays[input_name(len(examples.x))] = lengths.astype(np.float32)
    try:
        padded = objective.for_network(bucket.network)
        for n, head in enumerate(padded.heads):
            steps = np.array([(known[tuple(row)] or [])[n].get(1, 0) for row in lengths.tolist()])
            targets = objective.with_targets or ()
            target = target_name(targets.index(n)) if n in targets else None
            arrays |= _padded_targets(examples, bucket, n, head, target, steps)
    except AdamasError:
        return None
    return replace(examples, objective=padded, arrays=arrays, lengths={})


def _padded_targets(
    examples: Examples, bucket: Bucket, number: int, head: Head, name: str | None, steps: Array
) -> dict[str, Array]:
    """Return the targets of one output, whose rows have `steps` real steps. Raise if it cannot be padded."""
    is_open = bool(bucket.open_axes[number]) and (head.has_loss or bool(head.metrics))
    if is_open and (
        bucket.open_axes[number] != [1] or examples.fields or not _takes_a_mask(examples, number)
    ):
        raise AdamasError("Its loss or a metric would count the padding.")
    y, is_over_time = None if name is None else examples.arrays[name], False
    if name is not None and y is not None and y.ndim > 1:
        size, lengths = head.output.value.shape[1] if is_open else 0, examples.lengths_of(name)
        is_label = head.output.value.ndim == 2 and y.dtype == np.int32
        is_over_time = is_open and not is_label and bool((lengths == steps).all())
        if not is_over_time and (np.ptp(lengths) or (lengths[0] == size and not is_label)):
            raise AdamasError("Its targets have a length of their own.")
        y = padded_to(y, size if is_over_time else lengths[0])
        if is_over_time and head.needs_targets and y.ndim < head.port.value.ndim:
            y = y[..., None]
    layout = head.output.value.shape, None if y is None else y.shape[1:], is_over_time
    for function, length in product(head.loss_spec.functions * is_open, set(steps.tolist())):
        if (known := _ignoring_lengths.get(key := (id(function), layout, length))) is None:
            known = _ignoring_lengths[key] = function, ignores_length(function, *layout, length)
        if not known[1]:
            raise AdamasError("A function computes with the length.")
    return {} if name is None or y is None else {name: y}


def _takes_a_mask(examples: Examples, number: int) -> bool:
    """Return whether a mask leaves the meaning of an output's built-in loss and metrics as it is.

    That is in doubt if time is the last axis, which they take for the classes or the columns.
    """
    head = examples.objective.heads[number]
    if head.output.value.ndim > 2:
        return True
    metrics = head.built_in_metrics.values()
    if head.loss.targets is TargetKind.CLASSES:
        gives_logits = not probabilities.bounds(head.output.value).are_probabilities
        return gives_logits and all(metric.is_mean for metric in metrics)
    if head.output.mask is not None:
        return True
    is_binary = head.loss.targets is TargetKind.BINARY
    is_mixed = head.needs_targets and bool(head.loss_spec.functions)
    return not is_mixed and all(m.is_mean and (is_binary or not m.is_for_classification) for m in metrics)
