"""From networks to graphs of primitive ops, in which all that follows from the weights alone is a table."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.compiler.fusion import unshaped
from adamas.errors import AdamasError
from adamas.formats.native.model_file import Contents
from adamas.graph import ops, primitives
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, Value, cast, parameter
from adamas.graph.walk import substitute, topological
from adamas.nn.network import Network

MOST_CONSTANTS = 2**24
MOST_ELEMENTS = 2**27
MOST_OPS = 10_000
MOST_TIMES = 10_000


def check_limit(count: int, most: int, what: str, fix: str = "Export it as ONNX.") -> None:
    if count > most:
        raise AdamasError(f"the model has {count:,} {what}, but the limit for C is {most:,}. {fix}")


def lookups(network: Network) -> list[Value]:
    """The embeddings that the outputs need."""
    return [v for v in topological(port.value for port in network.outputs) if v.op == "embedding"]


def bad_indices(network: Network) -> list[Value]:
    """If it has embeddings, a row's count of indices that name no entry."""
    counts = []
    for table, indices in (embedding.inputs for embedding in lookups(network)):
        is_good = (indices >= 0) & (indices < table.shape[0]) & ops.equal(ops.floor(indices), indices)
        counts.append(ops.sum(primitives.reshape(ops.where(is_good, 0, 1), (ROWS, indices.size)), 1))
    return [reduce(add, counts)] if counts else []


def results_of(network: Network) -> list[Value]:
    """Its outputs and then its `bad_indices`, in primitive ops."""
    outputs = [cast(port.value, "float32") for port in network.outputs]
    results = expand([*outputs, *bad_indices(network)], training=False)
    values = topological(results)
    check_limit(len(values), MOST_OPS, "ops")
    check_limit(sum(value.size for value in values), MOST_ELEMENTS, "numbers in its ops' results")
    times = sum(value.attrs["length"] for value in values if value.op == "scan")
    check_limit(times, MOST_TIMES, "recurrent steps", "With a time axis of None, it exports as a step.")
    return results


class Tables:
    """The constants of a source file, which its functions share."""

    def __init__(self, contents: Contents) -> None:
        self._weights = dict(zip((w.value for w in contents.network.weights), contents.weights, strict=True))
        self.names: dict[Value, str] = {}

    def folded(self, results: Sequence[Value]) -> list[Value]:
        """The same results, of parameters that are inputs or tables."""
        read = (source for value in topological(results) if value.has_rows for source in value.inputs)
        fixed = dict.fromkeys(unshaped(value) for value in read if not value.has_rows)
        tables = {}
        for value in (value for value in fixed if value.op != "constant"):
            table = parameter(self.names.setdefault(value, f"table_{len(self.names)}"), value.shape)
            tables[value] = table > 0 if value.dtype == "bool" else cast(table, value.dtype)
        return substitute(results, tables)

    @property
    def size(self) -> int:
        return sum(value.size for value in self.names)

    def arrays(self) -> dict[str, NDArray[np.float32]]:
        """Each op's result is rounded to float32, as it is when the model runs."""
        known: dict[Value, NDArray[Any]] = dict(self._weights)
        with np.errstate(over="ignore"):
            for value in (value for value in topological(self.names) if value not in known):
                inputs = [parameter(str(n), v.shape, v.dtype) for n, v in enumerate(value.inputs)]
                arguments = {str(n): known[source] for n, source in enumerate(value.inputs)}
                known[value] = interpret([value.with_inputs(inputs)], arguments)[0].astype(value.dtype)
        return {name: np.asarray(known[value], np.float32) for value, name in self.names.items()}
