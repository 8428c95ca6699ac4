"""Tuples, lists and dictionaries of arrays, taken apart and put together again."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any


def is_numbers(thing: object) -> bool:
    """Whether it is a list that spells an array."""
    return (
        type(thing) is list
        and bool(thing)
        and all(isinstance(n, int | float) or is_numbers(n) for n in thing)
    )


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest of `function(leaf)`, which is called in the order of `leaves`."""
    if type(nest) is dict:
        return {key: mapped(function, each) for key, each in nest.items()}
    if isinstance(nest, list | tuple) and not is_numbers(nest):
        items = [mapped(function, each) for each in nest]
        return getattr(nest, "_make", type(nest))(items)
    return function(nest)


def leaves(nest: Any) -> Iterator[Any]:
    if type(nest) is dict or (isinstance(nest, list | tuple) and not is_numbers(nest)):
        for each in nest.values() if type(nest) is dict else nest:
            yield from leaves(each)
    else:
        yield nest


def outline(nest: Any) -> Hashable:
    """All of it but its leaves."""
    if type(nest) is dict:
        return dict, *((key, outline(each)) for key, each in nest.items())
    if isinstance(nest, list | tuple) and not is_numbers(nest):
        return type(nest), *map(outline, nest)
    return None
