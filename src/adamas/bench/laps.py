"""Timing by the clock instead of by a count of steps, for machines of any speed. It runs in a worker."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from adamas.bench.contenders import Trainer
from adamas.bench.rows import Rows
from adamas.bench.timing import first_call, timed_epoch
from adamas.bench.workloads import EPOCH_ROWS, WORKLOADS

CHECKED_STEPS = 4

_MOST_BYTES = 128 << 20


@dataclass
class _Runner:
    trainer: Trainer
    rows: Rows
    batch_size: int
    epochs: int = 1
    """In a lap. A fast device needs several, since an epoch is never longer than the data set's."""

    def set_length(self, steps: int) -> None:
        chosen = np.arange(steps * self.batch_size) % len(self.rows.labels)
        self.epoch = self.rows.inputs[chosen], self.rows.labels[chosen]
        self.trainer.prepare(*self.epoch)

    def step_ms(self) -> tuple[float, float]:
        return timed_epoch(self.trainer, *self.epoch, self.batch_size)


_runners: dict[str, _Runner] = {}


def get_ready(name: str, workload_name: str, folder: str, seconds: float) -> tuple[float, float]:
    """Warm up, and find how many steps take about `seconds`. Gives the first call's seconds and loss."""
    _runners.clear()
    workload, rows = WORKLOADS[workload_name], Rows.load(Path(folder, workload_name))
    few = slice(CHECKED_STEPS * workload.batch_size)
    # Not all the rows, for which JAX would compile an epoch that it never runs.
    trainer, first_call_s, loss = first_call(name, workload, 0, rows.inputs[few], rows.labels[few], few)
    runner = _runners[name] = _Runner(trainer, rows, workload.batch_size)

    most = min(EPOCH_ROWS[workload.dataset], _MOST_BYTES // rows.inputs[0].nbytes) // workload.batch_size
    steps = CHECKED_STEPS
    runner.set_length(steps)
    # A short epoch is mostly the cost of the call, so its guess is too low.
    while True:
        wanted = round(1000 * seconds / runner.step_ms()[0])
        if min(wanted, most) < 1.5 * steps:
            runner.epochs = max(round(wanted / steps), 1)
            return first_call_s, loss
        runner.set_length(steps := min(wanted, most))


def lap(name: str) -> tuple[float, float]:
    """The milliseconds of a step in one more lap, and its loss."""
    runner = _runners[name]
    times, losses = zip(*(runner.step_ms() for _ in range(runner.epochs)), strict=True)
    return fmean(times), fmean(losses)
