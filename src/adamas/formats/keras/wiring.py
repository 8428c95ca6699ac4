"""Which layers' results each layer is called on. Keras 2 and Keras 3 write that in different ways."""

from dataclasses import dataclass
from typing import Any

from adamas.formats.keras.calls import flattened


@dataclass(frozen=True)
class Source:
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


@dataclass(frozen=True)
class Node:
    """The arguments of a call."""

    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def sources(self) -> list[Source]:
        return [each for each in flattened([self.args, self.kwargs]) if isinstance(each, Source)]


def with_sources(nest: Any) -> Any:
    match nest:
        case ["_CONSTANT_VALUE", -1, value, *_]:
            return value
        case [str(layer), int(call), int(result), *_]:
            return Source(layer, call, result)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return with_sources(history)
        case list():
            return list(map(with_sources, nest))
        case dict():
            return {key: with_sources(each) for key, each in nest.items()}
    return nest


def node_of(record: Any) -> Node:
    if isinstance(record, dict) and record.keys() == {"args", "kwargs"}:
        return Node(list(with_sources(record["args"])), dict(with_sources(record["kwargs"])))
    # Keras 2 repeats the keywords after each input. Old versions have none.
    first = record
    while isinstance(first, dict) or isinstance(first[0], list | dict):
        first = first[min(first)] if isinstance(first, dict) else first[0]
    inputs = with_sources(record)
    is_alone = isinstance(inputs, list) and len(inputs) == 1 and first is not record
    return Node([inputs[0] if is_alone else inputs], dict(with_sources(first[3])) if len(first) > 3 else {})
