"""A model as a layer: copying its graph into another network's, or into a loss, on the same weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from adamas.composition.cutting import Copy, hides_masks, rewritten
from adamas.composition.replay import for_masked_inputs
from adamas.errors import AdamasError
from adamas.formats.lengths import with_shapes
from adamas.graph import batch_norm, composites, draws, ops
from adamas.graph.composites import expand
from adamas.graph.recurrence.cells import GATES
from adamas.graph.rows import with_row_count
from adamas.graph.value import IN_USER_CODE, UNKNOWN, Value, as_float, describe
from adamas.graph.walk import topological
from adamas.nn import masks
from adamas.nn.assembly import with_stream
from adamas.nn.layer import Layer, input_like, is_batch, is_building
from adamas.nn.masks import Masked
from adamas.nn.nested import INPUT, ITSELF, MODEL, NestedCall
from adamas.nn.network import LayerRecord, Network, Port
from adamas.nn.padding import masks_of_output
from adamas.nn.scope import Scope
from adamas.nn.user_code import outside_user_code
from adamas.training.inputs.ports import check_row_counts, per_port
from adamas.training.model_state import ModelState


def call_on_values(model: object, state: ModelState, x: Any, training: bool | None) -> list[Value]:
    """Return the outputs of a model that is called on the values of a network or of a loss."""
    state.provenance.check_usable()
    inputs = [x] if isinstance(x, Value) else per_port("x", x, state.network.inputs)
    has_rows = any(isinstance(each, Value) and each.has_rows for each in inputs)
    is_inlined = IN_USER_CODE.get() and not (is_building() and has_rows)
    fits = (is_batch(each) or (is_inlined and isinstance(each, Value) and each.shape) for each in inputs)
    if len(inputs) != len(state.network.inputs) or not all(fits):
        names = ", ".join(port.name for port in state.network.inputs)
        raise AdamasError(
            f"As a layer, this model takes a value from an Input or a layer, with a row for each row, for "
            f"each of its inputs ({names}), but got {repr(x)[:80]}."
        )
    if is_inlined:
        return _inlined(state, inputs, bool(training), is_building())
    outputs: list[Value] = ModelLayer(model, state, training, name=state.network.name)(inputs)
    return outputs


@dataclass(frozen=True, eq=False)
class ModelLayer(Layer):
    """Stands for a model in one call. All the calls of a model count as those of one layer."""

    takes_list = True

    model: object
    state: ModelState = field(repr=False)
    training: bool | None

    @property
    def _kind(self) -> str:
        return type(self.model).__name__

    def build(self, x: list[Value], scope: Scope) -> list[Value]:
        state, call, inputs = self.state, scope._call, list(map(masks.resolve, x))
        network = _sized(state, inputs)
        copy = _copy(state, network, inputs, self.training, scope._random_stream)
        outputs = list(map(_masked, copy.outputs))

        def record(name: str, kind: str, value: Masked) -> LayerRecord:
            return LayerRecord(name, kind, value.value, (), masks=tuple(value.masks.items()))

        records = [
            *(record(ITSELF, MODEL, y) for y in outputs),
            *(
                record(f".{port.name}", INPUT, x)
                for port, x in zip(state.network.inputs, inputs, strict=True)
            ),
            *copy.layers,
        ]
        objects = ((self.model, ITSELF), *state.layers)
        call.key = str(id(state))
        call.nested = NestedCall(tuple(records), copy.weights, objects, hides_masks(network))
        call.losses += [loss for layer in copy.layers for loss in layer.losses]
        return [y.node() for y in outputs]


@outside_user_code
def _inlined(state: ModelState, x: list[Value], training: bool, is_in_layer: bool) -> list[Value]:
    """Return a model's outputs for a loss, or for constants in a layer. No record of its layers is kept."""
    if state.network.embeddings:
        raise AdamasError(
            "A model with an Embedding cannot be called in a loss or on constants, where nothing would check "
            "its indices. Make it a layer of the network, or call it in a step of your own."
        )
    if not any(value.has_rows for value in x):  # These are constants, or the batch of a loss that mixes rows.
        order = topological(state.network.values)
        if is_in_layer and any(value.op in GATES or "window" in value.attrs for value in order):
            raise AdamasError(  # No file or export has a form for those without rows.
                "In a layer, a model with a convolution, a pool or a recurrent layer needs a row for each "
                "row. Write model(0 * x + array), or use predict for constant outputs."
            )
        check_row_counts(state.network.inputs, [value.shape[0] for value in x])
        given = {input_like(value.shape[1:]): as_float(value) for value in x}
        outputs = [masks.resolve(y).value for y in _inlined(state, list(given), training, is_in_layer)]
        return with_row_count(expand(outputs, training=False), given, x[0].shape[0])
    inputs = [masks.resolve_loss(as_float(value)) for value in x]
    copy = _copy(state, _sized(state, inputs), inputs, training, lambda: 0)
    return [_masked(port).node() for port in copy.outputs]


