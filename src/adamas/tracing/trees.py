"""Nested tuples, lists and dictionaries, whose leaves are a traced function's arguments or results."""

from collections.abc import Callable, Hashable
from typing import Any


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
        return dict, *[(key, flatten(child, leaves)) for key, child in tree.items()]
    if isinstance(tree, (list, tuple)) and not _is_list_of_numbers(tree):
        return type(tree), *[flatten(child, leaves) for child in tree]
    leaves.append(tree)
    return None


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(tree, leaves)
    return leaves
