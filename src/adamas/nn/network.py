"""A network is a value that describes a model: its graph, its weights and the layers that they came from."""

from dataclasses import dataclass

from adamas.graph.value import ROWS, Shape, Value, parameter


@dataclass(frozen=True)
class Weight:
    name: str
    value: Value


@dataclass(frozen=True)
class LayerRecord:
    name: str
    kind: str
    output: Value
    weights: tuple[Weight, ...]


@dataclass(frozen=True)
class Network:
    input_name: str
    input: Value
    output: Value
    weights: tuple[Weight, ...]
    layers: tuple[LayerRecord, ...]

    @property
    def parameter_count(self) -> int:
        return sum(weight.value.size for weight in self.weights)


# Graphs name their parameters by number, so that no name of a user's can collide with one.


def input_value(shape: Shape) -> Value:
    return parameter("input 0", (ROWS, *shape))


def weight_value(number: int, shape: Shape) -> Value:
    return parameter(f"weight {number}", shape)
