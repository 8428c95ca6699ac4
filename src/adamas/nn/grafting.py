"""Cutting a network after one of its layers and putting a head of new layers there, for `with_head`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN, Value, as_float
from adamas.graph.walk import rewrite, substitute, topological
from adamas.nn.assembly import BuiltNetwork, assemble, stack, with_stream
from adamas.nn.layer import Input, Layer
from adamas.nn.masks import Masked
from adamas.nn.network import LayerRecord, Network, Port, WeightSpec, input_value, weight_value
from adamas.nn.scope import Scope


@dataclass(frozen=True)
class Graft:
    """A network whose first weights come from an old network, and whose last ones belong to the new head."""

    built: BuiltNetwork
    """The new network. Its initializers and layer objects are only the head's."""
    kept: list[str]
    """The parameter name that each of the first weights has in the old network."""


@dataclass(frozen=True, eq=False)
class _AttachMasks(Layer):
    """Masks its first input along each of `axes`, with the other inputs, which hold zeros and ones."""

    takes_list = True

    axes: tuple[int, ...]

    def build(self, x: list[Value], scope: Scope) -> Value:
        return Masked(x[0], {axis: mask > 0 for axis, mask in zip(self.axes, x[1:], strict=True)}).node()


def graft(network: Network, after: str, layers: Sequence[Layer], freeze: bool) -> Graft:
    """Apply `layers` to the output of the layer named `after`, and freeze the old layers if asked."""
    cut = _layer_output(network, after)
    masks = _masks_at(network, cut, after)
    features = [cut, *map(as_float, masks.values())]
    head = _build_head(features, tuple(masks), layers)

    needed = set(topological(features))
    base = Network(
        tuple(port for port in network.inputs if port.value in needed),
        tuple(Port("", value) for value in features),
        tuple(weight for weight in network.weights if weight.value in needed),
        tuple(_with_masks_in(needed, layer) for layer in network.layers if layer.output in needed),
    )
    kept = [weight.value.attrs["name"] for weight in base.weights]
    inputs = tuple(
        Port(port.name, input_value(n, port.value.shape[1:])) for n, port in enumerate(base.inputs)
    )
    base = _rewired(base, inputs, inputs, first_weight=0, first_stream=0, names={})
    old_names = frozenset(layer.name for layer in base.layers)

    records = [layer for layer in head.network.layers if layer.kind != _AttachMasks.__name__]
    if masks and not network.records_masks:  # Either all of a network's layers record their masks, or none.
        records = [replace(layer, masks=()) for layer in records]
    names = _unused_names(records, old_names, chosen={layer.name for layer in layers})
    top = replace(head.network, layers=tuple(records))
    if not layers:
        top = replace(top, outputs=(replace(top.outputs[0], name=after),))
    first_stream = 1 + max((value.attrs.get("stream", -1) for value in needed), default=-1)
    top = _rewired(top, inputs, base.outputs, first_weight=len(kept), first_stream=first_stream, names=names)

    frozen = old_names if freeze else network.frozen & old_names
    frozen |= {names[name] for name in head.network.frozen}
    grafted = Network(inputs, top.outputs, base.weights + top.weights, base.layers + top.layers, frozen)
    objects = tuple(layer for layer in head.layers if not isinstance(layer, _AttachMasks))
    names_by_id = {id(layer): names[head.names[id(layer)]] for layer in objects}
    return Graft(BuiltNetwork(grafted, head.initializers, names_by_id, objects), kept)


def _layer_output(network: Network, name: str) -> Value:
    outputs = {layer.output for layer in network.layers if layer.name == name}
    if not outputs:
        names = list(dict.fromkeys(layer.name for layer in network.layers))
        raise AdamasError(f"There is no layer {name!r}. The last ones are {', '.join(names[-12:])}.")
    if len(outputs) > 1:
        raise AdamasError(f"The layer {name!r} has {len(outputs)} results, so a head cannot follow it.")
    return outputs.pop()


