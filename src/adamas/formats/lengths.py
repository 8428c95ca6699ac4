"""Rebuilding a network that takes sequences of any length for one length, which compiling needs.

Each node is written as it would be in a model file and read back on its new inputs, which applies the op's
shape rules again.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from adamas.errors import AdamasError
from adamas.formats.native.node_json import read_node, write_node
from adamas.graph import ops, primitives
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value, describe
from adamas.graph.walk import topological
from adamas.nn.network import Network, Port, input_value

_MAX_CACHED_OPS = 100_000
_UNITS = (2, 4, 8, 16, 32, 64, 128)


def with_shapes(network: Network, row_shapes: tuple[Shape, ...]) -> Network:
    """Return `network` for inputs whose rows have these shapes, which must fit its own.

    Results are cached.
    """
    if not any(UNKNOWN in port.value.shape for port in network.inputs):
        return network
    if (sized := network.sized.get(row_shapes)) is None:
        if len(network.sized) * len(topological(network.values)) > _MAX_CACHED_OPS:
            network.sized.clear()
        sized = network.sized[row_shapes] = _rebuild_network(network, row_shapes)
    return sized


def with_length(network: Network, length: int) -> Network:
    """Return `network` with this length wherever an input has None."""
    shapes = [port.value.shape for port in network.inputs]
    if not any(UNKNOWN in shape for shape in shapes):
        raise AdamasError(
            f"length is for an input with an axis of None, but the model takes "
            f"{' and '.join(map(describe, shapes))}. Leave it out."
        )
    return with_shapes(network, tuple(tuple(length if n is UNKNOWN else n for n in s[1:]) for s in shapes))


def _rebuilt_values(network: Network, row_shapes: tuple[Shape, ...]) -> dict[Value, Value]:
    new = {
        port.value: input_value(n, row)
        for n, (port, row) in enumerate(zip(network.inputs, row_shapes, strict=True))
    }
    for old in topological(network.values):
        if old not in new:
            new[old] = rebuild_node(old, [new[source] for source in old.inputs])
    return new


def _described(row_shapes: Iterable[Shape]) -> str:
    return " and ".join(describe((ROWS, *row)) for row in row_shapes)


def _size_hint(network: Network, row_shapes: tuple[Shape, ...]) -> str:
    """Name a larger size of image that the network takes. A U-Net's must survive being halved."""
    wanted = [port.value.shape[1:] for port in network.inputs]
    for unit in _UNITS if any(shape.count(UNKNOWN) > 1 for shape in wanted) else ():
        larger = tuple(
            tuple(n + -n % unit if was is UNKNOWN else n for n, was in zip(*pair, strict=True))
            for pair in zip(row_shapes, wanted, strict=True)
        )
        with suppress(AdamasError):
            _rebuilt_values(network, larger)
            return f" Pad or resize them to a size that fits, such as {_described(larger)}."
    return ""


def _rebuild_network(network: Network, row_shapes: tuple[Shape, ...]) -> Network:
    try:
        new = _rebuilt_values(network, row_shapes)
    except AdamasError as error:
        shapes, hint = _described(row_shapes), _size_hint(network, row_shapes)
        raise AdamasError(f"The network cannot take inputs of shape {shapes}. {error}{hint}") from None

    def ports(old: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(
            Port(port.name, new[port.value], None if port.mask is None else new[port.mask]) for port in old
        )

    layers = tuple(layer.replaced(new) for layer in network.layers)
    return replace(network, inputs=ports(network.inputs), outputs=ports(network.outputs), layers=layers)


def rebuild_node(old: Value, inputs: list[Value]) -> Value:
    """Return the op `old` on inputs that have known lengths in place of its own inputs' unknown ones."""
    if not any(UNKNOWN in value.shape for value in (old, *old.inputs)):
        return old.with_inputs(inputs)
    if old.op == "reshape":
        if old.shape.count(UNKNOWN) == 1:
            return ops.reshape(inputs[0], [-1 if n is UNKNOWN else n for n in old.shape])
        # Several unknown lengths keep their order.
        lengths = (n for n, was in zip(inputs[0].shape, old.inputs[0].shape, strict=True) if was is UNKNOWN)
        return ops.reshape(inputs[0], [next(lengths) if n is UNKNOWN else n for n in old.shape])
    if old.op == "broadcast":
        given = (1,) * (old.ndim - inputs[0].ndim) + inputs[0].shape
        shape = tuple(now if was is UNKNOWN else was for was, now in zip(old.shape, given, strict=True))
        return primitives.broadcast(inputs[0], shape)
    if old.op == "softmax":  # `ops.softmax` refuses an axis of length 1, but a sequence may have one step.
        return Value(old.op, inputs, inputs[0].shape, old.dtype)
    value = read_node(write_node(old, []), inputs)
    if any(was is not UNKNOWN and was != now for was, now in zip(old.shape, value.shape, strict=True)):
        raise AdamasError(f"They are too short for a {old.op} of shape {describe(old.shape)}.")
    return value
