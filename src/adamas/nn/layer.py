"""`Input`, the base class `Layer`, and what calling a layer does.

A call runs `build` at once, and wraps each result in a `call` node. The node carries the record of the call
and the result's masks until `assembly` makes a network. A layer object holds only its arguments.
"""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import partial, reduce
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import DTypeLike

from adamas.arguments import are_whole_numbers, flag, strict
from adamas.errors import AdamasError
from adamas.graph.casts import as_result
from adamas.graph.value import CAPTURE, IN_USER_CODE, ROWS, UNKNOWN, Shape, Value, as_float, describe
from adamas.nn import masks
from adamas.nn.activations import resolve_activation
from adamas.nn.constraints import resolve_constraint
from adamas.nn.initializers import resolve_initializer
from adamas.nn.masks import Masked
from adamas.nn.modes import build_in_both_modes
from adamas.nn.regularizers import RegularizerLike, resolve_regularizer
from adamas.nn.scope import LayerCall, Scope, check_name
from adamas.nn.user_code import trace

LayerType = TypeVar("LayerType", bound="Layer")

_INPUT_DTYPES = ("float32", "bool", "uint8", "int32", "int64")

_CHECKS: dict[object, Callable[[Any], object]] = {
    "ActivationLike": resolve_activation,
    "InitializerLike": resolve_initializer,
    "RegularizerLike": resolve_regularizer,
    "ConstraintLike": resolve_constraint,
}
"""The check of a layer's argument, by its annotation."""

_input_numbers = itertools.count()
_current_call: ContextVar[LayerCall | None] = ContextVar("current_call", default=None)


@strict
def Input(shape: Sequence[int | None], *, dtype: DTypeLike | None = None, name: str | None = None) -> Value:  # noqa: N802
    """Declare an input of a network.

    Args:
        shape: The shape of one row, without the batch axis. A length may be None, for sequences of any
            length or images of any size.
        dtype: "float32", "bool", "uint8", "int32" or "int64". It is only checked: data of any real type is
            converted to float32 as it is read.
        name: The key of this input in a dictionary of arrays.

    Returns:
        A value of shape (rows, *shape), to call layers and ops on.

    Example:
        >>> ad.Input((28, 28, 1))
        <parameter float32(rows, 28, 28, 1)>
    """
    refuse_building_under_jit()
    check_name(name)
    row_shape = _row_shape(shape)
    if dtype is not None and not _is_input_dtype(dtype):
        raise AdamasError(f"An Input's dtype may be {', '.join(_INPUT_DTYPES)}, but is {dtype!r}.")
    unique_name = f"given {next(_input_numbers)}"
    return Value("parameter", (), (ROWS, *row_shape), "float32", name=unique_name, title=name)


def refuse_building_under_jit() -> None:
    if CAPTURE.get() is not None:
        raise AdamasError("Build models outside a function under jit or grad, and only call them inside it.")


def input_like(row_shape: Sequence[int]) -> Value:
    """Return an `Input` for rows of a value's shape."""
    return Input([None if length is UNKNOWN else length for length in row_shape])


def is_building() -> bool:
    """Return whether a layer's `build` is running."""
    return _current_call.get() is not None


def _row_shape(shape: Any) -> Shape:
    """Check an Input's shape, and return it with `UNKNOWN` for each None."""
    if isinstance(shape, Sequence):
        known = [length for length in shape if length is not None]
        if are_whole_numbers(known) and min(known, default=1) >= 1:
            return tuple(UNKNOWN if length is None else int(length) for length in shape)
    raise AdamasError(
        f"An Input's shape is one row's, in positive whole numbers, such as (28, 28, 1) or (6,), "
        f"but is {shape!r}. Write None for a length that varies."
    )


def _is_input_dtype(dtype: object) -> bool:
    if not isinstance(dtype, str | type | np.dtype):
        return False
    return any(dtype in (name, np.dtype(name).type) for name in _INPUT_DTYPES)


