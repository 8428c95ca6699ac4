"""Building a layer that reads `scope.training` once for each mode, and joining the two graphs."""

from collections.abc import Callable

from adamas.errors import AdamasError
from adamas.graph.composites import if_training
from adamas.graph.value import Value, constant, describe
from adamas.nn.masks import Masked
from adamas.nn.scope import LayerCall


def build_in_both_modes(call: LayerCall, build: Callable[[], list[Masked]]) -> list[Masked]:
    """Return the results of `build`, which runs again for inference if it read the mode in training."""
    in_training = build()
    if not call.reads_mode:
        return in_training
    trained_calls, trained_losses = call.inner_calls, call.losses
    call.switch_to_inference()
    in_inference = build()

    if _new_weights(call, trained_calls) != _new_weights(call, call.inner_calls):
        raise AdamasError(
            "Its build creates other layers with weights in training than in inference, so they cannot be "
            "paired. Create them in __init__, or before the `if scope.training`."
        )
    shapes = [" and ".join(describe(y.value.shape) for y in each) for each in (in_training, in_inference)]
    if shapes[0] != shapes[1] or [y.masks.keys() for y in in_training] != [
        y.masks.keys() for y in in_inference
    ]:
        raise AdamasError(
            "Its results must have the same shapes and masked axes in both modes, but it gives "
            f"{shapes[0]} in training and {shapes[1]} in inference."
        )

    nothing = constant(0)
    for inner in trained_calls:
        inner.losses = [if_training(loss, nothing) for loss in inner.losses]
    for inner in call.inner_calls:
        inner.losses = [if_training(nothing, loss) for loss in inner.losses]
    call.inner_calls += trained_calls
    call.losses = [
        *(if_training(loss, nothing) for loss in trained_losses),
        *(if_training(nothing, loss) for loss in call.losses),
    ]
    return list(map(_joined, in_training, in_inference))


def _new_weights(call: LayerCall, inner_calls: list[LayerCall]) -> set[Value]:
    """Return the weights of those inner calls whose layers `call` created."""
    created = (inner for inner in inner_calls if inner.key.startswith(f"{call.key}."))
    return {weight.value for inner in created for weight in inner.weights.values()}


def _joined(a: Masked, b: Masked) -> Masked:
    masks = {
        axis: mask if mask == b.masks[axis] else if_training(mask, b.masks[axis]) > 0
        for axis, mask in a.masks.items()
    }
    return Masked(a.value if a.value == b.value else if_training(a.value, b.value), masks)
