"""A network's first layers, with new ones after them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN, Value, as_float
from adamas.graph.walk import rewrite, substitute, topological
from adamas.nn.assembly import Built, assemble, stack
from adamas.nn.layer import Input, Layer, Scope
from adamas.nn.masks import Masked
from adamas.nn.network import LayerRecord, Network, Port, WeightSpec, input_value, weight_value


@dataclass(frozen=True)
class Graft:
    built: Built
    """Its initializers are those of the new weights, which come last."""
    kept: list[str]
    """The parameters of the old network that its first weights are."""


@dataclass(frozen=True, eq=False)
class _Masked(Layer):
    """Gives its first input the masks that the others stand for."""

    takes_list = True

    axes: tuple[int, ...]

    def build(self, x: list[Value], scope: Scope) -> Value:
        return Masked(x[0], {axis: mask > 0 for axis, mask in zip(self.axes, x[1:], strict=True)}).node()


def graft(network: Network, after: str, layers: Sequence[Layer], freeze: bool) -> Graft:
    cut = _output_of(network, after)
    masks = _masks_at(network, cut, after)
    ends = [cut, *map(as_float, masks.values())]
    head, needed = _head(ends, tuple(masks), layers), set(topological(ends))
    inputs = [port for port in network.inputs if port.value in needed]
    records = [layer for layer in network.layers if layer.output in needed]
    records = [r if needed.issuperset(m for _, m in r.masks) else replace(r, masks=()) for r in records]
    kept = [weight for weight in network.weights if weight.value in needed]
    base = Network(tuple(inputs), tuple(Port("", end) for end in ends), tuple(kept), tuple(records))
    ports = tuple(Port(port.name, input_value(n, port.value.shape[1:])) for n, port in enumerate(inputs))
    base = _renumbered(base, ports, ports, 0, {})

    own = [layer for layer in head.network.layers if layer.kind != _Masked.__name__]
    if masks and not network.records_masks:  # Either all of a network's layers record their masks, or none.
        own = [replace(layer, masks=()) for layer in own]
    names = _free_names(own, {layer.name for layer in records}, {layer.name for layer in layers})
    top = replace(head.network, layers=tuple(own))
    if not layers:
        top = replace(top, outputs=(replace(top.outputs[0], name=after),))
    streams = 1 + max((value.attrs.get("stream", -1) for value in needed), default=-1)
    top = _renumbered(top, ports, base.outputs, len(kept), names, streams)
    old = frozenset(layer.name for layer in records)
    frozen = (old if freeze else network.frozen & old) | {names[name] for name in head.network.frozen}
    whole = Network(base.inputs, top.outputs, base.weights + top.weights, base.layers + top.layers, frozen)
    objects = tuple(layer for layer in head.layers if not isinstance(layer, _Masked))
    return Graft(
        Built(whole, head.initializers, {id(o): names[head.names[id(o)]] for o in objects}, objects),
        [w.value.attrs["name"] for w in kept],
    )


def _output_of(network: Network, name: str) -> Value:
    outputs = {layer.output for layer in network.layers if layer.name == name}
    if not outputs:
        names = list(dict.fromkeys(layer.name for layer in network.layers))
        raise AdamasError(f"There is no layer {name!r}. The last ones are {', '.join(names[-12:])}.")
    if len(outputs) > 1:
        raise AdamasError(f"The layer {name!r} has {len(outputs)} results, so a head cannot follow it.")
    return outputs.pop()


def _masks_at(network: Network, cut: Value, name: str) -> dict[int, Value]:
    """Imported models and files before version 4 record only their outputs' masks."""
    if own := next(layer.masks for layer in network.layers if (layer.name, layer.output) == (name, cut)):
        return dict(own)
    if len(cut.shape) < 3 or network.records_masks:
        return {}
    masks = {port.mask for port in network.outputs}
    if len(masks) == 1 and (mask := masks.pop()) is not None and cut not in topological([mask]):
        lengths = {layer.output.shape[:2] for layer in network.layers if len(layer.output.shape) > 2}
        if lengths == {mask.shape}:
            return {1: mask}
    if any(value.dtype == "bool" and value.shape == cut.shape[:2] for value in topological(network.values)):
        raise AdamasError(
            f"The layer {name!r} may give a masked sequence, and a new head would not know its padding. "
            "Put the head after the layer that sums the sequence up."
        )
    return {}


def _head(ends: list[Value], axes: tuple[int, ...], layers: Sequence[Layer]) -> Built:
    if not isinstance(layers, list | tuple) or not all(isinstance(own, Layer) for own in layers):
        raise AdamasError(f"A head is a list of layers, with no Input, but is {repr(layers)[:80]}.")
    inputs = [Input([None if n is UNKNOWN else n for n in end.shape[1:]]) for end in ends]
    if len(inputs) == 1:
        return stack([inputs[0], *layers])
    x = _Masked(axes)(inputs)
    for layer in layers:
        x = layer(x)
    return assemble(inputs, x)


def _free_names(layers: Sequence[LayerRecord], taken: set[str], chosen: set[str | None]) -> dict[str, str]:
    """For each new layer's name, one that no old layer has."""
    if clashing := taken & chosen:
        raise AdamasError(f"The model has a layer {min(clashing)!r} already. Give the new one another name.")
    names = {layer.name: layer.name for layer in layers}
    for name in names:
        count = 0
        while names[name] in taken or (count and list(names.values()).count(names[name]) > 1):
            names[name] = f"{name}_{(count := count + 1)}"
    return names


def _renumbered(
    network: Network,
    inputs: tuple[Port, ...],
    feeds: Sequence[Port],
    first: int,
    names: dict[str, str],
    streams: int = 0,
) -> Network:
    """Reading `feeds`, made from `inputs`. Its weights count from `first`, and streams from `streams`."""

    def shifted(value: Value) -> Value:
        if "stream" not in value.attrs:
            return value
        attrs = {**value.attrs, "stream": value.attrs["stream"] + streams}
        return Value(value.op, value.inputs, value.shape, value.dtype, **attrs)

    def renamed(weight: WeightSpec, number: int) -> WeightSpec:
        owner, slash, rest = weight.name.partition("/")
        return WeightSpec(
            names.get(owner, owner) + slash + rest, weight_value(number, weight.value.shape), weight.role
        )

    weights = {weight: renamed(weight, number) for number, weight in enumerate(network.weights, first)}
    swaps = {old.value: new.value for old, new in weights.items()}
    swaps |= {old.value: new.value for old, new in zip(network.inputs, feeds, strict=True)}
    new = dict(zip(network.values, substitute(rewrite(network.values, shifted), swaps), strict=True))
    layers = (
        replace(
            layer.replaced(new),
            name=names.get(layer.name, layer.name),
            weights=tuple(weights[weight] for weight in layer.weights if weight in weights),
            within=layer.within and names.get(layer.within, layer.within),
        )
        for layer in network.layers
    )
    return Network(
        inputs,
        tuple(
            Port(
                names.get(port.name, port.name),
                new[port.value],
                None if port.mask is None else new[port.mask],
            )
            for port in network.outputs
        ),
        tuple(weights.values()),
        tuple(layers),
    )
