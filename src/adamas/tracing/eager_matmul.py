"""NumPy's `matmul` on one device's views: vectors, stacks of matrices, and an `out` that may overlap them."""

import math
from functools import lru_cache

import numpy as np

from adamas.data.numbers import check_out
from adamas.devices.base import Array
from adamas.devices.eager import Strided
from adamas.devices.interrupts import killable
from adamas.errors import AdamasError
from adamas.graph.dtypes import INTEGERS, promoted
from adamas.graph.value import Shape, Value, as_float, has_integers
from adamas.nn.user_code import outside_user_code
from adamas.tracing import views
from adamas.tracing.eager_context import EagerContext, TensorBase, exact_view_on, view_on

_MAX_SMALL_PRODUCT = 1 << 15  # In a stack of such products, a launch for each would take most of the time.


def matmul(context: EagerContext, a: object, b: object, out: Array | TensorBase | None) -> Strided:
    """Compute `a @ b` for tensors or arrays, write it to `out` if that is given, and return a view of it."""
    if has_integers((a, b)) and (out is None or has_integers([out])):
        left, right = exact_view_on(context, a), exact_view_on(context, b)
        if promoted([left.dtype, right.dtype]) in INTEGERS:
            return _integer_matmul(context, left, right, out)
    left, right = view_on(context, a), view_on(context, b)
    shape = _result_shape(left.shape, right.shape)
    copy_to = None
    if out is None:
        result = context.empty(shape)
    elif isinstance(out, TensorBase):
        result = view_on(context, out)
        context.check_out(result, shape, "float32")
    else:
        check_out(out, shape)
        if context.device.name == "cpu" and _can_accumulate_in(out):
            result = views.view_of_array(np.asarray(out))
        else:
            result, copy_to = context.empty(shape), out
    with killable(result.size * left.shape[-1]):
        _multiply_stacks(context, *_as_matrices(left, right, result))
    if copy_to is not None:
        copy_to[...] = context.eager.to_host(result)
    return result


def _integer_matmul(context: EagerContext, a: Strided, b: Strided, out: object) -> Strided:
    """Compute `a @ b` in int64 with NumPy, since the tiled kernels would round it."""
    shape = views.check_limits(_result_shape(a.shape, b.shape))
    with killable(math.prod(shape) * a.shape[-1]):
        result = np.matmul(context.eager.to_host(a), context.eager.to_host(b), dtype=np.int64)
    exact = context.from_numpy(np.asarray(result), "int64")
    if out is None:
        return exact
    target = view_on(context, out)
    context.check_out(target, shape, target.dtype)
    context.write(target, exact)
    return target


def _can_accumulate_in(out: Array) -> bool:
    # The results of `numpy.broadcast_arrays` claim to be writeable, but their buffers are read-only.
    return views.can_be_shared(out, "float32") and 0 not in out.strides and not out.data.readonly


@lru_cache(maxsize=1024)
def _result_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2:][0]:
        raise AdamasError(f"matmul needs shapes (..., k) and (..., k, n), or (k,), but got {a} and {b}.")
    rows, columns = a[-2:-1], b[-1:] if len(b) > 1 else ()
    return views.check_limits((*views.broadcast_shapes(a[:-2], b[:-2]), *rows, *columns))


def _as_matrices(a: Strided, b: Strided, out: Strided) -> tuple[Strided, Strided, Strided]:
    """Turn a vector on the right into one column, and a vector on the left into one row."""
    if len(b.shape) == 1:
        b, out = _insert_axis(b, 1), _insert_axis(out, len(out.shape))
    if len(a.shape) == 1:
        a, out = _insert_axis(a, 0), _insert_axis(out, len(out.shape) - 1)
    return a, b, out


def _insert_axis(view: Strided, at: int) -> Strided:
    shape, strides = ((*numbers[:at], 1, *numbers[at:]) for numbers in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


@outside_user_code
def _multiply_stacks(context: EagerContext, a: Strided, b: Strided, out: Strided) -> None:
    """Multiply stacks of matrices, whose shapes are known to fit."""
    *stack, rows, columns = out.shape
    depth = a.shape[-1]
    a, b = (context.apply(as_float, [x]) if x.dtype != "float32" else x for x in (a, b))
    if context.overlap(out, a) or context.overlap(out, b):
        temporary = context.empty(out.shape, like=out.strides)
        _multiply_stacks(context, a, b, temporary)
        context.write(out, temporary)
        return
    if not depth or not out.size:
        context.write(out, 0.0)
        return
    if stack and math.prod(b.shape[:-2]) == 1:  # With one matrix on the right, the stack may be one product.
        flat_a, flat_b, flat_out = (
            views.reshape(x, (x.size // x.shape[-1], x.shape[-1])) for x in (a, b, out)
        )
        if flat_a and flat_b and flat_out:
            _multiply_stacks(context, flat_a, flat_b, flat_out)
            return

    a, b = views.broadcast_to(a, (*stack, rows, depth)), views.broadcast_to(b, (*stack, depth, columns))
    if 1 in (rows, columns) or (stack and rows * depth * columns <= _MAX_SMALL_PRODUCT):
        # This is a sum of products over the last axis of (*stack, rows, columns, depth).
        shape = (*out.shape, depth)
        a = a._replace(shape=shape, strides=(*a.strides[:-1], 0, a.strides[-1]))
        b = b._replace(shape=shape, strides=(*b.strides[:-2], 0, b.strides[-1], b.strides[-2]))
        context.reduce_last_axis("sum", Value.__mul__, [a, b], out)
    elif stack:
        for place in np.ndindex(*stack):
            context.eager.matmul(*(views.index(x, place) for x in (a, b, out)))
    else:
        context.eager.matmul(a, b, out)
