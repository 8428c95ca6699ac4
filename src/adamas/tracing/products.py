"""The public name of `adamas.tracing.tensors.matmul`."""

from adamas.tracing.tensors import matmul

__all__ = ["matmul"]
