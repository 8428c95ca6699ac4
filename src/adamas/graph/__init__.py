"""The op set: values, shape rules, gradients and a reference interpreter."""

from adamas.graph import ops

__all__ = ["ops"]