class _RecordsCreation:
    """Tells the call in progress that its `build` has created this layer.

    This happens in `__new__`, since a user's subclass need not call `Layer.__init__`, and in a base class,
    so that `help(Layer)` shows the signature of `__init__`.
    """

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        layer = super().__new__(cls)
        if call := _current_call.get():
            call.created_layers[id(layer)] = layer
        return layer


@strict
@dataclass(frozen=True, eq=False)
class Layer(_RecordsCreation):
    """The base class of all layers.

    A subclass defines `build(self, x, scope)` with `adamas.ops` and other layers. Its gradient and its
    kernels follow from those ops, and a model file stores the ops, so loading needs no code. A subclass that
    is called on a list of values sets `takes_list = True`.

    Args:
        name: The layer's name in summaries, in weights' names and in `freeze`. By default it is made from
            the name of the class, as in "dense" and "dense_1".
        trainable: If false, the layer starts frozen.
        activity_regularizer: A penalty on the layer's output, in the forms that `Dense` takes for its
            kernel's. It is divided by the number of rows.

    Example:
        >>> class Residual(ad.Layer):
        ...     def build(self, x, scope):
        ...         change = ad.Dense(x.shape[-1], "tanh")(x)
        ...         return x + scope.weight("gain", x.shape[-1:], 0.1) * change
        >>> ad.Sequential([ad.Input((4,)), Residual()]).count_params()
        24
    """

    takes_list: ClassVar[bool] = False
    """Whether the layer is called on a list of values rather than on one."""
    _applies_mask: ClassVar[bool] = False
    """Whether `build` applies `scope.mask` itself. Its ops then see no masks, and its result has that one."""
    _keeps_types: ClassVar[bool] = False
    """Whether a built-in layer takes integers and booleans as they are. The others get float32."""

    name: str | None = field(default=None, kw_only=True)
    trainable: bool = field(default=True, kw_only=True)
    activity_regularizer: RegularizerLike = field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        """Refuse a subclass that is written as for Keras, with `call` and `build(input_shape)`."""
        has_our_build = "build" in vars(cls) and len(inspect.signature(cls.build).parameters) >= 3
        if "call" in vars(cls) and not has_our_build:
            raise AdamasError(f"{cls.__name__} has a method `call`. Here it is `build(self, x, scope)`.")

    def __post_init__(self) -> None:
        """Check the arguments on construction, so that an error points at the line that made the mistake."""
        check_name(self.name)
        try:
            for argument in fields(self):
                if argument.type in (bool, "bool"):
                    flag(argument.name, getattr(self, argument.name))
                elif argument.type in _CHECKS:
                    _CHECKS[argument.type](getattr(self, argument.name))
            self._check_arguments()
        except AdamasError as error:
            raise AdamasError(f"{type(self).__name__}: {error}") from None

    def _check_arguments(self) -> None:
        """Raise for bad arguments.

        Switches, and arguments whose types are in `_CHECKS`, have been checked already.
        """

    def build(self, x: Any, scope: Scope) -> Any:
        """Compute the layer's output with ops. Adamas runs this each time the layer is called.

        Args:
            x: The input, a value whose first axis is the rows, or a list of them if `takes_list` is set.
            scope: Gives `scope.weight`, `scope.add_loss`, the input's `scope.mask` and `scope.training`.

        Returns:
            A value whose first axis is the rows, or a list of them.
        """
        raise AdamasError("A layer needs a method `build(self, x, scope)`.")

    @strict
    def __call__(self, inputs: Value | Sequence[Value], *, mask: Value | None = None) -> Any:
        """Apply the layer to values of a network. Calling one layer object twice shares its weights.

        Args:
            inputs: A value from `Input`, another layer or an op, or a list of them for a merging layer.
            mask: Booleans of shape (rows, time) that are false at padding, in place of the input's own mask.

        Returns:
            The output value, or a list of them.

        Example:
            >>> x = ad.Input((8,))
            >>> ad.Model(x, ad.Dense(2)(x)).count_params()
            18
        """
        return self._apply(self._checked_inputs(inputs), isinstance(inputs, list | tuple), mask)

    def _accepts(self, *, is_list: bool) -> bool:
        """Return whether the layer can be called on a list, or on a single value."""
        return is_list == self.takes_list

    @property
    def _kind(self) -> str:
        return type(self).__name__

    @property
    def _title(self) -> str:
        return f"{self._kind} {self.name!r}" if self.name else self._kind

    def _checked_inputs(self, inputs: Any) -> list[Value]:
        """Return the inputs of a call as a list, or raise if they are not what this layer takes."""
        is_list = isinstance(inputs, list | tuple)
        values = list(inputs) if is_list else [inputs]
        if not self._accepts(is_list=is_list) or not values or not all(map(is_batch, values)):
            wanted = "a list of values" if self.takes_list else "one value"
            raise AdamasError(
                f"{self._title} is called on {wanted} from an Input or another layer, but got "
                f"{repr(inputs)[:80]}. To compute with arrays, make a model and call predict."
            )
        return values

    def _apply(
        self, inputs: list[Value], as_list: bool, mask: Value | None, options: Mapping[str, Any] | None = None
    ) -> Any:
        """Run `build`, on the list of inputs if `as_list` is set, and wrap its results in `call` nodes.

        `options` are further keyword arguments of `build`, which may differ from call to call.
        """
        call = LayerCall(self, _current_call.get(), as_list, mask, options)
        user_code_token = IN_USER_CODE.set(False)
        call_token = _current_call.set(call)
        gives_list = False

        def build() -> list[Masked]:
            nonlocal gives_list
            values, scope = self._prepare(inputs, mask, call)
            x = values if as_list else values[0]
            method: Any = partial(self.build, **call.options) if call.options else self.build
            built = method(x, scope) if self._is_built_in else trace("method", method, x, scope)
            gives_list = isinstance(built, list | tuple)
            results: list[Any] = list(built) if isinstance(built, list | tuple) else [built]
            if not results or not all(map(is_batch, results)):
                raise AdamasError(f"It must return a value with a row for each row, but gave {built!r}.")
            masked = [self._with_masks(as_result(y), scope) for y in results]
            for y in masked:
                scope._penalize(y.node(), self.activity_regularizer)
            return masked

        try:
            nodes = [_call_node(y, n, inputs, call) for n, y in enumerate(build_in_both_modes(call, build))]
        except AdamasError as error:
            shapes = " and ".join(describe(value.shape) for value in inputs)
            raise AdamasError(f"{self._title}, given {shapes}: {error}") from error.__cause__
        finally:
            IN_USER_CODE.reset(user_code_token)
            _current_call.reset(call_token)
        call.node = nodes[0]
        if call.outer:
            call.outer.inner_calls += [*call.inner_calls, call]
        return nodes if gives_list else nodes[0]

    @property
    def _is_built_in(self) -> bool:
        return str(type(self).build.__module__).startswith("adamas.")

    def _prepare(self, inputs: list[Value], mask: Value | None, call: LayerCall) -> tuple[list[Value], Scope]:
        """Return the values and the scope that `build` receives."""
        convert = as_float if self._is_built_in and not self._keeps_types else as_result
        masked = [masks.resolve(convert(value)) for value in inputs]
        if mask is not None:
            masked = _replace_time_masks(masked, mask)
        if self._applies_mask:
            values, time_mask = self._split_mask(masked)
            return values, Scope(call, time_mask)
        time_mask = _union_of_time_masks(masked) if mask is None else masked[0].masks[1]
        return [x.node() for x in masked], Scope(call, time_mask)

    def _split_mask(self, inputs: list[Masked]) -> tuple[list[Value], Value | None]:
        """Return plain values and the first one's time mask, for a layer that applies the mask itself."""
        if any(x.value.ndim > 2 and x.masks.keys() - {1} for x in inputs):
            raise AdamasError(
                "Its input is padded along another axis than axis 1, where this layer expects time. "
                "Transpose the time axis there, or reduce the other one first."
            )
        # A masked vector, such as an initial state with an entry for each step, reads its padding as zeros.
        values = [x.filled([1]).value if x.value.ndim == 2 else x.value for x in inputs]
        return values, inputs[0].masks.get(1) if inputs[0].value.ndim > 2 else None

    def _with_masks(self, result: Value, scope: Scope) -> Masked:
        """Return a result of `build` with its masks: the one that the layer set, or else its ops'."""
        if self._applies_mask:
            value = masks.resolve(result).value
        elif scope._mask_was_set:
            # Steps must stay where `build` put them, or the mask that it set would not match them.
            value = masks.resolve_leniently(result, may_move_steps=scope.mask is None).value
        else:
            return masks.resolve(result)
        if scope.mask is None:
            return Masked(value)
        if getattr(scope.mask, "dtype", "") != "bool" or len(scope.mask.shape) != 2:
            raise AdamasError(f"A mask must be a comparison of shape (rows, time), but is {scope.mask!r}.")
        is_sequence = value.shape[:2] == scope.mask.shape and (value.ndim > 2 or not self._applies_mask)
        return Masked(value, {1: _plain_mask(scope.mask)} if is_sequence else {})


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def layer_class(cls: type[LayerType]) -> type[LayerType]:
    """Make a built-in layer a frozen dataclass that compares by identity and names unknown arguments."""
    return strict(dataclass(frozen=True, eq=False)(cls))


