"""Building a model's layers again, for a call on masked sequences.

A network's graph has no place for a mask that its inputs lacked, and its ops do not show what each layer
would have done with one: a mean over time is by then a sum and a division. So the layers are called again.
"""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace

from adamas.errors import AdamasError
from adamas.graph.value import Value
from adamas.nn import masks
from adamas.nn.assembly import assemble
from adamas.nn.layer import Layer, input_like
from adamas.nn.masks import Masked
from adamas.nn.network import Network
from adamas.nn.scope import LayerCall, Scope
from adamas.training.model_state import ModelState

_FIX = "Put the Masking or the Embedding inside that model"


@dataclass(frozen=True, eq=False)
class AttachMasks(Layer):
    """Masks its first input along each of `axes`, with the other inputs, which hold zeros and ones."""

    takes_list = True

    axes: tuple[int, ...]

    def build(self, x: list[Value], scope: Scope) -> Value:
        return Masked(x[0], {axis: mask > 0 for axis, mask in zip(self.axes, x[1:], strict=True)}).node()


def for_masked_inputs(state: ModelState, inputs: Sequence[Masked]) -> Network:
    """Return a network with the model's weights, which takes its inputs and then each of their masks."""
    if state.layer_calls is None:
        raise AdamasError(
            "A model that was loaded, copied or cut from another has no layers to pass a mask to. "
            f"{_FIX}, or build it from layers and give it these weights with set_weights."
        )
    return Context().run(_rebuilt, state, inputs)  # These calls are no part of the layer being built.


def _rebuilt(state: ModelState, inputs: Sequence[Masked]) -> Network:
    assert state.layer_calls is not None
    old_inputs, old_outputs = state.layer_calls
    values, mask_values, new = list[Value](), list[Value](), dict[Value, Value]()
    for old, x in zip(old_inputs, inputs, strict=True):
        own = [input_like(old.shape[1:]), *(input_like([old.shape[axis]]) for axis in x.masks)]
        new[old] = AttachMasks(tuple(x.masks))(own) if x.masks else own[0]
        values.append(own[0])
        mask_values += own[1:]
    network = assemble([*values, *mask_values], _replayed(old_outputs, new)).network
    if [spec.value for spec in network.weights] != [spec.value for spec in state.network.weights]:
        raise AdamasError(f"Its layers declare other weights for this masked input. {_FIX}.")
    return replace(
        network, layers=tuple(each for each in network.layers if each.kind != AttachMasks.__name__)
    )


def _replayed(outputs: Sequence[Value], new: dict[Value, Value]) -> list[Value]:
    """Repeat the calls of layers, and the ops between them, that led from the keys of `new` to `outputs`."""
    results: dict[LayerCall, list[Value]] = {}
    pending = list(outputs)
    while pending:
        value = pending[-1]
        call: LayerCall | None = value.attrs.get("call")
        if missing := [source for source in _arguments(value) if source not in new and value not in new]:
            pending += missing
            continue
        if pending.pop() in new:
            continue
        if call is None:
            new[value] = _at_each_step(value, [new[source] for source in value.inputs])
            continue
        if call not in results:
            inputs = [new[source] for source in value.inputs[: value.attrs["input_count"]]]
            mask = None if call.mask is None else new[call.mask]
            y = call.layer._apply(inputs, call.as_list, mask, call.options)
            results[call] = y if isinstance(y, list) else [y]
        new[value] = results[call][value.attrs["place"]]
    return [new[value] for value in outputs]


def _arguments(value: Value) -> Sequence[Value]:
    if value.op != "call":
        return value.inputs
    mask = value.attrs["call"].mask
    return [*value.inputs[: value.attrs["input_count"]], *([] if mask is None else [mask])]


def _at_each_step(old: Value, inputs: list[Value]) -> Value:
    """Repeat an op between layers. One along time was written for a sequence without padding."""
    axes = {axis for source in inputs for axis in masks.resolve(source).masks}
    with suppress(AdamasError):
        value = Value(old.op, inputs, old.shape, old.dtype, **old.attrs)
        keeps_steps = old.attrs.get("axis") not in axes and len(masks.resolve(value).masks) >= len(axes)
        if keeps_steps or old.is_masked:
            return value
    raise AdamasError(
        f"It has a {old.op} along time between its layers, which was built without a mask. {_FIX}, or put "
        "that op in a Lambda."
    )
