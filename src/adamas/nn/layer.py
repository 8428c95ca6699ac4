"""What a layer is, and what calling one on values does.

A call builds the layer's ops at once, and wraps each result in a `call` node. That node remembers the layer,
its weights and the result's masks until `assemble` makes a network of them. A layer object holds no state.
"""

import inspect
import itertools
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from adamas.arguments import flag, strict, whole_numbers
from adamas.errors import AdamasError
from adamas.graph.value import (
    IN_USER_CODE,
    ROWS,
    UNKNOWN,
    Shape,
    Value,
    as_float,
    describe,
    parameter,
)
from adamas.nn import masks
from adamas.nn.initializers import Initializer, Start, initializer
from adamas.nn.masks import Masked
from adamas.nn.network import Role
from adamas.nn.user_code import trace

STREAMS_PER_CALL = 1 << 10
_INPUT_TYPES = ("float32", "uint8", "int32", "int64")

_serials = itertools.count()
_building: ContextVar["Scope | None"] = ContextVar("building", default=None)


def check_name(name: object) -> None:
    if name is not None and (not isinstance(name, str) or not name.isprintable() or not name or "/" in name):
        raise AdamasError(f'A name must be printable text without "/", but is {name!r}.')


@strict
def Input(shape: Sequence[int | None], *, dtype: Any = None, name: str | None = None) -> Value:  # noqa: N802
    """A network's input. `shape` is one row's, and may start with None for sequences of any length."""
    check_name(name)
    is_open = isinstance(shape, Sequence) and len(shape) > 0 and shape[0] is None
    known: Any = shape[is_open:] if isinstance(shape, Sequence) else [0]
    if not whole_numbers(known) or min(known, default=1) < 1:
        raise AdamasError(
            f"An Input's shape is one row's, in positive whole numbers, such as (28, 28, 1) or (6,), "
            f"but is {shape!r}. Only the first, the length of a sequence, may be None."
        )
    is_a_type = isinstance(dtype, str | type | np.dtype)
    if dtype is not None and not (is_a_type and any(dtype in (t, np.dtype(t).type) for t in _INPUT_TYPES)):
        raise AdamasError(f"An Input's dtype may be {', '.join(_INPUT_TYPES)}, but is {dtype!r}.")
    lengths = (ROWS, *(UNKNOWN,) * is_open, *map(int, known))
    return Value("parameter", (), lengths, "float32", name=f"given {next(_serials)}", title=name)


@dataclass(frozen=True)
class Declared:
    name: str
    value: Value
    start: Initializer
    role: Role


class Scope:
    """What one call of a layer may ask for. Another call of the same layer gets the same weights."""

    def __init__(self, layer: "Layer", mask: Value | None, outer: "Scope | None") -> None:
        self._mask, self._has_own_mask = mask, False
        self._outer = outer
        self._layer = layer
        self._made: dict[int, Layer] = outer._made if outer else {}
        """The layers that `build` methods have made since the outermost call began, by their ids."""
        self._called: dict[int, int] = {}
        """For each layer that this call has called, by its id, how many others came first."""
        self._key: str = _key_of(layer, outer)
        self._serial = next(_serials)
        self._weights: dict[str, Declared] = {}
        self._streams = itertools.count()

    def __repr__(self) -> str:
        return f"<call {self._serial}>"

    @property
    def mask(self) -> Value | None:
        """(rows, time) booleans that are false where the input is padding, or None.

        Ops carry the mask to the result. Set it to give the result another, or None for no mask.
        """
        return self._mask

    @mask.setter
    def mask(self, mask: Value | None) -> None:
        self._mask, self._has_own_mask = mask, True

    def weight(
        self, name: str, shape: Sequence[int], start: Start = "glorot_uniform", *, trainable: bool = True
    ) -> Value:
        """A weight of this layer's. `start` is an initializer's name, a number, an array or a function."""
        check_name("" if name is None else name)
        return self._declare(name, shape, start, Role.TRAINED if trainable else Role.FIXED)

    def _declare(self, name: str, shape: Sequence[int], start: Start, role: Role) -> Value:
        if not isinstance(shape, Sequence) or not whole_numbers(shape) or min(shape, default=1) < 1:
            raise AdamasError(f"The shape of {name} must be positive whole numbers, but is {shape!r}.")
        if UNKNOWN in shape:
            raise AdamasError(
                f"Its {name} would have shape {tuple(shape)}, which follows the length of the sequences. "
                "Give the Input a length, or pool over time first."
            )
        if name in self._weights:
            raise AdamasError(f"It has two weights named {name!r}.")
        value = parameter(f"{self._key}/{name}", tuple(map(int, shape)))
        self._weights[name] = Declared(name, value, initializer(start, value.shape), role)
        return value

    def _stream(self) -> int:
        """Tells some random numbers from all others in the network."""
        return self._serial * STREAMS_PER_CALL + next(self._streams)