def is_layer(item: object) -> bool:
    """Return whether this is a layer, or a model, which can be called as one."""
    return isinstance(item, Layer) or (hasattr(item, "_row_shapes") and not isinstance(item, type))


def is_batch(value: object) -> bool:
    """Return whether `value` is a graph value whose first axis is the rows."""
    return isinstance(value, Value) and value.has_rows


def _plain_mask(mask: Value) -> Value:
    """Return a mask without masks of its own: it is false at the padding of the sequence it came from."""
    return masks.resolve(mask).filled([1]).value


def _replace_time_masks(inputs: list[Masked], mask: object) -> list[Masked]:
    """Give the `mask=` of a call to its first input, and to each other sequence of the same length."""
    first = inputs[0].value
    if not isinstance(mask, Value) or mask.dtype != "bool" or mask.shape != first.shape[:2] or first.ndim < 2:
        raise AdamasError(
            f"A mask must be a comparison of shape {describe(first.shape[:2])}, but is {mask!r}."
        )
    plain = _plain_mask(mask)
    return [
        Masked(x.value, {**x.masks, 1: plain}) if index == 0 or masks.covers(mask, x.value.shape) else x
        for index, x in enumerate(inputs)
    ]


def _union_of_time_masks(inputs: list[Masked]) -> Value | None:
    """Return a mask in which a step is real if it is in any masked input, or None if their lengths differ."""
    distinct = dict.fromkeys(x.masks[1] for x in inputs if 1 in x.masks and x.value.ndim > 2)
    return reduce(operator.or_, distinct) if len({mask.shape for mask in distinct}) == 1 else None


def _call_node(result: Masked, place: int, inputs: list[Value], call: LayerCall) -> Value:
    """Wrap a result in a `call` node, whose inputs are the layer's inputs, the result, and its masks.

    Before the masks come the added losses and the inner calls that have some, so that assembly reaches them.
    """
    with_losses = [inner.node for inner in call.inner_calls if inner.losses and inner.node is not None]
    attrs = {"call": call, "place": place, "input_count": len(inputs), "mask_axes": tuple(result.masks)}
    # Inside another layer, ops on the result are resolved later, since that layer may still set a mask.
    if result.masks and call.outer is None:
        attrs["resolve"] = masks.resolve
    node_inputs = (*inputs, result.value, *call.losses, *with_losses, *result.masks.values())
    return Value("call", node_inputs, result.value.shape, result.value.dtype, **attrs)
