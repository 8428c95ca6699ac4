"""Weights: arrays with an identity, which compiled steps read and assign to."""

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from adamas.arguments import flag, strict
from adamas.data.numbers import numeric
from adamas.devices.base import Array
from adamas.devices.choice import open_device
from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.batch_norm import SETTLED
from adamas.graph.ops.weight_results import (
    ARRAY_MEMBERS,
    apply_function,
    apply_ufunc,
    array_member,
    derived,
    op_for,
)
from adamas.graph.value import IN_USER_CODE, Shape, Value, as_float, constant, describe
from adamas.nn.constraints import Constraint, ConstraintLike, as_function, constraint_graph
from adamas.nn.network import Role
from adamas.nn.scope import check_name
from adamas.nn.weight_store import Stored, WeightStore, owners_of, upload


class WeightRecorder(Protocol):
    """What a weight needs of the trace that is being recorded. See `tracing/trace.py`."""

    def read(self, weight: "Weight") -> Value: ...

    def assign(self, weight: "Weight", value: Value) -> None: ...


ACTIVE_TRACE: ContextVar[WeightRecorder | None] = ContextVar("active_trace", default=None)


def _is_traced(operands: Sequence[object]) -> bool:
    return ACTIVE_TRACE.get() is not None or IN_USER_CODE.get() or any(isinstance(x, Value) for x in operands)


def _applied(function: Callable[..., Any], *operands: object, **options: object) -> Any:
    """Apply an operator or a method to weights: in a trace, in a network's graph, or else with NumPy."""
    if not _is_traced(operands):
        return derived(function, *operands, **options)
    trace = ACTIVE_TRACE.get()
    read = Weight._as_parameter if trace is None else trace.read
    return function(*(read(each) if isinstance(each, Weight) else each for each in operands), **options)


def _operator(function: Callable[..., Any], *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: "Weight", *others: object) -> Any:
        return _applied(function, *((*others, self) if swapped else (self, *others)))

    return method


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Weight", other: object) -> "Weight":
        self.assign(function(self, other))
        return self

    return method


def _is_numeric(operand: object) -> bool:
    return not isinstance(operand, Weight) and (
        isinstance(operand, int | float) or hasattr(operand, "__array__")
    )


