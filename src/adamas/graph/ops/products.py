"""Matrix products and `einsum`, which is written in transposes, reshapes, sums and `@`."""

import math
import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.graph import views
from adamas.graph.dtypes import accumulated
from adamas.graph.methods import composed
from adamas.graph.ops.matrices import diagonal
from adamas.graph.ops.rearranging import moveaxis
from adamas.graph.ops.reductions import sum
from adamas.graph.ops.shapes import reshape, transpose
from adamas.graph.value import ROWS, UNKNOWN, Value, as_operands, describe

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_USUAL_LENGTH = 64  # It stands for the rows and for open lengths, in choosing the order of the products.
_MAX_OPERANDS = 32


@composed
def matmul(x1: Value, x2: Value) -> Value:
    """Return `x1 @ x2`.

    Args:
        x1: An array of shape (..., m, k) or (k,).
        x2: One of shape (..., k, n) or (k,). The leading axes of the two are broadcast together.

    Example:
        >>> ops.matmul(np.ones((5, 2, 3)), np.ones((5, 3, 4))).shape
        (5, 2, 4)
    """
    a, b = as_operands(x1, x2)
    return a @ b


@composed
def einsum(subscripts: str, *operands: Value) -> Value:
    """Multiply arrays, and sum over the axes whose letters the result lacks, as `numpy.einsum` does.

    Args:
        subscripts: A letter for each axis of each operand, and after `->` those of the result. Without
            `->`, the result has the letters that appear once, in alphabetical order. `...` stands for any
            other axes, and a letter that an operand repeats takes its diagonal.
        *operands: The arrays. An axis of length 1 is broadcast. In a network, the rows stay first.

    Example:
        >>> print(ops.einsum("ij,j->i", ad.tensor([[1, 2], [3, 5]]), ad.tensor([1, 10])).numpy())
        [21. 53.]
    """
    arrays = _factors(*operands)
    labels, output = parse_subscripts(subscripts, [x.ndim for x in arrays])
    lengths = _lengths(subscripts, arrays, labels, output)
    terms = [_Term(x, own).with_distinct_labels(lengths) for x, own in zip(arrays, labels, strict=True)]
    for positions in _order(terms, output, lengths):
        chosen = [terms.pop(position) for position in sorted(positions, reverse=True)][::-1]
        while len(chosen) > 1:
            kept = output + "".join(term.labels for term in (*terms, *chosen[2:]))
            chosen[:2] = [_contracted(chosen[0], chosen[1], kept)]
        terms += chosen
    return terms[0].summed_except(output, rows_too=True).arranged(output)


@composed
def tensordot(x1: Value, x2: Value, axes: int | Sequence[Any] = 2) -> Value:
    """Multiply two arrays, and sum over pairs of their axes. The result has the other axes of each in turn.

    Args:
        x1: An array of any shape.
        x2: Another.
        axes: The axes of `x1` and those of `x2` to pair, or how many of the last of `x1` meet the first of
            `x2`.

    Example:
        >>> ops.tensordot(np.ones((2, 3, 4)), np.ones((4, 5, 3)), ([1, 2], [2, 0])).shape
        (2, 5)
    """
    a, b = as_operands(x1, x2)
    pair: Any = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) and axes >= 0 else axes
    own, other = [0, 0], [0]
    if isinstance(pair, Sequence) and len(pair) == 2:
        own, other = (
            [views.checked_axis(x, n, "sum over") for n in (given if np.iterable(given) else [given])]
            for x, given in zip((a, b), pair, strict=True)
        )
    are_distinct = len(set(own)) == len(own) == len(set(other))
    if not are_distinct or [a.shape[n] for n in own] != [b.shape[n] for n in other]:
        raise AdamasError(
            f"tensordot needs pairs of axes of equal lengths, but got {axes!r} for the shapes "
            f"{describe(a.shape)} and {describe(b.shape)}."
        )
    left = string.ascii_lowercase[: a.ndim]
    right = (left[own[other.index(n)]] if n in other else chr(ord("z") - b.ndim + n) for n in range(b.ndim))
    return einsum(f"{left},{''.join(right)}", a, b)


