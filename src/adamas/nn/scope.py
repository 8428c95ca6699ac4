"""The scope through which a layer's `build` declares weights, and the record that each call leaves."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.value import ROWS, UNKNOWN, Value, as_float, as_value, describe, parameter
from adamas.nn import masks
from adamas.nn.constraints import ConstraintLike, constraint_graph
from adamas.nn.initializers import Initializer, InitializerLike, resolve_initializer
from adamas.nn.nested import NestedCall
from adamas.nn.network import Role
from adamas.nn.regularizers import RegularizerLike, penalty, regularizer_graph, resolve_regularizer
from adamas.nn.user_code import outside_user_code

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
    regularizer: Value | None = None
    constraint: Value | None = None


class LayerCall:
    """The record of one call of a layer, which `assembly` reads from the call's nodes."""

    def __init__(
        self,
        layer: Any,
        outer: LayerCall | None,
        as_list: bool,
        mask: Value | None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.layer = layer
        self.outer = outer
        """The call whose `build` made this one, or None at the top level."""
        self.number = next(_call_numbers)
        self.weights: dict[str, DeclaredWeight] = {}
        self.created_layers: dict[int, object] = outer.created_layers if outer else {}
        """The layers that any `build` has created since the outermost call began, by id."""
        self.sublayer_positions: dict[int, int] = {}
        """The position of each layer that this call's `build` has called, by id, in order of first use."""
        self.losses: list[Value] = []
        """What the call adds to the loss."""
        self.calls_add_loss = False
        self.inner_calls: list[LayerCall] = []
        """The finished calls that this one's `build` has made, however deep."""
        self.node: Value | None = None
        """The node of its first result, once it has finished."""
        self.training = True
        """The mode that `build` is running for."""
        self.reads_mode = False
        self.nested: NestedCall | None = None
        """If the layer is a model, its own layers and weights."""
        self.time_axes: int = outer.inner_time_axes if outer else 0
        """The number of axes after the rows that enclosing TimeDistributed layers hide from this one."""
        self.inner_time_axes: int = 0
        """What `time_axes` is for the layers that this call's `build` calls."""
        self.as_list, self.mask, self.options = as_list, mask, options or {}
        """The arguments of `Layer._apply`, with which the call can be repeated."""
        self._new_keys: dict[type, list[str]] = defaultdict(list)
        self._new_counts: Counter[type] = Counter()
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
                owner_id, key = layer_id, self.outer._key_of_new_layer(type(self.layer), position)
                vars(self.layer)["_sharing_key"] = owner_id, key
        return str(key if owner_id == layer_id else layer_id)

    def _key_of_new_layer(self, kind: type, position: int) -> str:
        """Return the key of a layer that `build` created. The nth of a class has one key in both modes."""
        keys, index = self._new_keys[kind], self._new_counts[kind]
        self._new_counts[kind] += 1
        if index == len(keys):
            keys.append(f"{self.key}.{position}")
        return keys[index]

    def switch_to_inference(self) -> None:
        """Prepare for a second run of `build`, which shares the weights of the first."""
        self.training, self.losses, self.inner_calls = False, [], []
        self._new_counts.clear()


class Scope:
    """The second argument of `Layer.build`, which gives it weights, its input's mask and the mode.

    Adamas makes a scope for each call of a layer. Calls of the same layer object get the same weights.
    """

    def __init__(self, call: LayerCall, mask: Value | None) -> None:
        self._call = call
        self._time_axes = call.time_axes
        self._mask = mask
        self._mask_was_set = False
        self._stream_numbers = itertools.count()
        self._weight_names: set[str] = set()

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

    @property
    def training(self) -> bool:
        """Whether the network is training, as in `fit`, and not predicting or evaluating.

        If `build` reads this, it runs once for each mode, with the same weights. So both `if scope.training`
        and `ops.where(scope.training, a, b)` work.

        Example:
            >>> class Doubled(ad.Layer):
            ...     def build(self, x, scope):
            ...         return 2 * x if scope.training else x
            >>> model = ad.Sequential([ad.Input((1,)), Doubled()])
            >>> model([[3]]).tolist(), model([[3]], training=True).tolist()
            ([[3.0]], [[6.0]])
        """
        self._call.reads_mode = True
        return self._call.training

    def add_loss(self, value: Value) -> None:
        """Add a term to the loss that the model is trained on and reports.

        Args:
            value: One number for each row, which is weighted and averaged as the row's own loss is. Or one
                number for the batch, such as `x.mean()`, which is added as it is.

        Example:
            >>> class Sparse(ad.Layer):
            ...     def build(self, x, scope):
            ...         scope.add_loss(abs(x).sum(axis=-1))
            ...         return x
            >>> ad.Sequential([ad.Input((2,)), Sparse()]).evaluate([[1, -2], [3, 4]])
            {'loss': 5.0}
        """
        if not isinstance(value, Value) or value.row_size != 1:
            given = f"has shape {describe(value.shape)}" if isinstance(value, Value) else f"is {value!r}"
            raise AdamasError(
                f"An added loss must be a value of ops with one number, or one for each row, but {given}. "
                "Take its sum or its mean, as with axis=-1."
            )
        self._call.losses.append(_plain_loss(value))
        self._call.calls_add_loss = True

    def _penalize(self, output: Value, given: RegularizerLike) -> None:
        """Add an activity regularizer's penalty. As in Keras, it is divided by the number of rows."""
        if (regularizer := resolve_regularizer(given)) is not None:
            self._call.losses.append(
                _plain_loss(penalty(regularizer, as_float(output)) / primitives.length(output, 0))
            )

    def weight(
        self,
        name: str,
        shape: Sequence[int],
        start: InitializerLike = "glorot_uniform",
        *,
        trainable: bool = True,
        regularizer: RegularizerLike = None,
        constraint: ConstraintLike = None,
    ) -> Value:
        """Declare a weight of this layer, and return it as a value for use in ops.

        Args:
            name: A name that no other weight of this layer has.
            shape: The weight's shape. It may depend on the input's, but not on the number of rows.
            start: The initializer: a name such as "zeros" or "he_normal", a number, an array of this shape,
                or a function of the shape and a NumPy `Generator`.
            trainable: If false, no optimizer changes the weight. With an array, that gives a constant.
            regularizer: A penalty on the weight, in the forms that `Dense` takes.
            constraint: What limits the weight after each update, likewise.

        Example:
            >>> class Gain(ad.Layer):
            ...     def build(self, x, scope):
            ...         return x * scope.weight("gain", x.shape[-1:], 0.5)
            >>> ad.Sequential([ad.Input((2,)), Gain()]).get_weights()
            [array([0.5, 0.5], dtype=float32)]
        """
        check_name("" if name is None else name)
        role = Role.TRAINED if trainable else Role.FIXED
        return self._declare(name, shape, start, role, regularizer, constraint)

    def _weight_from(
        self, layer: object, stem: str, shape: Sequence[int], *, name: str = "", role: Role = Role.TRAINED
    ) -> Value:
        """Declare the weight that a layer's `{stem}_initializer`, regularizer and constraint describe."""
        start, *others = (
            getattr(layer, f"{stem}_{kind}") for kind in ("initializer", "regularizer", "constraint")
        )
        return self._declare(name or stem, shape, start, role, *others)

    @outside_user_code
    def _declare(
        self,
        name: str,
        shape: Sequence[int],
        initializer: InitializerLike,
        role: Role,
        regularizer: RegularizerLike = None,
        constraint: ConstraintLike = None,
    ) -> Value:
        """Declare a weight with any role. Only built-in layers need the roles that `weight` lacks."""
        if not isinstance(shape, Sequence) or not are_whole_numbers(shape) or min(shape, default=1) < 1:
            raise AdamasError(f"The shape of {name} must be positive whole numbers, but is {shape!r}.")
        if UNKNOWN in shape:
            raise AdamasError(
                f"Its {name} would have shape {tuple(shape)}, which depends on a length that is None. "
                "Give the Input that length, or first pool over time or over the image."
            )
        value = parameter(f"{self._call.key}/{name}", tuple(map(int, shape)))
        functions = regularizer_graph(regularizer, value.shape), constraint_graph(constraint, value.shape)
        declared = DeclaredWeight(
            name, value, resolve_initializer(initializer, value.shape), role, *functions
        )
        if name in self._weight_names or self._call.weights.setdefault(name, declared).value != value:
            raise AdamasError(f"It has two weights named {name!r}.")
        self._weight_names.add(name)
        return value

    def _axes(self, x: Value, axis: int | Sequence[int], verb: str) -> list[int]:
        """Return a layer's `axis` argument as a list of axes of `x`, counted from the front."""
        given = axis if isinstance(axis, Sequence) else [axis]
        step = parameter("step", (ROWS, *x.shape[1 + self._time_axes :]))
        return [views.checked_axis(step, each, verb) + self._time_axes for each in given]

    def _constant(self, numbers: ArrayLike) -> Value:
        """Return a number or an array from a layer's arguments as a value."""
        return as_value(numbers if np.ndim(numbers) else float(np.asarray(numbers)))

    def _random_stream(self) -> int:
        """Return a new stream number. Random ops with different stream numbers are independent."""
        if (index := next(self._stream_numbers)) >= STREAMS_PER_CALL:
            raise AdamasError(f"It has more than {STREAMS_PER_CALL:,} random layers. Call it in parts.")
        return self._call.number * STREAMS_PER_CALL + index


@outside_user_code
def _plain_loss(value: Value) -> Value:
    """Return an added loss with shape () or (rows,), computed without the padding of masked sequences."""
    loss = masks.resolve(as_float(value))
    return primitives.reshape(loss.filled(list(loss.masks)).value, (ROWS,) if value.has_rows else ())
