"""Where a step's time goes, kernel by kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from adamas.devices.base import Memory, Program
from adamas.errors import AdamasError
from adamas.inference.predictor import Predictor
from adamas.training.evaluation import batch_for
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.ports import inputs_of
from adamas.training.inputs.spec import named_inputs
from adamas.training.reports.text import table
from adamas.training.state import Progress, State
from adamas.training.stepper import Stepper
from adamas.training.steps import named_results


@dataclass(frozen=True)
class KernelProfile:
    name: str
    """The ops fused in it, and the shape of its result."""
    seconds: float
    """In one step, on all the threads together."""
    gflops: float
    """Of matmuls and convolutions, by the textbook operation count, which Winograd's kernels beat."""
    share: float


@dataclass(frozen=True, repr=False)
class Profile:
    """Printing it gives a table."""

    kernels: tuple[KernelProfile, ...]
    seconds: float
    """Of one step. What the kernels' shares leave over went on waiting for other threads."""

    def __repr__(self) -> str:
        rest = max(1 - sum(kernel.share for kernel in self.kernels), 0)
        lines = [(k.name, k.seconds, f"{k.gflops:.1f}" if k.gflops else "", k.share) for k in self.kernels]
        lines += [("(between kernels)", rest * self.seconds, "", rest), ("step", self.seconds, "", 1)]
        cells = [
            (name, f"{1e3 * seconds:.3f}", speed, f"{share:.1%}") for name, seconds, speed, share in lines
        ]
        return table([("kernel", "ms", "GFLOP/s", "share"), *cells], text_columns=1)


def of_training(stepper: Stepper, examples: Examples, steps: int) -> Profile:
    state = stepper.state
    batch = min(stepper.batch, len(examples))
    steps = steps if batch == stepper.batch else 1
    arrays, _, _ = stepper.arrays(np.arange(steps * batch, dtype=np.int64) % len(examples), Progress())
    data = stepper.share(examples.arrays | examples.scaled_weights())
    copies = state.hold(state.copies(state.weights).items()) | stepper.new_moments()
    return _measure(stepper.program, copies | data | arrays, steps * batch, steps)


def of_prediction(state: State, inputs: object, batch_size: int, steps: int) -> Profile:
    network, x, _ = inputs_of(state.network, inputs)
    batch = batch_for(network, batch_size, len(x[0]))
    if not (given := len(x[0])):
        raise AdamasError("x has no rows.")
    rows, steps = (steps * batch, steps) if given >= batch else (given, 1)
    y = [np.empty((rows, *port.value.shape[1:]), np.float32) for port in network.outputs]
    arrays = state.weights | named_inputs([each[np.arange(rows) % given] for each in x]) | named_results(y)
    return _measure(Predictor(state, network).program(network, x, batch), arrays, rows, steps)


def _measure(program: Program, arrays: Mapping[str, Memory], rows: int, steps: int) -> Profile:
    program.profile(arrays, rows)  # Touches its memory for the first time.
    times, seconds = program.profile(arrays, rows)
    kernels = (
        KernelProfile(k.name, k.seconds / steps, k.flops / max(k.seconds, 1e-12) / 1e9, k.seconds / seconds)
        for k in times
    )
    return Profile(tuple(kernels), seconds / steps)
