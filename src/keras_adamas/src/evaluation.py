"""Computing the numbers of tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from adamas.errors import AdamasError
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.row_checks import PROBLEMS, checks_in
from keras_adamas.src.errors import TracedError, in_layer
from keras_adamas.src.leaves import are_known, held

if TYPE_CHECKING:
    from keras_adamas.src.tensor import Tensor


@contextmanager
def tracing() -> Iterator[None]:
    """Build a graph on parameters in this block. Nothing is computed unless its numbers are asked for."""
    yield


def evaluate(tensors: Sequence[Tensor], *, may_compile: bool = True) -> None:
    """Compute these tensors, and let each hold its numbers in place of its graph."""
    tensors = [tensor for tensor in tensors if tensor.value.op != "array"]
    values = [tensor.value for tensor in tensors]
    if not are_known(values):
        raise TracedError(
            f"A tensor{in_layer()} has no numbers while it is traced, so Python and NumPy cannot read it. "
            "Use keras.ops, with cond or where in place of `if`, or compile with run_eagerly=True."
        )
    checks = checks_in(values)
    results = interpret(expand([*values, *(check.inputs[0] for check in checks)], training=False), {})
    for check, is_valid in zip(checks, results[len(values) :], strict=True):
        if not is_valid.all():
            raise AdamasError(PROBLEMS[check.attrs["checks"]])
    with np.errstate(over="ignore"):
        for tensor, result in zip(tensors, results, strict=False):
            tensor.value = held(np.asarray(result, tensor.value.dtype, order="C"))