@composed
def dot(x1: Value, x2: Value) -> Value:
    """Sum the products along the last axis of `x1` and the last but one of `x2`, as `numpy.dot` does.

    Example:
        >>> print(ops.dot(ad.tensor([1, 2]), ad.tensor([3, 5])).numpy())
        13.0
    """
    a, b = _factors(x1, x2)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@composed
def outer(x1: Value, x2: Value) -> Value:
    """Return the product of each element of `x1` with each of `x2`, as a matrix.

    In a network, write `einsum("bi,bj->bij", x1, x2)` for the outer product of each row.

    Example:
        >>> ops.outer([1, 2], [3, 5]).tolist()
        [[3.0, 5.0], [6.0, 10.0]]
    """
    a, b = _factors(x1, x2)
    if a.has_rows or b.has_rows:
        raise AdamasError('outer would mix the rows of a batch. Write ops.einsum("bi,bj->bij", x1, x2).')
    return reshape(a, (-1, 1)) * reshape(b, (1, -1))


def _factors(*operands: Value) -> list[Value]:
    """Return the operands in the type of their product, so that no shape or order decides on that."""
    arrays = as_operands(*operands)
    dtype = accumulated(str(x.dtype) for x in arrays)
    return [x if x.dtype == dtype else x.astype(dtype) for x in arrays]


