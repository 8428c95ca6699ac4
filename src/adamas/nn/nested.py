"""The record that a model leaves when it is called as a layer, and the names that its parts then get.

A network is flat: it lists the layers of a nested model after that model's own record, `within` it.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from adamas.graph.value import Value
from adamas.nn.network import LayerRecord, WeightSpec

MODEL = "Model"
"""The kind of a nested model's own records, of which each call has one for each output."""
INPUT = "Input"
"""The kind of the records of its inputs."""
ITSELF = ""
"""What a `NestedCall` names the model, whose name the outer network decides."""


@dataclass(frozen=True)
class NestedCall:
    """One call of a model as a layer, in the values of the outer network."""

    layers: tuple[LayerRecord, ...]
    weights: tuple[WeightSpec, ...]
    """Their values are parameters that hold the model's `Weight` objects."""
    objects: tuple[tuple[Any, str], ...]
    """The model and the layers that it was built from, with their names."""
    hides_masks: bool
    """Whether it may have masks that its layers do not record, as an imported model may."""

    @property
    def values(self) -> list[Value]:
        return [value for layer in self.layers for value in (layer.output, *dict(layer.masks).values())]

    @property
    def names(self) -> list[str]:
        """The names that its layers would like to keep."""
        return [layer.name for layer in self.layers if layer.name != ITSELF and not _is_own_input(layer)]

    def renamed(
        self, names: Mapping[str, str], caller: str | None, losses: Sequence[Value]
    ) -> Iterator[LayerRecord]:
        """Yield its records with these names and losses. `caller` is the layer that called it, if one did."""
        remaining = iter(losses)
        for layer in self.layers:
            within = caller if layer.name == ITSELF else names.get(layer.within or ITSELF, names[ITSELF])
            own_losses = tuple(next(remaining) for _ in layer.losses)
            yield replace(layer, name=names[layer.name], within=within, losses=own_losses)


def _is_own_input(layer: LayerRecord) -> bool:
    return layer.kind == INPUT and layer.within is None


def name_parts(call: NestedCall, model_name: str, taken: set[str]) -> dict[str, str]:
    """Name a nested model's layers, and add the names to `taken`. One that is taken becomes `model.layer`."""
    names = {ITSELF: model_name}
    for layer in call.layers:
        if layer.name not in names:
            wanted = model_name + layer.name if _is_own_input(layer) else layer.name
            names[layer.name] = _unused(wanted, model_name, [taken])
            taken.add(names[layer.name])
    return names


def name_weight(name: str, layer_names: Mapping[str, str], *taken: Set[str]) -> str:
    """Return a weight's name, given its layers' new names. One that is taken gets a prefix or a number."""
    layer, slash, rest = name.partition("/")
    wanted = layer_names.get(layer, layer) + slash + rest if slash else name
    return _unused(wanted, layer_names.get(ITSELF), taken)


def _unused(name: str, prefix: str | None, taken: Sequence[Set[str]]) -> str:
    candidate, count = name, 0
    while any(candidate in names for names in taken):
        count += 1
        candidate = f"{prefix}.{candidate}" if prefix else f"{name}_{count}"
    return candidate