@strict
@dataclass(frozen=True, eq=False)
class Layer:
    """The base of all layers. A subclass writes `build` in `adamas.ops`, and is differentiated for you."""

    takes_list: ClassVar[bool] = False
    """Whether it is called on a list of values rather than on one."""
    _applies_mask: ClassVar[bool] = False
    """Whether `build` applies `scope.mask` itself. Its ops then see no masks, and the result has that one."""

    name: str | None = field(default=None, kw_only=True)
    trainable: bool = field(default=True, kw_only=True)

    def __new__(cls, *_: object, **__: object) -> Self:
        layer = super().__new__(cls)
        if outer := _building.get():
            outer._made[id(layer)] = layer
        return layer

    def __init_subclass__(cls) -> None:
        if "call" in vars(cls) and (
            "build" not in vars(cls) or len(inspect.signature(cls.build).parameters) < 3
        ):
            raise AdamasError(f"{cls.__name__} has a method `call`. Here it is `build(self, x, scope)`.")

    def __post_init__(self) -> None:
        check_name(self.name)
        try:
            for name in (each.name for each in fields(self) if each.type is bool):
                flag(name, getattr(self, name))
            self._check()
        except AdamasError as error:
            raise AdamasError(f"{type(self).__name__}: {error}") from None

    def _check(self) -> None:
        """Refuse bad arguments, at the line that gave them."""

    def build(self, x: Any, scope: Scope) -> Any:
        """The result, or a list of results, for a value `x` whose first axis is the rows."""
        raise AdamasError("A layer needs a method `build(self, x, scope)`.")

    @strict
    def __call__(self, inputs: Value | Sequence[Value], *, mask: Value | None = None) -> Any:
        return self._apply(self._sources(inputs), isinstance(inputs, list | tuple), mask)

    def _takes_list(self, is_list: bool) -> bool:
        return self.takes_list

    @property
    def _title(self) -> str:
        return type(self).__name__ + f" {self.name!r}" * bool(self.name)

    def _sources(self, inputs: object) -> list[Value]:
        is_list = isinstance(inputs, list | tuple)
        given: list[Any] = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if is_list != self._takes_list(is_list) or not given or not all(map(_is_batch, given)):
            wanted = "a list of values" if self.takes_list else "one value"
            raise AdamasError(
                f"{self._title} is called on {wanted} from an Input or another layer, but got "
                f"{repr(inputs)[:80]}. To compute with arrays, make a model and call predict."
            )
        return given

    def _apply(self, sources: list[Value], as_list: bool, mask: Value | None) -> Any:
        outer = _building.get()
        tokens = IN_USER_CODE.set(False), _building.set(None)
        try:
            given = _with_mask([masks.resolve(as_float(source)) for source in sources], mask)
            if self._applies_mask:
                scope, values = Scope(self, self._time_mask(given), outer), self._unmasked(given)
            else:
                common = _common_mask(given) if mask is None else given[0].masks[1]
                scope, values = Scope(self, common, outer), [each.node() for each in given]
            _building.set(scope)
            x = values if as_list else values[0]
            is_own = str(type(self).build.__module__).startswith("adamas.")
            built = self.build(x, scope) if is_own else trace("method", self.build, x, scope)
            results: list[Any] = list(built) if isinstance(built, list | tuple) else [built]
            if not results or not all(map(_is_batch, results)):
                raise AdamasError(f"It must return a value with a row for each row, but gave {built!r}.")
            wrapped = [_wrap(self._resolved(as_float(each), scope), sources, scope) for each in results]
        except AdamasError as error:
            shapes = " and ".join(describe(source.shape) for source in sources)
            raise AdamasError(f"{self._title}, given {shapes}: {error}") from error.__cause__
        finally:
            IN_USER_CODE.reset(tokens[0])
            _building.reset(tokens[1])
        return wrapped if isinstance(built, list | tuple) else wrapped[0]

    def _time_mask(self, given: list[Masked]) -> Value | None:
        if any(each.value.ndim > 2 and each.masks.keys() - {1} for each in given):
            raise AdamasError(
                "Its input is padded along another axis than axis 1, where this layer expects time. "
                "Transpose the time axis there, or reduce the other one first."
            )
        return given[0].masks.get(1) if given[0].value.ndim > 2 else None

    def _unmasked(self, given: list[Masked]) -> list[Value]:
        """A vector with an entry for each step, as an initial state may be, reads its padding as zeros."""
        return [(each.filled([1]) if each.value.ndim == 2 else each).value for each in given]

    def _resolved(self, result: Value, scope: Scope) -> Masked:
        if self._applies_mask:
            value = masks.resolve(result).value
        elif scope._has_own_mask:  # The layer's mask must find each step where the layer put it.
            value = masks.resolve_leniently(result, may_move_steps=scope.mask is None).value
        else:
            return masks.resolve(result)
        if scope.mask is None:
            return Masked(value)
        if getattr(scope.mask, "dtype", "") != "bool" or len(scope.mask.shape) != 2:
            raise AdamasError(f"A mask must be a comparison of shape (rows, time), but is {scope.mask!r}.")
        is_sequence = value.shape[:2] == scope.mask.shape and (value.ndim > 2 or not self._applies_mask)
        return Masked(value, {1: _plain_mask(scope.mask)} if is_sequence else {})


