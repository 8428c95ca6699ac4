"""Cutting a network after one of its layers and putting a head of new layers there, for `with_head`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adamas.composition.cutting import Copy, cut, masks_of, numbered, rewritten
from adamas.composition.replay import AttachMasks
from adamas.errors import AdamasError
from adamas.graph.value import Value, as_float
from adamas.graph.walk import topological
from adamas.nn.assembly import BuiltNetwork, assemble, in_turn, with_stream
from adamas.nn.layer import input_like, is_layer
from adamas.nn.nested import name_weight
from adamas.nn.network import LayerRecord, Network, Port, WeightSpec


def graft(
    network: Network, after: str, layers: Sequence[Any], freeze: bool
) -> tuple[BuiltNetwork, tuple[WeightSpec, ...]]:
    """Apply `layers` to the output of the layer named `after`, and freeze the old layers if asked.

    Return the new network, with only the head's initializers, and what its first weights are in `network`.
    """
    record = _only_result(network, after)
    masks = masks_of(network, record)
    features = [record.output, *map(as_float, masks.values())]
    head = _build_head(features, tuple(masks), layers)
    base, kept = cut(network, [Port(after, value) for value in features])
    old_names = frozenset(base.layer_names)

    records = [layer for layer in head.network.layers if layer.kind != AttachMasks.__name__]
    if masks and not network.records_masks:  # Either all of a network's layers record their masks, or none.
        records = [replace(layer, masks=()) for layer in records]
    names = _unused_names(records, old_names, chosen={layer.name for layer in layers})
    first_stream = 1 + max(value.attrs.get("stream", -1) for value in topological(base.values))

    def shift_stream(value: Value) -> Value:
        return with_stream(value, value.attrs["stream"] + first_stream) if "stream" in value.attrs else value

    top = rewritten(
        Copy(head.network.outputs, head.network.weights, tuple(records)),
        {old.value: new.value for old, new in zip(head.network.inputs, base.outputs, strict=True)},
        _renamed(numbered(head.network.weights, len(kept)), names, {spec.name for spec in kept}),
        shift_stream,
    )
    (output,) = top.outputs
    output = replace(output, name=names.get(output.name, output.name) if layers else after)
    new_layers = (
        replace(layer, name=names[layer.name], within=layer.within and names[layer.within])
        for layer in top.layers
    )
    frozen = (old_names if freeze else base.frozen) | {names[name] for name in head.network.frozen}
    grafted = Network(base.inputs, (output,), base.weights + top.weights, (*base.layers, *new_layers), frozen)
    objects = tuple((layer, names[name]) for layer, name in head.layers if name in names)
    return BuiltNetwork(grafted, head.sources, objects), kept


def _only_result(network: Network, name: str) -> LayerRecord:
    records = {layer.output: layer for layer in reversed(network.layers) if layer.name == name}
    if len(records) > 1:
        raise AdamasError(f"The layer {name!r} has {len(records)} results, so a head cannot follow it.")
    return records.popitem()[1]


def _build_head(features: list[Value], mask_axes: tuple[int, ...], layers: Sequence[Any]) -> BuiltNetwork:
    """Build the head as a network of its own, with one input for the cut and one for each of its masks."""
    if not isinstance(layers, list | tuple) or not all(map(is_layer, layers)):
        raise AdamasError(f"A head is a list of layers, with no Input, but is {repr(layers)[:80]}.")
    inputs = [input_like(value.shape[1:]) for value in features]
    return assemble(inputs, in_turn(layers, AttachMasks(mask_axes)(inputs) if mask_axes else inputs[0]))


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


def _renamed(
    weights: Sequence[WeightSpec], layer_names: Mapping[str, str], taken: set[str]
) -> list[WeightSpec]:
    renamed = []
    for spec in weights:
        renamed.append(replace(spec, name=name_weight(spec.name, layer_names, taken)))
        taken.add(renamed[-1].name)
    return renamed