def parse_subscripts(subscripts: object, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return the labels of each operand's axes and of the result's, with unused letters for `...`."""
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, output)):
        raise AdamasError(f'einsum takes subscripts such as "bij,bjk->bik" first, but got {subscripts!r}.')
    if len(terms) != len(ranks) or len(ranks) > _MAX_OPERANDS:
        raise AdamasError(
            f"einsum takes an array for each term of {subscripts!r}, at most {_MAX_OPERANDS}, but got "
            f"{len(ranks)}."
        )
    unused, labels, broadcast = "".join(sorted(set(string.ascii_letters) - set(text))), [], ""
    for term, rank in zip(terms, ranks, strict=True):
        count = rank - len(term.replace("...", ""))
        if not 0 <= count <= (len(unused) if "..." in term else 0):
            raise AdamasError(f"einsum's term {term!r} does not fit an array of {rank} axes.")
        letters = unused[len(unused) - count :]
        labels.append(term.replace("...", letters))
        broadcast = max(broadcast, letters, key=len)
    if not arrow:
        output = "..." + "".join(sorted(c for c, n in Counter(inputs).items() if n == 1 and c.isalpha()))
    if broadcast and "..." not in output:
        raise AdamasError(f"The result of {subscripts!r} needs a `...` for the axes that have no letters.")
    output = output.replace("...", broadcast)
    if len(set(output)) < len(output) or not set(output) <= set("".join(labels)):
        raise AdamasError(f"The result of {subscripts!r} may have each letter of the operands only once.")
    return labels, output


def _lengths(subscripts: str, arrays: list[Value], labels: list[str], output: str) -> dict[str, int]:
    """Return the length of each label, which all of its axes have unless they are broadcast."""
    lengths: dict[str, int] = {}
    for x, own in zip(arrays, labels, strict=True):
        for label, length in zip(own, x.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            if length not in (1, lengths[label]) or length != x.shape[own.index(label)]:
                shapes = " and ".join(describe(each.shape) for each in arrays)
                raise AdamasError(f"The shapes {shapes} give an axis of {subscripts!r} different lengths.")
    rows = [label for label, length in lengths.items() if length == ROWS]
    if len(rows) > 1 or set(rows) & set(output[1:]):
        raise AdamasError(
            f"In a network, the rows have one letter, which comes first, but they do not in {subscripts!r}. "
            "Only a loss function or a step of your own can pair rows."
        )
    return lengths


@dataclass(frozen=True, eq=False)
class _Term:
    """An array with a label for each axis."""

    x: Value
    labels: str

    def length(self, label: str) -> int:
        return self.x.shape[self.labels.index(label)] if label in self.labels else 1

    def arranged(self, groups: Iterable[str]) -> Value:
        """Return the array with one axis for each group of labels. A label that it lacks has length 1."""
        groups = list(groups)
        order = [self.labels.index(label) for label in "".join(groups) if label in self.labels]
        x = self.x if order == sorted(order) else transpose(self.x, order)
        return _reshaped(x, [_size(map(self.length, group)) for group in groups])

    def with_distinct_labels(self, lengths: Mapping[str, int]) -> "_Term":
        """Drop the axes that are broadcast, and take the diagonal wherever a label repeats."""
        labels = "".join(label for label in self.labels if self.length(label) == lengths[label])
        x = _reshaped(self.x, [lengths[label] for label in labels])
        while repeated := [label for label in labels if labels.count(label) > 1]:
            first, last = labels.index(repeated[0]), labels.rindex(repeated[0])
            x, labels = moveaxis(diagonal(x, 0, first, last), -1, first), labels[:last] + labels[last + 1 :]
        return _Term(x, labels)

    def summed_except(self, kept: str, *, rows_too: bool = False) -> "_Term":
        """Sum over the other labels. Only the last sum may mix rows."""
        labels = "".join(c for c in self.labels if c in kept or (self.length(c) == ROWS and not rows_too))
        axes = [axis for axis, label in enumerate(self.labels) if label not in labels]
        return _Term(sum(self.x, axes), labels) if axes else self

    def may_merge(self, label: str, other: "_Term") -> bool:
        """Return whether an axis may share a side of a matrix with others. A mask needs one of its own."""
        may_be_padded = all(term.x.is_masked for term in (self, other) if label in term.labels)
        return self.length(label) not in (ROWS, UNKNOWN) and not may_be_padded


def _size(lengths: Iterable[int]) -> int:
    lengths = list(lengths)
    return lengths[0] if len(lengths) == 1 else math.prod(lengths)


def _reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else reshape(x, shape)


def _order(terms: list[_Term], output: str, lengths: Mapping[str, int]) -> list[Any]:
    """Return the positions of the terms that each step takes out of the list. Its result goes to the end."""
    if len(terms) <= 2:
        return [range(len(terms))]
    sizes = {label: _USUAL_LENGTH if n in (ROWS, UNKNOWN) else n for label, n in lengths.items()}
    stand_ins = [np.broadcast_to(0, [sizes[label] for label in term.labels]) for term in terms]
    subscripts = f"{','.join(term.labels for term in terms)}->{output}"
    return np.einsum_path(subscripts, *stand_ins, optimize=("greedy", 2**62))[0][1:]


def _contracted(a: _Term, b: _Term, kept: str) -> _Term:
    """Multiply two terms, and sum over the labels that are not `kept`."""
    a, b = a.summed_except(kept + b.labels), b.summed_except(kept + a.labels)

    def rank(term: _Term) -> tuple[bool, bool]:
        """The rows go on the left, so that a weight is on the right. Else the result's order decides."""
        return term.x.has_rows, bool(kept) and kept[0] in term.labels

    a, b = (b, a) if rank(b) > rank(a) else (a, b)
    free = [label for label in a.labels + b.labels if label in kept or a.length(label) == ROWS]

    def side(term: _Term, other: _Term, labels: Iterable[str]) -> str:
        """Return the labels that form one side of a matrix. The others become axes of the stack."""
        labels = [label for label in labels if term.length(label) != ROWS]
        mergeable = [label for label in labels if term.may_merge(label, other)]
        return "".join(mergeable or labels[-1:])

    depth = side(a, b, (label for label in a.labels if label not in free))
    everything = "".join(dict.fromkeys(a.labels + b.labels))
    if not depth:
        return _Term(a.arranged(everything) * b.arranged(everything), everything).summed_except(kept)
    columns = side(b, a, (label for label in b.labels if label not in a.labels))
    if set(b.labels) == set(depth + columns) and len(a.labels) > len(depth):
        stack, groups = [label for label in a.labels if label not in depth], [depth, columns]
    else:
        rows = side(a, b, (label for label in a.labels if label not in b.labels))
        stack = [label for label in everything if label not in rows + depth + columns]
        stack, groups = [*stack, rows], [*stack, depth, columns]
    result, labels = a.arranged([*stack, depth]) @ b.arranged(groups), "".join(stack) + columns
    shape = [(a if label in a.labels else b).length(label) for label in labels]
    return _Term(_reshaped(result, shape), labels).summed_except(kept)
