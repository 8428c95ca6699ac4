"""Listing, numbering and naming the weights of a network that is being assembled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from adamas.errors import AdamasError
from adamas.graph.value import Value, describe
from adamas.graph.walk import dependents, topological
from adamas.nn.initializers import Initializer
from adamas.nn.nested import name_weight
from adamas.nn.network import WeightSpec, any_weight, weight_value
from adamas.nn.scope import DeclaredWeight
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import Weight, weight_behind


class WeightTable:
    """A network's weights in Keras's order: those that its layers declare, and those that it shares."""

    def __init__(
        self,
        nodes_by_layer: Mapping[str, list[Value]],
        names: Mapping[str, str],
        part_names: Mapping[str, Mapping[str, str]],
        order: Sequence[Value],
    ) -> None:
        """By sharing key, the mappings give each layer's calls, its name, and a model's layers' names."""
        self.specs: list[WeightSpec] = []
        self.sources: list[Initializer | Weight] = []
        """For each weight, its initializer, or the `Weight` that it shares."""
        self.of_layer: dict[str, tuple[WeightSpec, ...]] = {}
        self._by_source: dict[Value | Weight, WeightSpec] = {}
        declared = {key: _declared_weights(nodes, names[key]) for key, nodes in nodes_by_layer.items()}
        self._taken = {f"{names[key]}/{weight.name}" for key in declared for weight in declared[key]}
        self._names_elsewhere: set[str] | None = None

        calls = {key: nodes_by_layer[key][0].attrs["call"].nested for key in part_names}
        self._nested = {
            spec.value.attrs["weight"]: (spec, part_names[key])
            for key in reversed(calls)
            for spec in calls[key].weights
        }
        self._used = [weight for weight in map(weight_behind, order) if weight is not None]
        for key, nodes in nodes_by_layer.items():
            specs = [self._declare(weight, names[key]) for weight in declared[key]]
            if key in calls:
                specs += [self._share(spec.value.attrs["weight"]) for spec in calls[key].weights]
            elif self._used:
                specs += [self._share(weight) for node in nodes for weight in _weights_in_build(node)]
            self.of_layer[key] = tuple(dict.fromkeys(specs))
        self.between_layers: dict[WeightSpec, Value] = {}
        """The weights that only ops between layers use, each with the first batch that it affects."""
        for value in order:
            if (weight := weight_behind(value)) is not None and weight not in self._by_source:
                affected = dependents(order, [value])
                self.between_layers[self._share(weight)] = next(
                    v for v in order if v.has_rows and v in affected
                )

    def spec_of(self, parameter: Value) -> WeightSpec:
        """Return the weight that a parameter in the layers' graph stands for."""
        return self._by_source[parameter.attrs.get("weight", parameter)]

    def _add(self, key: Value | Weight, spec: WeightSpec, source: Initializer | Weight) -> WeightSpec:
        spec = self._by_source[key] = replace(spec, value=weight_value(len(self.specs), spec.value.shape))
        self.specs.append(spec)
        self.sources.append(source)
        return spec

    def _declare(self, weight: DeclaredWeight, layer_name: str) -> WeightSpec:
        name = f"{layer_name}/{weight.name}"
        spec = WeightSpec(name, weight.value, weight.role, weight.regularizer, weight.constraint)
        return self._add(weight.value, spec, weight.initializer)

    def _share(self, weight: Weight) -> WeightSpec:
        if weight in self._by_source:
            return self._by_source[weight]
        spec, layer_names = self._nested.get(weight) or (_spec_of_free(weight), {})
        name = name_weight(weight.name, layer_names, self._taken)
        if (
            name != weight.name
        ):  # The weight takes its new name, which must be unique in its other models too.
            name = name_weight(weight.name, layer_names, self._taken, self._elsewhere())
        self._taken.add(name)
        return self._add(weight, replace(spec, name=name), weight)

    def _elsewhere(self) -> set[str]:
        if self._names_elsewhere is None:
            owners = owners_of({*self._nested, *self._used})
            named = (each for owner in owners for each in (*owner.weights, *owner.network.weights))
            self._names_elsewhere = {each.name for each in named}
        return self._names_elsewhere


def _spec_of_free(weight: Weight) -> WeightSpec:
    """Describe a weight that ops use directly. One of another model keeps its regularizer and constraint."""
    for owner in owners_of([weight]):
        spec: WeightSpec = owner.network.weights[owner.index_of[weight]]
        return spec
    constraint = weight.constraint(any_weight(weight.shape)) if weight.constraint else None
    return WeightSpec(weight.name, weight._as_parameter(), weight._role, constraint=constraint)


def _weights_in_build(node: Value) -> Iterator[Weight]:
    """Yield the existing weights that a layer's `build` used in its own ops."""
    count = node.attrs["input_count"]
    inputs = set(node.inputs[:count])
    for value in topological(node.inputs[count:], stop=lambda value: value.op == "call" or value in inputs):
        if (weight := weight_behind(value)) is not None:
            yield weight


def _declared_weights(nodes: list[Value], layer_name: str) -> list[DeclaredWeight]:
    """Return the weights that the calls of one layer declared, which must agree in shape."""
    weights: dict[str, DeclaredWeight] = {}
    for node in nodes:
        for name, declared in node.attrs["call"].weights.items():
            shape = weights.setdefault(name, declared).value.shape
            if shape != declared.value.shape:
                raise AdamasError(
                    f"The layer {layer_name!r} is shared by inputs of shapes "
                    f"{describe(nodes[0].inputs[0].shape)} and {describe(node.inputs[0].shape)}, for which "
                    f"its {name} would have shapes {shape} and {declared.value.shape}. Use two layers."
                )
    return list(weights.values())
