"""`matmul`, for NumPy's arrays and tensors in any order."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adamas.data.numbers import check_out
from adamas.devices.base import Array
from adamas.devices.eager import Strided
from adamas.devices.interrupts import killable
from adamas.errors import AdamasError
from adamas.graph.products import product
from adamas.graph.value import Shape, Value
from adamas.tracing import views
from adamas.tracing.eager_context import can_be_shared, eager_context_on, layout_of
from adamas.tracing.tensors import Tensor, eager_context_for, view_on, wrap


def _load(a: object, b: object, out: object) -> None:
    from adamas.devices.cpu.eager import CpuEager  # It loads LLVM.

    global _quick
    if isinstance(a, np.ndarray) and isinstance(eager := eager_context_on("cpu").eager, CpuEager):
        _quick = eager.fast_matmul


_quick: Callable[[Any, Any, Any], Any] = _load


def matmul(a: ArrayLike, b: ArrayLike, out: Array | Tensor | None = None) -> Any:
    """NumPy's `a @ b` in float32, with no transposed copy whatever the arrays' orders and strides.

    The result is `out`, or else a tensor if either operand is one, or else a NumPy array.
    """
    if (result := _quick(a, b, out)) is not None:
        return result
    if isinstance(a, Value) or isinstance(b, Value):
        if out is not None:
            raise AdamasError("matmul takes no out inside jit, grad or a layer. Use its result.")
        return product(a, b)
    theirs = eager_context_for((a, b, out))
    shop = theirs or eager_context_on("cpu")
    first, second = view_on(shop, a), view_on(shop, b)
    shape = _shape_of(first.shape, second.shape)
    if isinstance(out, Tensor):
        shop.check_out(room := view_on(shop, out), shape, "float32")
    elif out is not None:
        check_out(out, shape)
    is_direct = isinstance(out, np.ndarray) and shop.device.name == "cpu" and _can_hold_sums(out)
    if not isinstance(out, Tensor):
        room = layout_of(np.asarray(out)) if is_direct else shop.empty(shape)
    with killable(room.size * first.shape[-1]):
        shop.matmul(*_as_matrices(first, second, room))
    if out is None:
        return wrap(shop, room) if theirs else shop.eager.to_host(room)
    if isinstance(out, np.ndarray) and not is_direct:
        out[...] = shop.eager.to_host(room)
    return out


def _can_hold_sums(out: Array) -> bool:
    """Not if it was broadcast. What `numpy.broadcast_arrays` gives is writeable only by NumPy itself."""
    return can_be_shared(out) and 0 not in out.strides and not out.data.readonly


@lru_cache(maxsize=1024)
def _shape_of(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2:][0]:
        raise AdamasError(f"matmul needs shapes (..., k) and (..., k, n), or (k,), but got {a} and {b}.")
    return views.checked((*views.common_shape(a[:-2], b[:-2]), *a[-2:-1], *b[-1:] * (len(b) > 1)))


def _as_matrices(a: Strided, b: Strided, out: Strided) -> tuple[Strided, Strided, Strided]:
    """A vector on the right is one column, and one on the left is one row."""
    if len(b.shape) == 1:
        b, out = _with_axis(b, 1), _with_axis(out, len(out.shape))
    if len(a.shape) == 1:
        a, out = _with_axis(a, 0), _with_axis(out, len(out.shape) - 1)
    return a, b, out


def _with_axis(view: Strided, at: int) -> Strided:
    shape, strides = ((*numbers[:at], 1, *numbers[at:]) for numbers in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)
