"""Connectionist temporal classification: the loss, and decoding."""

from typing import Any

import numpy as np

from adamas.arguments import one_of
from adamas.devices.base import Array
from adamas.graph import ops, primitives, views
from adamas.graph.ops.indexing.checks import is_whole_within
from adamas.graph.recurrence import scans
from adamas.graph.row_checks import with_check
from adamas.graph.rows import by_rows
from adamas.graph.value import Value
from keras_adamas.src.errors import checking_arguments, unsupported
from keras_adamas.src.operands import convert_to_tensor, known, value_of, wrap
from keras_adamas.src.tensor import Tensor

__all__ = ["ctc_decode", "ctc_loss"]

_IMPOSSIBLE = -1e5
"""Stands for the logarithm of 0, so that labels that do not fit have a finite loss and gradient."""

Path = tuple[int, ...]


def _is_within(lengths: Any, length: int) -> Value:
    return primitives.positions(length) < ops.reshape(value_of(lengths, "int32"), (-1, 1))


def _delayed(x: Value, steps: int) -> Value:
    """Move the entries of each row along by some steps, and put zeros before them."""
    return views.padded(x, 1, steps, 0)[:, : x.shape[1]]


def _forward_sums(emissions: Value, is_real: Value, may_skip: Value, first: Value) -> Value:
    """Return the log probability of ending at each place of the labels, which have blanks between them."""
    may_advance = primitives.positions(first.shape[1]) > 0

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        (sums,) = states
        advanced = ops.where(may_advance, _delayed(sums, 1), _IMPOSSIBLE)
        skipped = ops.where(may_skip, _delayed(sums, 2), _IMPOSSIBLE)
        largest = ops.stop_gradient(ops.maximum(sums, ops.maximum(advanced, skipped)))
        total = ops.exp(sums - largest) + ops.exp(advanced - largest) + ops.exp(skipped - largest)
        return [ops.where(items[1], largest + ops.log(total) + items[0], sums)], []

    return scans.scan(step, [first], [emissions, is_real[..., None]])[0][0]


@checking_arguments
def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Tensor:
    labels, scores = value_of(target, "int32"), ops.log_softmax(value_of(output, "float32"))
    rows, steps, classes = scores.shape
    spread = views.padded(labels, 1, 1, 1, step=2)
    places = primitives.positions(spread.shape[1])
    is_label = ops.equal(places % 2, 1)
    emitted = ops.where(is_label, spread, mask_index % classes)
    may_skip = is_label & (places > 1) & ~ops.equal(spread, _delayed(spread, 2))
    first = primitives.broadcast(ops.where(places > 0, _IMPOSSIBLE, 0), (rows, places.size))
    emissions = views.take(scores, emitted[:, None], 2)
    sums = by_rows(
        _forward_sums, emissions, _is_within(output_length, steps), may_skip, first, batched=range(4)
    )
    end = 2 * ops.reshape(value_of(target_length, "int32"), (-1, 1))
    losses = -ops.logsumexp(
        ops.where((places <= end) & (places >= end - 1), sums, 2 * steps * _IMPOSSIBLE), 1
    )
    is_valid = is_whole_within(labels, 0, classes) | ~_is_within(target_length, labels.shape[1])
    return wrap(with_check("label", ops.all(is_valid, 1), losses), "float32")


def _greedy(scores: Value, lengths: Any, blank: int, merges: bool) -> tuple[Tensor, Tensor]:
    is_real, best = _is_within(lengths, scores.shape[1]), ops.argmax(scores, -1)
    is_kept = is_real & ~ops.equal(best, blank)
    if merges:
        is_kept = is_kept & ~ops.equal(best + 1, _delayed(best + 1, 1))
    kept_first = ops.argsort(ops.where(is_kept, 0, 1), 1)
    paths = views.take(ops.where(is_kept, best, -1), kept_first, 1)
    return wrap(paths[None]), wrap(-ops.sum(ops.where(is_real, ops.max(scores, -1), 0), 1, keepdims=True))


def _beam(scores: Array, blank: int, width: int) -> list[tuple[Path, float]]:
    """Return the likeliest label sequences of one row, best first, with their log probabilities."""
    paths: list[Path] = [()]
    after_blank, after_label = np.zeros(1), np.full(1, -np.inf)
    for now in scores:
        totals = np.logaddexp(after_blank, after_label)
        lasts = [path[-1] if path else blank for path in paths]
        longer = totals[:, None] + now
        longer[range(len(paths)), lasts] = after_blank + now[lasts]  # A label repeats only after a blank.
        longer[:, blank] = -np.inf
        after_blank, after_label = totals + now[blank], after_label + now[lasts]
        places = {path: n for n, path in enumerate(paths)}
        for n, path in enumerate(paths):
            if path and (parent := places.get(path[:-1])) is not None:
                after_label[n] = np.logaddexp(after_label[n], longer[parent, path[-1]])
                longer[parent, path[-1]] = -np.inf
        after_blank = np.append(after_blank, np.full(longer.size, -np.inf))
        after_label = np.append(after_label, longer)
        totals = np.logaddexp(after_blank, after_label)
        best = [n for n in np.argsort(-totals, kind="stable")[:width] if totals[n] > -np.inf]
        grown = (divmod(n - len(paths), len(now)) for n in best)
        paths = [
            paths[n] if n < len(paths) else (*paths[old], label)
            for n, (old, label) in zip(best, grown, strict=True)
        ]
        after_blank, after_label = after_blank[best], after_label[best]
    return list(zip(paths, np.logaddexp(after_blank, after_label), strict=True))


@checking_arguments
def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    scores = value_of(inputs, "float32")
    rows, steps, classes = scores.shape
    blank = classes - 1 if mask_index is None else mask_index % classes
    if one_of("strategy", strategy, {"greedy": True, "beam_search": False}):
        return _greedy(scores, sequence_lengths, blank, merge_repeated)
    numbers, lengths = known(wrap(ops.log_softmax(scores))), known(sequence_lengths)
    if numbers is None or lengths is None:
        raise unsupported("ctc_decode by beam search in a compiled step", "Decode what `predict` returns.")
    paths, totals = np.full((top_paths, rows, steps), -1), np.full((rows, top_paths), -np.inf)
    for row, length in enumerate(lengths.astype(int).flat):
        for rank, (path, total) in enumerate(_beam(numbers[row, :length], blank, beam_width)[:top_paths]):
            paths[rank, row, : len(path)], totals[row, rank] = path, total
    return convert_to_tensor(paths, "int32"), convert_to_tensor(totals, "float32")