def _masked(output: Port) -> Masked:
    return Masked(output.value, masks_of_output(output.value, output.mask))


def _sized(state: ModelState, inputs: Sequence[Masked]) -> Network:
    """Return the model's network for the lengths and the masks of these inputs, which must fit it."""
    for port, x in zip(state.network.inputs, inputs, strict=True):
        wanted, given = port.value.shape, x.value.shape
        if len(wanted) != len(given) or any(
            a not in (b, UNKNOWN) for a, b in zip(wanted, given, strict=True)
        ):
            raise AdamasError(
                f"The model's input {port.name!r} takes {describe(wanted)}, but got {describe(given)}."
            )
    network = for_masked_inputs(state, inputs) if any(x.masks for x in inputs) else state.network
    return with_shapes(network, tuple(value.shape[1:] for value in _with_masks(inputs)))


def _with_masks(inputs: Sequence[Masked]) -> list[Value]:
    """Return the inputs, and then their masks as numbers, as the network of `_sized` takes them."""
    return [*(x.value for x in inputs), *(as_float(mask) for x in inputs for mask in x.masks.values())]


def _copy(
    state: ModelState,
    network: Network,
    inputs: Sequence[Masked],
    training: bool | None,
    new_stream: Callable[[], int],
) -> Copy:
    """Return the network's parts on these inputs and on the model's weights, with streams of their own.

    `new_stream` numbers the layers' noise, which acts only in training. In a fixed mode it affects no result.
    """
    shared = zip(network.weights, state.weights, strict=True)
    specs = [replace(spec, name=weight.name, value=weight._as_parameter()) for spec, weight in shared]

    @cache
    def stream_for(_: int, is_draw: bool) -> int:
        return draws.new_stream() if is_draw else new_stream()

    def rule(value: Value) -> Value:
        if "stream" in value.attrs:
            is_draw = value.op in draws.OPS or bool(training)
            value = with_stream(value, stream_for(value.attrs["stream"], is_draw))
        return value if training is None else _in_mode(value, training)

    values = {port.value: x for port, x in zip(network.inputs, _with_masks(inputs), strict=True)}
    return rewritten(network, values, specs, rule)


def _in_mode(value: Value, training: bool) -> Value:
    """Return ops that act as this one does in the given mode, whichever mode the outer network is in."""
    match value.op:
        case "if_training":
            chosen, other = value.inputs if training else value.inputs[::-1]
            return chosen if chosen.shape == value.shape else ops.where(other > 0, chosen, chosen)
        case "dropout" if training:
            noise = draws.draw("random_uniform", value.shape, value.inputs[0], value.attrs["stream"])
            return value.inputs[0] * composites.kept(noise, value.attrs["rate"])
        case "dropout":
            return value.inputs[0]
        case "uniform" if training:
            return draws.draw("random_uniform", value.shape, value.inputs[0], value.attrs["stream"])
        case "batch_norm" if training and not value.inputs[3].attrs["weight"].is_frozen:
            raise AdamasError(
                "With training=True, its BatchNormalization would mix the rows of a batch in predict too. "
                "Leave training out, so that it follows the outer network, or freeze those layers."
            )
        case "batch_norm":
            return batch_norm.with_running_statistics(value)
    return value
