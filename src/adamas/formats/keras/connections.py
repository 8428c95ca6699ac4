"""Parsing which layers' outputs each layer is called on. Keras 2 and Keras 3 write that in different ways."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TensorReference:
    """Names one output of one call of a layer."""

    layer: str
    call: int
    output: int


@dataclass(frozen=True)
class InboundNode:
    """The arguments of one call of a layer, with a `TensorReference` for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def references(self) -> list[TensorReference]:
        return [item for item in flatten([self.args, self.kwargs]) if isinstance(item, TensorReference)]


def parse_references(nest: Any) -> Any:
    """Return nested JSON with a `TensorReference` in place of each mention of a tensor."""
    match nest:
        case ["_CONSTANT_VALUE", -1, value, *_]:
            return value
        case [str(layer), int(call), int(output), *_]:
            return TensorReference(layer, call, output)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return parse_references(history)
        case list():
            return list(map(parse_references, nest))
        case dict():
            return {key: parse_references(item) for key, item in nest.items()}
    return nest


def parse_inbound_node(record: Any) -> InboundNode:
    if isinstance(record, dict) and record.keys() == {"args", "kwargs"}:
        return InboundNode(list(parse_references(record["args"])), dict(parse_references(record["kwargs"])))
    # Keras 2 repeats the keywords after each input. Old versions have none.
    first = record
    while isinstance(first, dict) or isinstance(first[0], list | dict):
        first = first[min(first)] if isinstance(first, dict) else first[0]
    inputs = parse_references(record)
    is_single_input = isinstance(inputs, list) and len(inputs) == 1 and first is not record
    keywords = dict(parse_references(first[3])) if len(first) > 3 else {}
    return InboundNode([inputs[0] if is_single_input else inputs], keywords)


def flatten(nest: Any) -> list[Any]:
    """Return the leaves of nested lists and dictionaries, without None. As in Keras, keys are sorted."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list):
        return [leaf for item in nest for leaf in flatten(item)]
    return [] if nest is None else [nest]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a copy of nested lists and dictionaries, with `function` applied to each leaf."""
    if isinstance(nest, dict):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    return [map_leaves(function, item) for item in nest] if isinstance(nest, list) else function(nest)
