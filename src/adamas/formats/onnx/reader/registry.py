"""The operators. A function's signature says which attributes it takes, and a `Literal` which values.

For an attribute that is a list, those are the values that each entry may have.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

from adamas.formats.onnx.reader.file import shown

Function = TypeVar("Function", bound=Callable[..., Any])

FLOATS = frozenset({"float32"})
NUMBERS = FLOATS | {"int32", "int64"}
"""Shorter whole numbers would wrap round in arithmetic."""
ANY_KIND = NUMBERS | {"bool", "int8", "int16", "uint8", "uint16", "uint32", "uint64"}


@dataclass(frozen=True)
class Operator:
    convert: Callable[..., Any]
    """From the builder, the inputs and the attributes, to an output or a list of them."""
    kinds: frozenset[str]
    """The types that its first input may have, if that follows from the model's inputs."""
    folds: bool
    """Whether it also takes inputs that are all constant."""

    def faults(self, attributes: Mapping[str, Any]) -> Iterator[str]:
        parameters = inspect.signature(self.convert).parameters
        for name, given in attributes.items():
            if name not in parameters:
                yield f"the attribute {shown(name)} is not supported."
            elif get_origin(annotation := parameters[name].annotation) is Literal:
                allowed = get_args(annotation)
                if not all(each in allowed for each in (given if isinstance(given, list) else [given])):
                    yield f"{name}={shown(given)} is not supported, only {' or '.join(map(str, allowed))}."


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, kinds: frozenset[str] = FLOATS, *, folds: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, kinds, folds)
        return function

    return register
