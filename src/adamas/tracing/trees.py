"""Nested tuples, lists and dictionaries, whose leaves are a traced function's arguments or results."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

_SEQUENCES = list, tuple
_CONTAINERS = dict, *_SEQUENCES


def _is_list_of_numbers(node: object) -> bool:
    """Return whether it spells an array, and so is one leaf."""
    return (
        type(node) is list
        and bool(node)
        and all(isinstance(item, int | float) or _is_list_of_numbers(item) for item in node)
    )


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the same tree with `function(leaf)` for each leaf, called in the order of `flatten`."""
    if type(tree) is dict:
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, list | tuple) and not _is_list_of_numbers(tree):
        children = [map_leaves(function, child) for child in tree]
        return getattr(tree, "_make", type(tree))(children)  # A named tuple has `_make`.
    return function(tree)


def flatten(tree: Any, leaves: list[Any]) -> Hashable:
    """Append the tree's leaves to `leaves`, and return its structure without them."""
    if type(tree) is dict:
        return dict, tuple(tree), flatten(tuple(tree.values()), leaves)
    if not isinstance(tree, _SEQUENCES) or _is_list_of_numbers(tree):
        leaves.append(tree)
        return None
    structure: list[Hashable] = [type(tree)]
    for child in tree:
        if isinstance(child, _CONTAINERS):
            structure.append(flatten(child, leaves))
        else:  # A call for each leaf would be much of the time of a small step under `jit`.
            structure.append(None)
            leaves.append(child)
    return tuple(structure)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(tree, leaves)
    return leaves


def nesting_like(tree: Any) -> Callable[[Sequence[Any]], Any]:
    """Return a function that makes this tree with other leaves, given those that are not None."""
    children = tree.values() if type(tree) is dict else tree if type(tree) in (tuple, list) else [tree]
    if tree is None:
        return lambda _: None
    if not any(child is None or isinstance(child, _CONTAINERS) for child in children):
        if type(tree) is dict:
            return lambda leaves: dict(zip(tree, leaves))  # noqa: B905 - A keyword would slow every call.
        return type(tree) if type(tree) in (tuple, list) else itemgetter(0)

    def nested(leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        return map_leaves(lambda leaf: leaf if leaf is None else next(remaining), tree)

    return nested
