"""One contender's run of one workload. This runs in a worker, which has imported no other framework."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from adamas.bench.contenders import library_versions
from adamas.bench.data import BenchData
from adamas.bench.machine import memory_mib
from adamas.bench.timing import time_epoch, warm_up
from adamas.bench.workloads import WORKLOADS, Workload
from benchmarks.race.results import RunResult

GPU_TIMED_STEPS = 500
GPU_CHECKED_STEPS = 60
GPU_CHECKED_EPOCHS = 3


def warm_up_steps(steps: int) -> int:
    return min(max(steps // 4, 3), 120, steps)


def measure_run(contender: str, workload: str, folder: str, seed: int) -> dict[str, Any]:
    """Return a `RunResult`'s fields. `folder` has a subfolder of `BenchData` for each workload."""
    measure = _on_gpu if "@" in contender else _on_cpu
    run = measure(contender, WORKLOADS[workload], BenchData.load(Path(folder, workload)), seed)
    return asdict(replace(run, versions=library_versions(contender)))


def _on_cpu(contender: str, workload: Workload, data: BenchData, seed: int) -> RunResult:
    steps = warm_up_steps(len(data.labels) // workload.batch_size)
    held_out = data.held_out_inputs, data.held_out_labels
    trainer, first_call_s, _ = warm_up(contender, workload, seed, data.inputs, data.labels, steps)
    # Repeated rows get overfitted, after which the held-out losses of two seeds disagree.
    early_loss = trainer.evaluate(*held_out) if data.has_repeats else None
    step_ms, training_loss = time_epoch(trainer, data.inputs, data.labels, workload.batch_size)
    peak_mib = memory_mib("VmHWM")  # Evaluation is not raced, so its memory must not count.
    held_out_loss = trainer.evaluate(*held_out) if early_loss is None else early_loss
    return RunResult(step_ms, first_call_s, peak_mib, training_loss, held_out_loss)


def _on_gpu(contender: str, workload: Workload, data: BenchData, seed: int) -> RunResult:
    # An epoch that is long enough to time a GPU overfits, so the losses come from a few short ones.
    rows = GPU_CHECKED_STEPS * workload.batch_size
    inputs, labels = data.inputs[:rows], data.labels[:rows]
    held_out = data.held_out_inputs[: len(labels)], data.held_out_labels[: len(labels)]
    trainer, first_call_s, _ = warm_up(contender, workload, seed, data.inputs, data.labels, GPU_CHECKED_STEPS)
    losses = [(trainer.fit(inputs, labels), trainer.evaluate(*held_out)) for _ in range(GPU_CHECKED_EPOCHS)]
    training_loss, held_out_loss = map(fmean, zip(*losses, strict=True))

    trainer.fit(data.inputs, data.labels)
    step_ms, last_loss = time_epoch(trainer, data.inputs, data.labels, workload.batch_size)
    if not math.isfinite(last_loss):
        training_loss = last_loss
    return RunResult(step_ms, first_call_s, None, training_loss, held_out_loss, settings=trainer.settings)
