"""Calls that leave a model as it is: predict, evaluate and gradients."""

import numpy as np

from adamas.devices.base import Array, Program, require_on_host
from adamas.errors import AdamasError
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.nn.arguments import whole
from adamas.nn.network import Network
from adamas.training import steps
from adamas.training.arrays import rows_of
from adamas.training.examples import Examples
from adamas.training.objective import Objective
from adamas.training.pacing import Pace
from adamas.training.state import State
from adamas.training.steps import name_of, result_name

_USUAL_BATCH = 128
_MOST_ELEMENTS = 1 << 25


def batch_for(network: Network, asked: int | None, rows: int) -> int:
    """The batch to compile for. It does not follow the rows, unless it is large and they do not fill it."""
    if asked is None:
        widest = max([network.input.size, *(layer.output.size for layer in network.layers)])
        return max(1, min(_USUAL_BATCH, _MOST_ELEMENTS // widest))
    return min(whole("batch_size", asked), max(rows, 2 * _USUAL_BATCH))


def _run_rows(state: State, program: Program, batch: int, arrays: dict[str, Array]) -> None:
    for run in Pace(batch).runs(0, len(arrays["x"])):
        part = {name: array[run] for name, array in arrays.items()}
        program.run(state.weights | part, run.stop - run.start, state.version)


def predictor(state: State, dtype: str, batch: int) -> Program:
    return state.program(("predict", dtype, batch), lambda: steps.predicting(state.network, dtype, batch))


def predict(state: State, given: object, batch_size: int | None, out: Array | None) -> Array:
    x, is_bare = rows_of("x", given, state.network.input.shape)
    batch = batch_for(state.network, batch_size, len(x))
    shape = (len(x), *state.network.output.shape[1:])
    if out is not None:
        _check_out(out, shape[is_bare:])
    if (
        out is not None
        and out.dtype == np.float32
        and out.flags.c_contiguous
        and not np.may_share_memory(out, x)
    ):
        y = np.asarray(out).reshape(shape)
    else:
        require_on_host(
            4 * len(x) * state.network.output.size, "The predictions", "Predict fewer rows at once."
        )
        y = np.empty(shape, np.float32)
    if len(x):
        _run_rows(state, predictor(state, x.dtype.name, batch), batch, {"x": x, result_name(0): y})
    if out is None:
        return y.reshape(shape[is_bare:])
    if not np.may_share_memory(out, y):
        out[...] = y.reshape(out.shape)
    return out


def _check_out(out: object, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise AdamasError(f"out must be a NumPy array, but is a {type(out).__name__}.")
    if out.shape != shape or out.dtype.kind != "f" or out.dtype.itemsize < 4:
        raise AdamasError(
            f"out must be float32 or float64 of shape {shape}, but is {out.dtype} of shape {out.shape}."
        )
    if not out.flags.writeable:
        raise AdamasError("out is read-only.")


class Evaluation:
    """Compiled when it is made, and run with the weights as they are at each call."""

    def __init__(
        self, state: State, objective: Objective, examples: Examples, batch_size: int | None
    ) -> None:
        self._state, self._names, self._examples = state, objective.names, examples
        batch = self._batch = batch_for(state.network, batch_size, len(examples))
        scores, dtype = objective.of_rows(state.network, examples), examples.x.dtype.name
        key = ("evaluate", scores, dtype, batch)
        self._program = state.program(key, lambda: steps.evaluating(state.network, scores, dtype, batch))

    def __call__(self) -> dict[str, float]:
        scores = np.empty((len(self._names), len(self._examples)), np.float32)
        results = {result_name(number): row for number, row in enumerate(scores)}
        _run_rows(self._state, self._program, self._batch, self._examples.arrays | results)
        if self._examples.weights is not None:
            scores[:, self._examples.weights == 0] = 0  # Not NaN, even if such a row's loss is infinite.
        signed = (
            np.ones(scores.shape[1])
            if self._examples.weights is None
            else self._examples.weights.astype(float)
        )
        sizes = np.abs(signed)
        with np.errstate(all="ignore"):
            totals = [(scores[0] * signed).sum(), *((score * sizes).sum() for score in scores[1:])]
        return {name: float(total / sizes.sum()) for name, total in zip(self._names, totals, strict=True)}


def gradients(state: State, objective: Objective, examples: Examples) -> tuple[float, list[Array]]:
    """Of all the rows as one batch, with the dropout masks that the next training step would draw."""
    network, device, rows = state.network, state.device, len(examples)
    batch = batch_for(network, None, rows)
    form = (
        objective.of_rows(network, examples)[:1],
        examples.weights is not None,
        examples.x.dtype.name,
        batch,
    )
    program = state.program(("gradients", *form), lambda: steps.differentiating(network, *form))
    state.require("Differentiating", held=1, copied=1)
    names = steps.gradient_names(network)
    sums = {
        name: device.zeros(weight.value.shape) for name, weight in zip(names, network.weights, strict=True)
    }
    fixed = state.weights | sums | {name: device.share(array) for name, array in examples.arrays.items()}
    losses = []
    for run in Pace(batch).runs(0, rows):
        first_rows = np.arange(run.start, run.stop, batch, dtype=np.uint32)
        losses.append(np.empty(len(first_rows), np.float32))
        each_step = {
            name_of(steps.ORDER): np.arange(run.start, run.stop, dtype=np.int64),
            name_of(steps.ROW_SHARE): np.full(len(first_rows), 1 / rows, np.float32),
            name_of(RANDOM_KEY): state.random_keys(np.full(len(first_rows), state.progress.step)),
            name_of(FIRST_ROW): first_rows,
            result_name(0): losses[-1],
        }
        program.run(fixed | each_step, run.stop - run.start)
    return float(np.concatenate(losses).sum(dtype=float) / rows), list(state.copies(sums).values())
