"""Taking a part of a network, and copying a network's graph onto other inputs and weights."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from adamas.errors import AdamasError
from adamas.graph.value import Value, cast
from adamas.graph.walk import topological
from adamas.nn.nested import MODEL
from adamas.nn.network import LayerRecord, Network, Port, WeightSpec, input_value, weight_value


class Copy(NamedTuple):
    """A network's parts, on other values."""

    outputs: tuple[Port, ...]
    weights: tuple[WeightSpec, ...]
    layers: tuple[LayerRecord, ...]


def rewritten(
    network: Network | Copy,
    inputs: Mapping[Value, Value],
    weights: Sequence[WeightSpec],
    rule: Callable[[Value], Value] = lambda value: value,
) -> Copy:
    """Copy a network with these values for its inputs, these weights, and `rule` applied to each op."""
    specs = dict(zip(network.weights, weights, strict=True))
    new = {old: cast(value, old.dtype) for old, value in inputs.items()}
    new |= {old.value: spec.value for old, spec in specs.items()}
    for value in topological(_values_of(network.outputs, network.layers), stop=new.__contains__):
        if value not in new:
            new[value] = rule(value.with_inputs(new[source] for source in value.inputs))
    outputs = (Port(p.name, new[p.value], None if p.mask is None else new[p.mask]) for p in network.outputs)
    layers = (
        replace(layer.replaced(new), weights=tuple(specs[spec] for spec in layer.weights if spec in specs))
        for layer in network.layers
    )
    return Copy(tuple(outputs), tuple(weights), tuple(layers))


def _values_of(ports: Iterable[Port], layers: Iterable[LayerRecord] = ()) -> list[Value]:
    values = [value for port in ports for value in (port.value, port.mask) if value is not None]
    return values + [
        v for layer in layers for v in (layer.output, *dict(layer.masks).values(), *layer.losses)
    ]


def numbered(weights: Iterable[WeightSpec], first: int = 0) -> list[WeightSpec]:
    return [replace(spec, value=weight_value(n, spec.value.shape)) for n, spec in enumerate(weights, first)]


def cut(
    network: Network, outputs: Sequence[Port], inputs: Sequence[Port] = ()
) -> tuple[Network, tuple[WeightSpec, ...]]:
    """Return the part that computes `outputs`, and what each of its weights is in `network`.

    It starts from `inputs`, which may be any layers' results, or else from the network's own that it needs.
    """
    sources = {port.value for port in inputs}
    losses = _losses_before(network, outputs, sources)
    needed = set(topological([*_values_of(outputs), *losses], stop=sources.__contains__))
    if missing := [port.name for port in network.inputs if inputs and port.value in needed - sources]:
        raise AdamasError(
            f"The outputs depend on the input {missing[0]!r} by a way that passes none of the given inputs, "
            "or for a mask. Add it to inputs, or cut the model where one value carries everything."
        )
    if unused := [port.name for port in inputs if port.value not in needed]:
        raise AdamasError(f"No output depends on {unused[0]!r}. Leave it out of inputs.")

    inputs = inputs or [port for port in network.inputs if port.value in needed]
    replaced = sources - {port.value for port in network.inputs}
    layers = [
        replace(
            layer,
            masks=layer.masks if needed.issuperset(dict(layer.masks).values()) else (),
            losses=tuple(filter(losses.__contains__, layer.losses)),
        )
        for layer in network.layers
        if (layer.output in needed and layer.output not in replaced)
        or not losses.keys().isdisjoint(layer.losses)
    ]
    needed.update(topological((layer.output for layer in layers), stop=sources.__contains__))
    kept = tuple(spec for spec in network.weights if spec.value in needed)
    ports = tuple(Port(port.name, input_value(n, port.value.shape[1:])) for n, port in enumerate(inputs))
    new_inputs = {old.value: new.value for old, new in zip(inputs, ports, strict=True)}
    copy = rewritten(Copy(tuple(outputs), kept, tuple(layers)), new_inputs, numbered(kept))
    return Network(ports, *copy, network.frozen & {layer.name for layer in layers}), kept


def _losses_before(network: Network, outputs: Sequence[Port], sources: set[Value]) -> dict[Value, None]:
    """Return what the layers between `sources` and `outputs` add to the loss."""
    if not network.added_losses:
        return {}
    needed = set(topological(_values_of(outputs), stop=sources.__contains__))
    ends, named = {port.value for port in outputs}, network.with_parts(port.name for port in outputs)
    ports = {port.value for port in network.inputs}
    found, names, is_past_the_end = dict[Value, None](), set[str | None](), False
    for layer in network.layers:
        if layer.output in needed:
            # A layer that passes its input on has the same result as the one before it.
            is_inside = layer.output not in sources - ports and not (
                is_past_the_end and layer.output in ends and layer.name not in named
            )
        else:  # A layer's `build` may call another only for its loss.
            used = ports.intersection(topological(layer.losses, stop=sources.__contains__))
            is_inside = layer.within in names and used <= needed
        if is_inside:
            names.add(layer.name)
            found |= dict.fromkeys(layer.losses)
        is_past_the_end |= layer.name in named
    return found


def results_of(network: Network, name: str, inputs: Sequence[Port] = ()) -> list[LayerRecord]:
    """Return the records of a layer's first call, or of its first that follows from `inputs`.

    A nested model has one for each of its outputs.
    """
    sources = {port.value for port in inputs}
    others = {port.value for port in network.inputs} - sources

    def follows(place: int) -> bool:
        return others.isdisjoint(topological([network.layers[place].output], stop=sources.__contains__))

    places = [place for place, layer in enumerate(network.layers) if layer.name == name]
    first = next(filter(follows, places), places[0])
    if network.layers[first].kind != MODEL:
        return [network.layers[first]]
    return list(takewhile(lambda layer: layer.name == name, network.layers[first:]))


def hides_masks(network: Network) -> bool:
    """Return whether a network may have masks that its layers do not record."""
    if network.records_masks:
        return False
    sequences = {layer.output.shape[:2] for layer in network.layers if layer.output.ndim > 2}
    return any(value.dtype == "bool" and value.shape in sequences for value in topological(network.values))


def masks_of(network: Network, record: LayerRecord) -> dict[int, Value]:
    """Return the masks of a layer's result, by axis."""
    result = record.output
    if record.masks or network.records_masks or result.ndim < 3:
        return dict(record.masks)
    # Imported models and files of version 3 record only their outputs' masks. Such a mask also holds at the
    # cut if every sequence in the network has its length, and if it is computed before the cut.
    output_masks = {port.mask for port in network.outputs}
    mask = output_masks.pop() if len(output_masks) == 1 else None
    if mask is not None and result not in topological([mask]):
        lengths = {layer.output.shape[:2] for layer in network.layers if layer.output.ndim > 2}
        if lengths == {mask.shape}:
            return {1: mask}
    if any(
        value.dtype == "bool" and value.shape == result.shape[:2] for value in topological(network.values)
    ):
        raise AdamasError(
            f"The layer {record.name!r} may give a masked sequence, and a new head would not know its "
            "padding. Cut after the layer that sums the sequence up."
        )
    return {}
