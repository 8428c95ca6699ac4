"""The `@` operator, with NumPy's rules for vectors and for stacks of matrices."""

from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value, as_float, describe, matmul


def product(first: object, second: object) -> Value:
    """Return `first @ second`, as a fused sum of products unless the right side is one matrix."""
    a, b = as_float(first), as_float(second)
    if a.ndim >= 2 and b.ndim == 2:
        return matmul(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] < 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        shapes = f"{describe(a.shape)} and {describe(b.shape)}"
        raise AdamasError(f"matmul needs shapes (..., k) and (..., k, n), or (k,), but got {shapes}.")
    if b.ndim == 1:
        return ops.sum(a * b, -1)
    return ops.sum(a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2)
