"""Who enters a race on GPUs, and how it is set up. `race.py` describes the method."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from adamas.bench.contenders import ADAMAS, CONTENDERS, TORCH_EAGER, TORCH_GRAPH
from adamas.bench.results import Race
from adamas.bench.turns import Outcomes, alternate, take_turn
from adamas.bench.workloads import GPU_TIMED_STEPS
from benchmarks.processes import run_python
from benchmarks.rows import save_rows

TORCH_DEVICE_HELP = (
    "PyTorch's device (default: Adamas's CUDA device, or cuda:0); cpu rehearses the eager peer"
)

_WHY_NO_CUDA = """
import torch
why = "finds no GPU that it can use" if torch.version.cuda else "was built without CUDA"
print("usable" if torch.cuda.is_available() else f"torch {torch.__version__} {why}")
"""
OVERRUN_SECONDS = 15
"""How far past the deadline a turn may run, so that a round a little slower than the last is no failure."""


def our_entrants(devices: Sequence[str]) -> list[str]:
    return [f"{ADAMAS}@{device}" for device in dict.fromkeys(devices)]


def entrants(
    devices: Sequence[str], torch_device: str | None, seconds: float = math.inf
) -> tuple[list[str], str]:
    """The contenders' names, and a sentence on those that are left out, if any are."""
    ours = our_entrants(devices)
    if not CONTENDERS[TORCH_EAGER].is_installed:
        return ours, f"Skipping PyTorch, which is not installed: {CONTENDERS[TORCH_EAGER].install}"
    if torch_device == "cpu":
        return [*ours, f"{TORCH_EAGER}@cpu"], f"Skipping {TORCH_GRAPH}: a CPU has no CUDA graphs."
    if (answer := run_python(["-c", _WHY_NO_CUDA], {}, seconds)) != "usable":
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
    """`data` holds the workloads to race, each with the folder of its data set if there is one."""
    steps = steps or GPU_TIMED_STEPS
    with TemporaryDirectory() as folder, TemporaryDirectory() as own_cache:
        # One contender that hangs must leave the others time for a round.
        longest = (deadline - monotonic()) * (1 if len(names) == 1 else 0.6)

        def turn(name: str, workloads: Sequence[str], seed: int, tune_malloc: bool) -> Outcomes:
            seconds = min(longest, deadline + OVERRUN_SECONDS - monotonic())
            return take_turn(
                folder, name, workloads, seed, tune_malloc, cache=cache or own_cache, seconds=seconds
            )

        races = [
            Race(name, save_rows(name, source, steps, Path(folder)), steps, rounds, on_gpus=True)
            for name, source in data.items()
        ]
        alternate(races, names, turn, deadline)
    return races
