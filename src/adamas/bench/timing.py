"""Timing one contender on one workload. This runs in a worker, which has imported no other framework.

A round of `adamas bench` lasts a given time and not a given number of steps, to suit machines of any speed.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import fmean
from time import perf_counter

import numpy as np

from adamas.bench.contenders import BenchTrainer, contender_of
from adamas.bench.data import BenchData
from adamas.bench.workloads import EPOCH_ROWS, WORKLOADS, Array, Workload

_WARM_UP_STEPS = 4
_MAX_EPOCH_BYTES = 128 << 20


def warm_up(
    contender: str, workload: Workload, seed: int, inputs: Array, labels: Array, steps: int
) -> tuple[BenchTrainer, float, float]:
    """Build a trainer, compile it for an epoch of all these rows, and train it on the first `steps` batches.

    Returns the trainer, the seconds that all of that took, and the mean loss.
    """
    module, _, class_name = contender_of(contender).trainer.partition(":")
    trainer_class = getattr(import_module(f"adamas.bench.contenders.{module}"), class_name)
    device = contender.split("@", 1)[1:]
    rows = steps * workload.batch_size
    started = perf_counter()
    trainer: BenchTrainer = trainer_class(workload, seed, *device)
    trainer.prepare(inputs, labels)
    loss = trainer.fit(inputs[:rows], labels[:rows])
    return trainer, perf_counter() - started, loss


def time_epoch(trainer: BenchTrainer, inputs: Array, labels: Array, batch_size: int) -> tuple[float, float]:
    """Return the milliseconds per step of one epoch, and its loss. Reading the loss waits for the device."""
    started = perf_counter()
    loss = trainer.fit(inputs, labels)
    return 1000 * (perf_counter() - started) * batch_size / len(labels), loss


@dataclass(frozen=True)
class _Round:
    trainer: BenchTrainer
    inputs: Array
    labels: Array
    batch_size: int
    epochs: int
    """A fast device needs several, since an epoch is never longer than the real data set's."""


_calibrated: _Round | None = None
"""What this worker keeps between `calibrate` and `time_round`."""


def calibrate(contender: str, workload_name: str, folder: str, seconds: float) -> tuple[float, float]:
    """Warm up, and size a round so that it takes about `seconds`. Returns the warm-up's seconds and loss."""
    global _calibrated
    _calibrated = None  # Free the last workload's memory first.
    workload, data = WORKLOADS[workload_name], BenchData.load(Path(folder))
    batch_size, steps = workload.batch_size, _WARM_UP_STEPS

    def epoch_of(steps: int) -> tuple[Array, Array]:
        rows = np.arange(steps * batch_size) % len(data.labels)
        return data.inputs[rows], data.labels[rows]

    # Given all the rows, JAX would compile an epoch that it never runs.
    trainer, first_call_s, loss = warm_up(contender, workload, 0, *epoch_of(steps), steps)
    max_steps = min(EPOCH_ROWS[workload.dataset], _MAX_EPOCH_BYTES // data.inputs[0].nbytes) // batch_size
    # A short epoch is mostly the cost of the call, and underestimates the steps, so grow until it settles.
    while True:
        inputs, labels = epoch_of(steps)
        trainer.prepare(inputs, labels)
        step_ms, _ = time_epoch(trainer, inputs, labels, batch_size)
        wanted_steps = round(1000 * seconds / step_ms)
        if min(wanted_steps, max_steps) < 1.5 * steps:
            _calibrated = _Round(trainer, inputs, labels, batch_size, max(round(wanted_steps / steps), 1))
            return first_call_s, loss
        steps = min(wanted_steps, max_steps)


def time_round() -> tuple[float, float]:
    """Run the calibrated round once more, and return its milliseconds per step and its loss."""
    plan = _calibrated
    assert plan is not None
    epochs = [time_epoch(plan.trainer, plan.inputs, plan.labels, plan.batch_size) for _ in range(plan.epochs)]
    return fmean(step_ms for step_ms, _ in epochs), fmean(loss for _, loss in epochs)
