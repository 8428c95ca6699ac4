"""Giving examples of varying lengths the network that computes them: a bucket, or else their exact length.

Examples are *sized* once a compiled step can read them: their objective has a network of fixed lengths, and
their arrays have those lengths. A bucket proves that padding leaves the network's results alone. This module
checks that it leaves the losses and metrics alone too.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.buckets import Bucket, bucket_for, padded_to, sequence_inputs, size_for
from adamas.formats.buckets.padded import CannotPadError
from adamas.formats.lengths import with_shapes
from adamas.graph.value import Shape
from adamas.nn import probabilities
from adamas.nn.optimization.losses import TargetKind
from adamas.tracing.step import RecentItems
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.spec import InputSpec, input_name, target_name
from adamas.training.losses.heads import Head
from adamas.training.losses.user_scores import ignores_length

SizeRule = Callable[[int], int]
"""Gives the size of the bucket for a length."""

_ignoring_lengths: RecentItems[tuple[object, bool]] = RecentItems(2048)
"""What `ignores_length` has found. Each entry holds its function, so that no other takes that `id`."""


def is_sized_for(examples: Examples, spec: InputSpec) -> bool:
    """Return whether a step that was compiled for `spec` can read these examples as they are."""
    own = examples.spec
    return not examples.lengths and (own.inputs, own.targets) == (spec.inputs, spec.targets)


def sized(examples: Examples, size_rule: SizeRule = size_for) -> Examples:
    """Return one batch in its bucket if there is one, or else at its exact length."""
    return _in_bucket(examples, size_rule) or _at_exact_length(examples)


def in_sized_batches(examples: Examples, batch: int, size_rule: SizeRule) -> Iterator[Examples]:
    """Yield the rows in their order, in runs of whole batches that share a bucket."""
    rows, lengths = examples.row_numbers(slice(None)), row_lengths(examples)
    batches = (rows[start : start + batch] for start in range(0, len(rows), batch))
    for _, group in groupby(batches, lambda each: size_rule(int(lengths[each].max()))):
        run = list(group)
        if padded := _in_bucket(examples[np.concatenate(run)], size_rule):
            yield padded
        else:
            yield from (sized(examples[each], size_rule) for each in run)


def in_sized_groups(examples: Examples, size_rule: SizeRule) -> Iterator[Examples]:
    """Yield the rows in any order, in as few groups as their buckets or exact lengths allow."""
    sizes = np.array([[size_rule(length)] for length in row_lengths(examples).tolist()])
    for group in _grouped(examples.row_numbers(slice(None)), sizes):
        if padded := _in_bucket(examples[group], size_rule):
            yield padded
        else:
            for alike in _grouped(group, _input_lengths(examples)):
                yield sized(examples[alike], size_rule)


def _grouped(rows: Array, keys: Array) -> list[Array]:
    """Split the numbers of some rows into those whose lines of the matrix `keys` are equal."""
    distinct, numbers = np.unique(keys[rows], axis=0, return_inverse=True)
    return [rows[numbers.reshape(-1) == number] for number in range(len(distinct))]


def row_lengths(examples: Examples) -> Array:
    """Return the real length of each row's longest input, for all the rows of the arrays."""
    longest: Array = _input_lengths(examples).max(axis=1)
    return longest


def _input_lengths(examples: Examples) -> Array:
    """Return the real lengths, with a column for each input that is a sequence."""
    names = map(input_name, sequence_inputs(examples.objective.unsized))
    return np.column_stack([examples.lengths_of(name) for name in names])


def _at_exact_length(examples: Examples) -> Examples:
    if not examples.lengths:
        return examples
    if any(np.ptp(lengths) for lengths in examples.lengths.values()):
        raise AdamasError(
            "The sequences of a batch differ in length, but padding would change the results of this network "
            "or its loss, or some are too short or too long for it. Give batches of batch_size rows that "
            "each have one length, with shuffle=False."
        )
    arrays = {name: padded_to(examples.arrays[name], n[0]) for name, n in examples.lengths.items()}
    exact = replace(examples, arrays=examples.arrays | arrays, lengths={})
    network = with_shapes(examples.objective.unsized, tuple(array.shape[1:] for array in exact.x))
    return replace(exact, objective=examples.objective.for_network(network))


