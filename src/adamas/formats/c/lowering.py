"""Lowering a network to primitive ops, with everything that depends only on weights computed into tables."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.compiler.fusion import unshaped
from adamas.errors import AdamasError
from adamas.formats.native.model_file import Contents
from adamas.graph import ops, primitives, views
from adamas.graph.casts import without_detours
from adamas.graph.composites import drawn_in_inference, expand
from adamas.graph.dtypes import promoted
from adamas.graph.interpreter import interpret
from adamas.graph.row_checks import failed_rows
from adamas.graph.value import ROWS, Value, as_float, cast, name_of, parameter
from adamas.graph.walk import rewrite, substitute, topological
from adamas.nn.network import Network

MAX_CONSTANTS = 2**24
_MAX_ELEMENTS = 2**27
_MAX_OPS = 10_000
_MAX_STEPS = 10_000


def check_limit(count: int, limit: int, what: str, fix: str = "Export it as ONNX.") -> None:
    """Raise if the model has more of something than generated C can reasonably hold."""
    if count > limit:
        raise AdamasError(f"the model has {count:,} {what}, but the limit for C is {limit:,}. {fix}")


def _count_bad_indices(network: Network) -> list[Value]:
    """Return a list that holds each row's number of failed checks, or nothing if there is none to fail."""
    outputs = [port.value for port in network.outputs]
    counts = []
    for table, indices in (value.inputs for value in topological(outputs) if value.op == "embedding"):
        is_valid = (indices >= 0) & (indices < table.shape[0]) & ops.equal(ops.floor(indices), indices)
        counts.append(ops.sum(primitives.reshape(ops.where(is_valid, 0, 1), (ROWS, indices.size)), 1))
    if (has_failed := failed_rows(outputs)) is not None:
        counts.append(primitives.broadcast(as_float(has_failed), (ROWS,)))
    return [reduce(add, counts)] if counts else []


def _for_plain_kernels(value: Value) -> Value:
    """Respell the ops for which plain C has no kernel, or no type in its workspace."""
    if value.op == "conv_input_grad":  # It is that of a convolution with one group.
        inputs = value.inputs[0], views.transpose(value.inputs[1], (0, 1, 3, 2))
        return Value("grouped_input_grad", inputs, value.shape, value.dtype, **value.attrs)
    if value.op == "max_pool_choice":
        return Value(value.op, value.inputs, value.shape, "float32", **value.attrs)
    return value


def lower(network: Network, input_types: Sequence[str], output_types: Sequence[str]) -> list[Value]:
    """Return the outputs in primitive ops, and then the count of failed checks if there is one."""
    outputs = [cast(port.value, dtype) for port, dtype in zip(network.outputs, output_types, strict=True)]
    if found := drawn_in_inference(outputs):
        raise AdamasError(
            f"the model uses ops.{found[0].op}, but its C would have no generator. Export it as ONNX, or "
            "export a model that takes the noise as an Input, or that leaves it out."
        )
    results = expand([*outputs, *_count_bad_indices(network)], training=False)
    inputs = zip((port.value for port in network.inputs), input_types, strict=True)
    results = substitute(results, {x: as_float(parameter(name_of(x), x.shape, dtype)) for x, dtype in inputs})
    results = rewrite(without_detours(results), _for_plain_kernels)
    values = topological(results)
    check_limit(len(values), _MAX_OPS, "ops")
    check_limit(sum(value.size for value in values), _MAX_ELEMENTS, "numbers in its ops' results")
    steps = sum(value.attrs["length"] for value in values if value.op == "scan")
    check_limit(steps, _MAX_STEPS, "recurrent steps", "With a time axis of None, it exports as a step.")
    return results


class Tables:
    """The constant arrays of a source file, which its functions share."""

    def __init__(self, contents: Contents) -> None:
        self._weights = {weight.value: array for weight, array in contents.arrays.items()}
        self.names: dict[Value, str] = {}

    def folded(self, results: Sequence[Value]) -> list[Value]:
        """Return the same results computed from inputs and tables alone, and record those tables."""
        operands = (source for value in topological(results) if value.has_rows for source in value.inputs)
        rowless = dict.fromkeys(unshaped(value) for value in operands if not value.has_rows)
        tables = {}
        for value in (value for value in rowless if value.op != "constant"):
            name = self.names.setdefault(value, f"table_{len(self.names)}")
            table = parameter(name, value.shape, promoted([value.dtype]))
            tables[value] = table > 0 if value.dtype == "bool" else table
        return substitute(results, tables)

    @property
    def size(self) -> int:
        return sum(value.size for value in self.names)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Compute the tables. Each op's result is rounded to float32, as it is when the model runs."""
        computed: dict[Value, NDArray[Any]] = dict(self._weights)
        with np.errstate(over="ignore"):
            for value in (value for value in topological(self.names) if value not in computed):
                inputs = [parameter(str(n), v.shape, v.dtype) for n, v in enumerate(value.inputs)]
                arguments = {str(n): computed[source] for n, source in enumerate(value.inputs)}
                computed[value] = interpret([value.with_inputs(inputs)], arguments)[0].astype(value.dtype)
        return {name: np.asarray(computed[v], promoted([v.dtype])) for v, name in self.names.items()}