@final
@strict
class Weight(Stored):
    """A float32 array on a device, which a `Trainer` can update.

    `model.weights` lists a model's weights. Make one yourself for a parameter that belongs to no layer.
    Under `jit` and `grad`, in a layer and in a loss, a weight works in operators and `ops` and always has its
    present value. Elsewhere, its operators give NumPy arrays. A model whose layers use it shares it, and
    trains it with its other weights.

    Args:
        array: The initial value, of any shape. It is copied.
        trainable: Whether trainers update it. `assign` works either way.
        name: What messages call it.
        device: Where it lives. The weights that one compiled function uses must be on one device.
        constraint: What limits it after each update by a trainer: one such as `NonNeg()`, its name, or a
            function of ops.

    Example:
        >>> scale = ad.Weight([1.0, 2.0])
        >>> scaled = ad.jit(lambda x: x * scale)
        >>> scale.assign(scale + 1)
        >>> scaled(np.ones(2))
        array([2., 3.], dtype=float32)
    """

    __slots__ = ("_is_standalone", "_role", "_shape", "constraint", "is_frozen", "mass", "name")
    __array_function__ = apply_function

    name: str
    is_frozen: bool
    """Whether its layer is frozen, in every model that has it."""
    mass: "Weight | None"
    """For a running statistic, the hidden weight that says how much training it stands for."""
    constraint: Constraint | None
    """What a trainer applies to its new value."""

    def __init__(
        self,
        array: ArrayLike,
        trainable: bool = True,
        *,
        name: str = "weight",
        device: str = "auto",
        constraint: ConstraintLike = None,
    ) -> None:
        check_name("" if name is None else name)
        initial = _finite_array(name, array)
        if not initial.size:
            raise AdamasError(f"A weight cannot be empty, as an array of shape {initial.shape} is.")
        role = Role.TRAINED if flag("trainable", trainable) else Role.FIXED
        self._attach(WeightStore(open_device(device)), name, initial.shape, role, initial)
        self.constraint = as_function(constraint_graph(constraint, self.shape))
        self._is_standalone = True

    def _attach(
        self,
        store: WeightStore,
        name: str,
        shape: Shape,
        role: Role,
        array: Array | None,
        dtype: str = "float32",
    ) -> None:
        self.name, self._shape, self._role, self._dtype = name, shape, role, dtype
        self.mass = self.constraint = None
        self.is_frozen = self._is_standalone = False
        device = store.device
        store.add(self, device.zeros_of_type(shape, dtype) if array is None else upload(device, array, dtype))

    @property
    def shape(self) -> Shape:
        """The shape of its array."""
        return self._shape

    @property
    def trainable(self) -> bool:
        """Whether trainers update it. A model's `freeze` and `unfreeze` change this."""
        return self._role in (Role.TRAINED, Role.SPARSE) and not self.is_frozen

    @trainable.setter
    def trainable(self, _: bool) -> None:
        raise AdamasError(
            "A weight's `trainable` cannot be set. Use its model's freeze() and unfreeze(), or give a "
            "Trainer only the weights to train."
        )

    @property
    def is_sparse(self) -> bool:
        """Whether it is a table of which a step updates only the rows that it looked up."""
        return self._role is Role.SPARSE

    @property
    def device(self) -> str:
        """The name of the device that holds it."""
        return self.store.device.name

    def numpy(self) -> Array:
        """Return a copy of its present value."""
        if ACTIVE_TRACE.get() is not None or IN_USER_CODE.get():
            raise AdamasError(
                f"The weight {self.name!r} would be fixed at the value that it has while this is traced. "
                "Use the weight itself, in operators and adamas.ops."
            )
        return self.store.read([self])[0]

    def item(self) -> float:
        """Return its present value, which must be one number, as a float."""
        return float(self.numpy().item())

    def assign(self, value: "ArrayLike | Value | Weight") -> None:
        """Replace its value. Under `jit` this happens at every call, and later reads see the new value.

        Args:
            value: An array, or a value of a traced function, with the weight's shape.
        """
        trace = ACTIVE_TRACE.get()
        new = _finite_array(self.name, value) if trace is None else as_float(value)
        if new.shape != self.shape:
            raise AdamasError(
                f"The weight {self.name!r} has shape {self.shape}, but was assigned {describe(new.shape)}."
            )
        if isinstance(new, Value):
            assert trace is not None
            trace.assign(self, new)
            if self.mass is not None:
                trace.assign(self.mass, primitives.broadcast(constant(SETTLED), self.shape))
            return
        arrays = {self: new}
        if self.mass is not None and not np.array_equal(new, self.numpy()):
            arrays[self.mass] = np.full(self.shape, SETTLED, np.float32)
        self.store.write(arrays)
        for owner in owners_of([self]):
            owner.provenance.weights_assigned(by_training=False)

    def _as_parameter(self) -> Value:
        """Return what stands for it in a network that is being built, or in a loss. See `weight_behind`."""
        return Value(
            "parameter", (), self.shape, "float32", name=f"shared {self.name}", weight=self, id=id(self)
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name in ARRAY_MEMBERS:
            return array_member(_applied, self, name)
        if name in ("ndim", "size"):
            return len(self.shape) if name == "ndim" else math.prod(self.shape)
        raise AttributeError(f"A weight has no attribute {name!r}.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if not _is_traced(inputs):
            return apply_ufunc(self, ufunc, method, *inputs, **options)
        op = op_for(ufunc, method, options)
        return _applied(op, *inputs) if op else NotImplemented

    def __repr__(self) -> str:
        return f"<Weight {self.name!r} of shape {self.shape} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_standalone:
            raise AdamasError(
                f"A copy of the weight {self.name!r} would not belong to its model. Pickle or copy the "
                "model, or use the weight's numpy()."
            )
        return _unpickled, (PickledWeight.of(self), self._role, self.device)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swapped=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, swapped=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, swapped=True)
    __matmul__, __rmatmul__ = _operator(operator.matmul), _operator(operator.matmul, swapped=True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __neg__, __abs__ = _operator(operator.neg), _operator(operator.abs)
    __getitem__, __len__ = _operator(operator.getitem), _operator(len)
    __float__, __bool__ = _operator(float), _operator(bool)
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[Any]:
        """Give each item by indexing, so that `a, b = weight` stays tied to the weight between layers."""
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> Any:
        """Compare elements with a number or an array. Two weights are equal only if they are the same one."""
        return _applied(operator.eq, self, other) if _is_numeric(other) else self is other

    def __ne__(self, other: object) -> Any:
        return _applied(operator.ne, self, other) if _is_numeric(other) else self is not other

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)


def weight_behind(value: Value) -> Weight | None:
    """Return the weight that a parameter stands for, if it is one from outside the network."""
    return value.attrs.get("weight")


def weight_in(
    store: WeightStore,
    name: str,
    shape: Shape,
    role: Role = Role.FIXED,
    array: Array | None = None,
    dtype: str = "float32",
) -> Weight:
    """Return a new weight of this store, which holds a copy of `array`, or else zeros."""
    weight = object.__new__(Weight)
    weight._attach(store, name, shape, role, array, dtype)
    return weight


def _finite_array(name: str, given: object) -> Array:
    with np.errstate(over="ignore"):
        array = numeric(name, given).astype(np.float32, copy=False)
    if not np.isfinite(array).all():
        raise AdamasError(f"{name} holds a value that is not finite in float32.")
    return array


_being_pickled: "weakref.WeakValueDictionary[object, PickledWeight]" = weakref.WeakValueDictionary()


class PickledWeight:
    """A weight on its way through `pickle` or `deepcopy`.

    Those keep every object alive until they finish, and copy each once. So the models that are copied
    together find the same one of these for a weight that they share, and share its copy.
    """

    def __init__(self, weight: Weight) -> None:
        self.array, self.name = weight.store.read([weight])[0], weight.name
        self.is_frozen, self.is_standalone = weight.is_frozen, weight._is_standalone
        self.constraint = weight.constraint if self.is_standalone else None  # A network has the others'.
        self.restored: Weight | None = None
        self._is_copy = False

    @classmethod
    def of(cls, weight: Weight) -> "PickledWeight":
        with weight.store.locked():
            key = weight, weight.store.version, weight.name, weight.is_frozen
            return _being_pickled.get(key) or _being_pickled.setdefault(key, cls(weight))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_copy": True}

    def restore(self, weight: Weight) -> None:
        """Finish the new weight that was made from `array`, and offer it to the rest of the copy."""
        weight.name, weight.is_frozen, weight._is_standalone = self.name, self.is_frozen, self.is_standalone
        weight.constraint = self.constraint or weight.constraint
        if self._is_copy:
            self.restored = weight


def _unpickled(pickled: PickledWeight, role: Role, device: str) -> Weight:
    if pickled.restored is not None:
        return pickled.restored
    weight = weight_in(
        WeightStore(open_device(device)), pickled.name, pickled.array.shape, role, pickled.array
    )
    pickled.restore(weight)
    return weight
