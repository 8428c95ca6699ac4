"""Deriving the network that computes a model's Jacobian, for `model.jacobian` and for exported C.

It takes one more input, which says for each row which of the model's output elements to differentiate. A row
is run once for each such element, so the code has one size however many there are, and needs no op that a
gradient does not have.
"""

from dataclasses import replace

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.composites import drawn_in_inference, expand
from adamas.graph.gradients import gradients
from adamas.graph.value import ROWS
from adamas.graph.views import MAX_TABLE_ROWS
from adamas.nn.network import Network, Port, input_value


def output_count(network: Network) -> int:
    """Return the number of elements in a row of all the outputs together."""
    return sum(port.value.size for port in network.outputs)


def differentiable_inputs(network: Network) -> list[bool]:
    """Return whether each input holds anything but an embedding's indices. Raise if none does."""
    found = [not limits.all() for limits in network.index_limits]
    if not any(found):
        raise AdamasError(
            f"The input {network.inputs[0].name!r} holds an Embedding's indices, which have no derivative. "
            "Take the Jacobian of the layers after the Embedding, with model.submodel(outputs, inputs)."
        )
    return found


def check_has_jacobian(network: Network) -> None:
    if found := drawn_in_inference(port.value for port in network.outputs):
        raise AdamasError(
            f"The model draws {found[0].op} in inference, so it has no one Jacobian. Draw only in training, "
            "take the noise as an input, or differentiate a part of the model from model.submodel."
        )


def jacobian_network(network: Network) -> Network:
    """Return the network of one row of the Jacobian. The inputs of `network` must have known lengths.

    Its last input is a position in the flattened outputs. Its outputs are the gradient of that element by
    each input, and last the element itself.
    """
    check_has_jacobian(network)
    count = output_count(network)
    if count > MAX_TABLE_ROWS:
        raise AdamasError(f"A Jacobian has at most {MAX_TABLE_ROWS:,} outputs, but this has {count:,}.")
    position = input_value(len(network.inputs), ())
    flat = ops.concatenate([primitives.reshape(y.value, (ROWS, y.value.size)) for y in network.outputs], 1)
    element = ops.sum(ops.where(ops.equal(position[:, None], primitives.positions(count)), flat, 0), 1)
    by_input = gradients(expand([element], training=False)[0], [port.value for port in network.inputs])
    ports = (Port(port.name, gradient) for port, gradient in zip(network.inputs, by_input, strict=True))
    # The element keeps its composites, so that the indices of embeddings are still checked.
    return replace(
        network,
        inputs=(*network.inputs, Port("position", position)),
        outputs=(*ports, Port("element", element)),
    )