def _in_bucket(examples: Examples, size_rule: SizeRule) -> Examples | None:
    """Return the examples in their bucket, or None if padding might change a loss or a metric."""
    network = examples.objective.unsized
    if not sequence_inputs(network):
        return None
    lengths = _input_lengths(examples)
    bucket = bucket_for(network, size_rule(int(lengths.max())), "weights")
    if bucket is None:
        return None
    arrays = {name: padded_to(examples.arrays[name], bucket.size) for name in map(input_name, bucket.inputs)}
    arrays[input_name(len(examples.x))] = lengths.astype(np.float32)
    try:
        objective = examples.objective.for_network(bucket.network)
        for number, steps in enumerate(_output_steps(bucket, lengths).T):
            arrays |= _padded_targets(examples, bucket, number, objective.heads[number], steps)
    except AdamasError:
        return None
    return replace(examples, objective=objective, arrays=examples.arrays | arrays, lengths={})


def _output_steps(bucket: Bucket, lengths: Array) -> Array:
    """Return each row's real length of axis 1, with a column for each output. It is 0 if that is not open."""
    distinct, numbers = np.unique(lengths, axis=0, return_inverse=True)
    steps = []
    for row in distinct.tolist():
        if (outputs := bucket.output_lengths(row)) is None:
            raise CannotPadError("A row does not meet the bucket's conditions.")
        steps.append([by_axis.get(1, 0) for by_axis in outputs])
    return np.array(steps)[numbers.reshape(-1)]


def _padded_targets(
    examples: Examples, bucket: Bucket, number: int, head: Head, steps: Array
) -> dict[str, Array]:
    """Return the targets of one output, by their name, if it has any. Raise if it cannot be padded.

    `head` is that of the bucket, and `steps` has the real length of the output in each row.
    """
    open_axes = bucket.open_axes[number]
    scores_steps = bool(open_axes) and (head.has_loss or bool(head.metrics))
    if scores_steps and (open_axes != [1] or examples.fields or not _takes_a_mask(examples, number)):
        raise CannotPadError("Its loss or a metric would count the padding.")
    with_targets = examples.objective.with_targets or ()
    name = target_name(with_targets.index(number)) if number in with_targets else ""
    y, is_over_time = examples.arrays.get(name), False
    if y is not None and y.ndim > 1:
        size, lengths = head.output.value.shape[1] if scores_steps else 0, examples.lengths_of(name)
        is_label = head.output.value.ndim == 2 and y.dtype == np.int32
        is_over_time = scores_steps and not is_label and bool((lengths == steps).all())
        # A target that happens to be as long as the bucket would be taken for a sequence, and masked.
        if not is_over_time and (np.ptp(lengths) or (lengths[0] == size and not is_label)):
            raise CannotPadError("Its targets have a length of their own.")
        y = padded_to(y, size if is_over_time else lengths[0])
        if is_over_time and head.needs_targets and y.ndim < head.port.value.ndim:
            y = y[..., None]
    if scores_steps:
        _check_functions(head, None if y is None else y.shape[1:], is_over_time, steps)
    return {} if y is None else {name: y}


def _check_functions(head: Head, target_shape: Shape | None, is_over_time: bool, steps: Array) -> None:
    """Raise if a user's loss or metric would compute something else when it is given padded sequences."""
    layout = head.output.value.shape, target_shape, is_over_time
    for function in head.loss_spec.functions:
        for length in set(steps.tolist()):
            if (known := _ignoring_lengths.get(key := (id(function), layout, length))) is None:
                known = _ignoring_lengths[key] = function, ignores_length(function, *layout, length)
            if not known[1]:
                raise CannotPadError("A function computes with the length.")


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
