"""Choosing the contenders of a race on GPUs, and running it within a deadline."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from adamas.bench.contenders import ADAMAS, CONTENDERS, TORCH_EAGER, TORCH_GRAPH
from benchmarks.datasets import save_workload_data
from benchmarks.harness import run_python
from benchmarks.race.measure import GPU_TIMED_STEPS
from benchmarks.race.results import Race
from benchmarks.race.rounds import Outcomes, run_in_fresh_worker, run_rounds

TORCH_DEVICE_HELP = (
    "PyTorch's device (default: Adamas's CUDA device, or cuda:0); cpu rehearses the eager peer"
)

_WHY_NO_CUDA = """
import torch
why = "finds no GPU that it can use" if torch.version.cuda else "was built without CUDA"
print("usable" if torch.cuda.is_available() else f"torch {torch.__version__} {why}")
"""
OVERRUN_SECONDS = 15
"""How far past the deadline a run may go, so that a round a little slower than the last is no failure."""


def adamas_contenders(devices: Sequence[str]) -> list[str]:
    return [f"{ADAMAS}@{device}" for device in dict.fromkeys(devices)]


def contenders(
    devices: Sequence[str], torch_device: str | None, timeout: float = math.inf
) -> tuple[list[str], str]:
    """Return the contenders' names, and a sentence on those that are left out, if any are."""
    ours = adamas_contenders(devices)
    if not CONTENDERS[TORCH_EAGER].is_installed:
        return ours, f"Skipping PyTorch, which is not installed: {CONTENDERS[TORCH_EAGER].install_command}"
    if torch_device == "cpu":
        return [*ours, f"{TORCH_EAGER}@cpu"], f"Skipping {TORCH_GRAPH}: a CPU has no CUDA graphs."
    if (answer := run_python(["-c", _WHY_NO_CUDA], {}, timeout)) != "usable":
        return ours, f"Skipping PyTorch: {answer}."
    device = torch_device or next((device for device in devices if device.startswith("cuda:")), "cuda:0")
    return [*ours, f"{TORCH_EAGER}@{device}", f"{TORCH_GRAPH}@{device}"], ""


def race(
    names: Sequence[str],
    data: Mapping[str, Path | None],
    steps: int | None,
    rounds: int,
    cache: str | None = None,
    deadline: float = math.inf,
) -> list[Race]:
    """Race each workload in `data`, which maps its name to the folder of its data set, or to None."""
    steps = steps or GPU_TIMED_STEPS
    with TemporaryDirectory() as folder, TemporaryDirectory() as own_cache:
        # One contender that hangs must leave the others time for a round.
        longest = (deadline - monotonic()) * (1 if len(names) == 1 else 0.6)

        def runner(name: str, workloads: Sequence[str], seed: int, plain_malloc: bool) -> Outcomes:
            timeout = min(longest, deadline + OVERRUN_SECONDS - monotonic())
            return run_in_fresh_worker(
                folder, name, workloads, seed, plain_malloc, cache=cache or own_cache, timeout=timeout
            )

        races = [
            Race(name, save_workload_data(name, source, steps, Path(folder)), steps, rounds, on_gpus=True)
            for name, source in data.items()
        ]
        run_rounds(races, names, runner, deadline)
    return races
