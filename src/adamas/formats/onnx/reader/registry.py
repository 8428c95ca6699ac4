"""The table of supported operators. The functions in `operators/` and `constant_folding` add themselves."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar, get_args, get_origin

from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import FLOATS
from adamas.formats.onnx.reader.protobuf import printable
from adamas.formats.onnx.reader.tensors import Dynamic, require_dynamic

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """How one of ONNX's operators is converted. `operators/__init__.py` explains the signature's part."""

    convert: Callable[..., Any]
    dtypes: frozenset[str]
    """The types that its first input may have, unless that is a constant."""
    takes_constants: bool
    """Whether `convert` also handles a node whose inputs are all constant."""
    ignored: Sequence[str]
    """Attributes that have no effect on anything that is supported."""
    is_elementwise: bool
    """Whether it may be applied to each element of a shape in turn."""

    def apply(self, builder: NetworkBuilder, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        """Call `convert` for a node. An optional input that the node leaves out is None in `inputs`."""
        parameters = dict(inspect.signature(self.convert).parameters)
        convert = partial(self.convert, builder) if parameters.pop("builder", None) else self.convert
        attributes = {name: value for name, value in attributes.items() if name not in self.ignored}
        if next(iter(parameters.values())).annotation is Dynamic:
            require_dynamic(inputs[0])
        if all(x is not None for x in inputs):
            return convert(*inputs, **attributes)
        by_name = {name: x for name, x in zip(parameters, inputs, strict=False) if x is not None}
        return convert(**by_name, **attributes)

    def unsupported_attributes(self, attributes: Mapping[str, Any]) -> Iterator[str]:
        """Yield a message for each attribute that the signature of `convert` does not allow."""
        parameters = inspect.signature(self.convert).parameters
        for name, attribute in attributes.items():
            if name not in parameters and name not in self.ignored:
                yield f"the attribute {printable(name)} is not supported."
            elif name in parameters and get_origin(parameters[name].annotation) is Literal:
                allowed = get_args(parameters[name].annotation)
                values = attribute if isinstance(attribute, list) else [attribute]
                if not all(value in allowed for value in values):
                    choices = " or ".join(map(str, allowed))
                    yield f"{name}={printable(attribute)} is not supported, only {choices}."


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    dtypes: frozenset[str] = FLOATS,
    *,
    takes_constants: bool = False,
    ignored: Sequence[str] = (),
    is_elementwise: bool = False,
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as the converter of the operator `name`."""

    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, dtypes, takes_constants, ignored, is_elementwise)
        return function

    return register
