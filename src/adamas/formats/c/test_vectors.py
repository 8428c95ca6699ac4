"""The seeded rows of the self-test, and the outputs that the float64 interpreter gives for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.formats.c.functions import ExportedFunction
from adamas.formats.c.lowering import used_embeddings
from adamas.formats.pipeline import reference
from adamas.graph.interpreter import interpret
from adamas.nn.network import Network

Array = NDArray[Any]

CASES = 3


def make_cases(
    function: ExportedFunction, weights: dict[str, Array]
) -> list[tuple[list[Array], list[Array]]]:
    """Return the arguments and the expected outputs of each test call.

    The calls of a step function form one sequence, and each one's last output is the new state.
    """
    network, preprocessing = function.network, function.preprocessing
    random = np.random.default_rng(0)
    state = [np.zeros(argument.size) for argument in function.state]
    cases = []
    for number in range(CASES):
        # The first case is positive, for networks that take logarithms or roots of their inputs.
        x = _random_inputs(network, random, is_signed=number > 0)[: len(network.inputs) - len(state)]
        arguments = x
        if preprocessing:
            row = reference.plausible_row(preprocessing, x, random)
            groups = filter(None, (preprocessing.numbers, preprocessing.texts))
            arguments = [np.concatenate([row[source] for source in sources]) for sources in groups]
            x = reference.network_inputs(preprocessing, row)
        results = interpret(function.results, weights | _by_parameter_name(network, [*x, *state]))
        y, bad_indices = results[: len(network.outputs)], results[len(network.outputs) :]
        if np.any(bad_indices) or not all(np.isfinite(array).all() for array in (*x, *state)):
            y = [np.full_like(array, np.nan) for array in y]
        if preprocessing and preprocessing.targets:
            y = [reference.unscaled_output(preprocessing, y[0].ravel()), *y[1:]]
        state = y[len(y) - len(state) :]
        cases.append((arguments, y))
    return cases


def _by_parameter_name(network: Network, x: list[Array]) -> dict[str, Array]:
    """Return one flat row for each input as the batch that the interpreter takes."""
    return {
        port.value.attrs["name"]: array.reshape(1, *port.value.shape[1:])
        for port, array in zip(network.inputs, x, strict=True)
    }


def _random_inputs(network: Network, random: np.random.Generator, *, is_signed: bool) -> list[Array]:
    """Draw one flat row for each input, with a valid index wherever an embedding reads one."""
    ends = np.cumsum([port.value.size for port in network.inputs])
    # Running each embedding's index expression on the elements' positions shows which elements it reads.
    positions = _by_parameter_name(network, np.split(np.arange(ends[-1]), ends[:-1]))
    limits = np.full(ends[-1], np.inf)
    for table, indices in (embedding.inputs for embedding in used_embeddings(network)):
        read = interpret([indices], positions)[0].astype(np.intp)
        limits[read] = np.minimum(limits[read], table.shape[0])
    x = random.uniform(-2 if is_signed else 0.1, 2, ends[-1]).astype(np.float32)
    is_index = limits < np.inf
    x[is_index] = random.integers(limits[is_index].astype(int))
    return np.split(x, ends[:-1])