def _key_of(layer: Layer, outer: Scope | None) -> str:
    """Calls with one key share weights.

    A layer that `build` makes is known by its place in the outer one, and so is shared between that one's
    calls. It keeps that key in case `build` keeps it, but a copy of it does not.
    """
    owner, key = vars(layer).get("_key", (None, ""))
    if outer:
        place = outer._called.setdefault(id(layer), len(outer._called))
        if id(layer) in outer._made and owner != id(layer):
            owner, key = vars(layer)["_key"] = id(layer), f"{outer._key}.{place}"
    return str(key if owner == id(layer) else id(layer))


def _is_batch(value: object) -> bool:
    return isinstance(value, Value) and value.has_rows


def _covers(mask: Value, shape: Shape) -> bool:
    return len(shape) > len(mask.shape) and shape[: len(mask.shape)] == mask.shape


def _plain_mask(mask: Value) -> Value:
    """A mask that was computed from a masked sequence is false at that one's padding too."""
    return masks.resolve(mask).filled([1]).value


def _with_mask(given: list[Masked], mask: object) -> list[Masked]:
    """A mask that the call names takes the place of the first input's, and of any sequence's like it."""
    if mask is None:
        return given
    x = given[0].value
    if not isinstance(mask, Value) or mask.dtype != "bool" or mask.shape != x.shape[:2] or len(x.shape) < 2:
        raise AdamasError(f"A mask must be a comparison of shape {describe(x.shape[:2])}, but is {mask!r}.")
    own = {1: _plain_mask(mask)}
    return [
        Masked(each.value, {**each.masks, **own}) if not place or _covers(mask, each.value.shape) else each
        for place, each in enumerate(given)
    ]


def _common_mask(given: list[Masked]) -> Value | None:
    """A step is real if it is in any sequence that has a mask."""
    found = list(dict.fromkeys(each.masks[1] for each in given if 1 in each.masks and each.value.ndim > 2))
    return reduce(operator.or_, found) if len({mask.shape for mask in found}) == 1 else None


def _wrap(result: Masked, sources: list[Value], scope: Scope) -> Value:
    """The node's inputs are the layer's, then the result, then its masks."""
    inputs, shape = (*sources, result.value, *result.masks.values()), result.value.shape
    attrs = {"scope": scope, "sources": len(sources), "mask_axes": tuple(result.masks)}
    if result.masks and scope._outer is None:  # Within a layer, that one may yet set a mask of its own.
        attrs["resolve"] = masks.resolve
    return Value("call", inputs, shape, "float32", **attrs)
