"""The scope through which a layer's `build` declares weights, and the record that each call leaves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN, Value, parameter
from adamas.nn.initializers import Initializer, InitializerLike, resolve_initializer
from adamas.nn.network import Role

STREAMS_PER_CALL = 1 << 10
"""The most random streams that one call of a layer can use."""

_call_numbers = itertools.count()


def check_name(name: object) -> None:
    """Raise unless `name` is None or can name a layer, a weight, an input or an output."""
    if name is not None and (not isinstance(name, str) or not name.isprintable() or not name or "/" in name):
        raise AdamasError(f'A name must be printable text without "/", but is {name!r}.')


@dataclass(frozen=True)
class DeclaredWeight:
    """A weight that `build` asked for. `value` is a placeholder until the network is assembled."""

    name: str
    value: Value
    initializer: Initializer
    role: Role


class LayerCall:
    """The record of one call of a layer, which `assembly` reads from the call's nodes."""

    def __init__(self, layer: Any, outer: LayerCall | None) -> None:
        self.layer = layer
        self.outer = outer
        """The call whose `build` made this one, or None at the top level."""
        self.number = next(_call_numbers)
        self.weights: dict[str, DeclaredWeight] = {}
        self.created_layers: dict[int, object] = outer.created_layers if outer else {}
        """The layers that any `build` has created since the outermost call began, by id."""
        self.sublayer_positions: dict[int, int] = {}
        """The position of each layer that this call's `build` has called, by id, in order of first use."""
        self.key = self._sharing_key()
        """Calls with the same key share their weights."""

    def __repr__(self) -> str:
        # A node's digest includes this text, which keeps the nodes of different calls distinct.
        return f"<call {self.number}>"

    def _sharing_key(self) -> str:
        """Return the key, which is normally the id of the layer object.

        A layer that is created inside `build` is a new object at each call of the outer layer, so its key is
        its position in that layer. The key is stored on the object in case `build` keeps the object for later
        calls, and together with the object's id, so that a copy does not inherit it.
        """
        layer_id = id(self.layer)
        owner_id, key = vars(self.layer).get("_sharing_key", (None, ""))
        if self.outer:
            positions = self.outer.sublayer_positions
            position = positions.setdefault(layer_id, len(positions))
            if layer_id in self.created_layers and owner_id != layer_id:
                owner_id, key = layer_id, f"{self.outer.key}.{position}"
                vars(self.layer)["_sharing_key"] = owner_id, key
        return str(key if owner_id == layer_id else layer_id)


class Scope:
    """The second argument of `Layer.build`, which gives it weights and the mask of its input.

    Adamas makes a scope for each call of a layer. Calls of the same layer object get the same weights.
    """

    def __init__(self, call: LayerCall, mask: Value | None) -> None:
        self._call = call
        self._mask = mask
        self._mask_was_set = False
        self._stream_numbers = itertools.count()

    @property
    def mask(self) -> Value | None:
        """The input's mask: booleans of shape (rows, time) that are false at padding, or None.

        Ops carry the mask to the result. Set this to give the result another mask, or None for no mask.

        Example:
            >>> class Length(ad.Layer):
            ...     def build(self, x, scope):
            ...         return ops.sum(scope.mask, axis=1, keepdims=True)
            >>> model = ad.Sequential([ad.Input((3, 1)), ad.Masking(), Length()])
            >>> model.predict([[[5], [7], [0]]]).tolist()
            [[2.0]]
        """
        return self._mask

    @mask.setter
    def mask(self, mask: Value | None) -> None:
        self._mask = mask
        self._mask_was_set = True

    def weight(
        self,
        name: str,
        shape: Sequence[int],
        start: InitializerLike = "glorot_uniform",
        *,
        trainable: bool = True,
    ) -> Value:
        """Declare a weight of this layer, and return it as a value for use in ops.

        Args:
            name: A name that no other weight of this layer has.
            shape: The weight's shape. It may depend on the input's, but not on the number of rows.
            start: The initializer: a name such as "zeros" or "he_normal", a number, an array of this shape,
                or a function of the shape and a NumPy `Generator`.
            trainable: If false, no optimizer changes the weight. With an array, that gives a constant.

        Example:
            >>> class Gain(ad.Layer):
            ...     def build(self, x, scope):
            ...         return x * scope.weight("gain", x.shape[-1:], 0.5)
            >>> ad.Sequential([ad.Input((2,)), Gain()]).get_weights()
            [array([0.5, 0.5], dtype=float32)]
        """
        check_name("" if name is None else name)
        return self._declare(name, shape, start, Role.TRAINED if trainable else Role.FIXED)

    def _declare(self, name: str, shape: Sequence[int], initializer: InitializerLike, role: Role) -> Value:
        """Declare a weight with any role. Only built-in layers need the roles that `weight` lacks."""
        if not isinstance(shape, Sequence) or not are_whole_numbers(shape) or min(shape, default=1) < 1:
            raise AdamasError(f"The shape of {name} must be positive whole numbers, but is {shape!r}.")
        if UNKNOWN in shape:
            raise AdamasError(
                f"Its {name} would have shape {tuple(shape)}, which follows the length of the sequences. "
                "Give the Input a length, or pool over time first."
            )
        weights = self._call.weights
        if name in weights:
            raise AdamasError(f"It has two weights named {name!r}.")
        value = parameter(f"{self._call.key}/{name}", tuple(map(int, shape)))
        weights[name] = DeclaredWeight(name, value, resolve_initializer(initializer, value.shape), role)
        return value

    def _random_stream(self) -> int:
        """Return a new stream number. Random ops with different stream numbers are independent."""
        return self._call.number * STREAMS_PER_CALL + next(self._stream_numbers)