def _masks_at(network: Network, cut: Value, name: str) -> dict[int, Value]:
    """Return the masks of `cut`, the output of the layer `name`, by axis."""
    record = next(layer for layer in network.layers if (layer.name, layer.output) == (name, cut))
    if record.masks or network.records_masks or cut.ndim < 3:
        return dict(record.masks)
    # Imported models and files of version 3 record only their outputs' masks. Such a mask also holds at the
    # cut if every sequence in the network has its length, and if it is computed before the cut.
    output_masks = {port.mask for port in network.outputs}
    mask = output_masks.pop() if len(output_masks) == 1 else None
    if mask is not None and cut not in topological([mask]):
        lengths = {layer.output.shape[:2] for layer in network.layers if layer.output.ndim > 2}
        if lengths == {mask.shape}:
            return {1: mask}
    if any(value.dtype == "bool" and value.shape == cut.shape[:2] for value in topological(network.values)):
        raise AdamasError(
            f"The layer {name!r} may give a masked sequence, and a new head would not know its padding. "
            "Put the head after the layer that sums the sequence up."
        )
    return {}


def _build_head(features: list[Value], mask_axes: tuple[int, ...], layers: Sequence[Layer]) -> BuiltNetwork:
    """Build the head as a network of its own, with one input for the cut and one for each of its masks."""
    if not isinstance(layers, list | tuple) or not all(isinstance(layer, Layer) for layer in layers):
        raise AdamasError(f"A head is a list of layers, with no Input, but is {repr(layers)[:80]}.")
    inputs = [Input([None if n is UNKNOWN else n for n in value.shape[1:]]) for value in features]
    if not mask_axes:
        return stack([inputs[0], *layers])
    x = _AttachMasks(mask_axes)(inputs)
    for layer in layers:
        x = layer(x)
    return assemble(inputs, x)


def _with_masks_in(needed: set[Value], layer: LayerRecord) -> LayerRecord:
    return layer if all(mask in needed for _, mask in layer.masks) else replace(layer, masks=())


def _unused_names(
    layers: Sequence[LayerRecord], old_names: frozenset[str], chosen: set[str | None]
) -> dict[str, str]:
    """Map each new layer's name to one that no old layer has. A name that the user chose cannot change."""
    if clashing := old_names & chosen:
        raise AdamasError(f"The model has a layer {min(clashing)!r} already. Give the new one another name.")
    names = {layer.name: layer.name for layer in layers}
    taken = {*old_names, *names}
    for name in names:
        if name in old_names:
            count = 1
            while f"{name}_{count}" in taken:
                count += 1
            names[name] = f"{name}_{count}"
            taken.add(names[name])
    return names


def _rewired(
    network: Network,
    inputs: tuple[Port, ...],
    sources: Sequence[Port],
    first_weight: int,
    first_stream: int,
    names: Mapping[str, str],
) -> Network:
    """Return `network` with new `inputs`, and with its weights, streams and layers renumbered.

    Where it read its old inputs it reads `sources`, which are computed from the new ones.
    """

    def renamed(name: str) -> str:
        return names.get(name, name)

    def shift_stream(value: Value) -> Value:
        return with_stream(value, value.attrs["stream"] + first_stream) if "stream" in value.attrs else value

    weights = {}
    for number, weight in enumerate(network.weights, first_weight):
        layer_name, slash, rest = weight.name.partition("/")
        value = weight_value(number, weight.value.shape)
        weights[weight] = WeightSpec(renamed(layer_name) + slash + rest, value, weight.role)
    replacements = {old.value: new.value for old, new in weights.items()}
    replacements |= {old.value: new.value for old, new in zip(network.inputs, sources, strict=True)}
    new_values = substitute(rewrite(network.values, shift_stream), replacements)
    new = dict(zip(network.values, new_values, strict=True))
    layers = (
        replace(
            layer.replaced(new),
            name=renamed(layer.name),
            weights=tuple(weights[weight] for weight in layer.weights if weight in weights),
            within=layer.within and renamed(layer.within),
        )
        for layer in network.layers
    )
    outputs = (
        Port(renamed(port.name), new[port.value], None if port.mask is None else new[port.mask])
        for port in network.outputs
    )
    return Network(inputs, tuple(outputs), tuple(weights.values()), tuple(layers))
