"""Measuring where a step's time goes, kernel by kernel."""

from dataclasses import dataclass

import numpy as np

from adamas.data.batch_share import BatchShare
from adamas.devices.base import KernelTime
from adamas.errors import AdamasError
from adamas.inference.predictor import FAILED_ROWS, prediction_step
from adamas.nn.optimization.optimizers import Optimizer
from adamas.tracing.step import named_results
from adamas.training.evaluation import batch_size_for
from adamas.training.forward import InferenceNoise
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.opening import check_batch_inputs
from adamas.training.inputs.spec import InputSpec, named_inputs, row_types
from adamas.training.model_state import ModelState
from adamas.training.reports.text import table
from adamas.training.train_step import TrainStep


@dataclass(frozen=True)
class KernelProfile:
    name: str
    """The ops that are fused in the kernel, and the shape of its result."""
    seconds: float
    """Its elapsed time in one step."""
    gflops: float
    """The speed of a matmul or a convolution, by the textbook operation count, which Winograd's beat."""
    share: float


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Model.profile` returns. Printing it gives a table."""

    kernels: tuple[KernelProfile, ...]
    seconds: float
    """The time of one step. What the kernels' shares leave over was spent waiting for other threads."""

    def __repr__(self) -> str:
        rest = max(1 - sum(kernel.share for kernel in self.kernels), 0)
        lines = [(k.name, k.seconds, f"{k.gflops:.1f}" if k.gflops else "", k.share) for k in self.kernels]
        lines += [("(between kernels)", rest * self.seconds, "", rest), ("step", self.seconds, "", 1)]
        cells = [
            (name, f"{1e3 * seconds:.3f}", speed, f"{share:.1%}") for name, seconds, speed, share in lines
        ]
        return table([("kernel", "ms", "GFLOP/s", "share"), *cells], text_columns=1)


def profile_training(
    state: ModelState, examples: Examples, optimizer: Optimizer, batch_size: int, steps: int
) -> Profile:
    rows = len(examples)
    batch = batch_size_for(examples.objective.network, batch_size, rows)
    step = TrainStep(
        state, examples.objective, state.optimizer_state_for(optimizer), examples.spec, BatchShare(batch)
    )
    step.compile()
    order, steps = _rows_to_run(rows, batch, steps)
    data = {name: state.device.share(array) for name, array in examples.arrays.items()}
    return _profile(*step.profile(data, order), steps)


def profile_prediction(state: ModelState, given: object, batch_size: int, steps: int) -> Profile:
    network, x = check_batch_inputs(state.network, state.preprocessing, given)
    batch = batch_size_for(network, batch_size, len(x[0]))
    if not len(x[0]):
        raise AdamasError("x has no rows.")
    order, steps = _rows_to_run(len(x[0]), batch, steps)
    y = [np.empty((len(order), *port.value.shape[1:]), port.value.dtype) for port in network.outputs]
    arrays = named_inputs([array[order] for array in x]) | named_results(y)
    step = prediction_step(state, network, InputSpec(row_types(x)), batch)
    arrays[FAILED_ROWS] = np.empty(len(order), np.float32)
    arrays |= InferenceNoise(state, step).arrays(slice(0, len(order)))
    return _profile(*step.profile(arrays, len(order)), steps)


def _rows_to_run(rows: int, batch: int, steps: int) -> tuple[np.ndarray, int]:
    """Return row numbers that fill the steps by repeating, and the steps. Less than a batch is one step."""
    if rows < batch:
        return np.arange(rows, dtype=np.int64), 1
    return np.arange(steps * batch, dtype=np.int64) % rows, steps


def _profile(times: list[KernelTime], seconds: float, steps: int) -> Profile:
    kernels = (
        KernelProfile(k.name, k.seconds / steps, k.flops / max(k.seconds, 1e-12) / 1e9, k.seconds / seconds)
        for k in times
    )
    return Profile(tuple(kernels), seconds / steps)
