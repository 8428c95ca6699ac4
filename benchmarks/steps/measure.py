"""One contender's times, in seconds. This runs in a process of its own."""

import time
from collections.abc import Iterator
from importlib import import_module
from inspect import signature
from itertools import cycle, islice

import numpy as np

from adamas.bench.machine import memory_mib
from benchmarks.steps.transformers import char_gpt, set_transformer
from benchmarks.steps.workloads import Step, pinn, sac_update

WORKLOADS = {make.__name__: make for make in (sac_update, pinn, char_gpt, set_transformer)}
CHECKED_STEPS = 32


def measure(contender: str, name: str, sizes: dict[str, object], device: str, seconds: float) -> list[dict]:
    """Return the first call's time, the first losses and the mean time of a step, for each way to run it."""
    module = import_module(f"benchmarks.steps.with_{contender.replace('-', '_')}")
    known = signature(WORKLOADS[name]).parameters
    workload, results = WORKLOADS[name](**{key: sizes[key] for key in sizes if key in known}), []
    for settings, step in getattr(module, name)(workload.networks, device) if hasattr(module, name) else ():
        batches = cycle(workload.batches)
        started = time.perf_counter()
        losses = [step(*next(batches))]
        first = time.perf_counter() - started
        losses += [step(*batch) for batch in islice(batches, CHECKED_STEPS - 1)]
        _mean_time(step, batches, seconds / 5)
        each = _mean_time(step, batches, seconds)
        results.append({"settings": settings, "first": first, "losses": losses, "step": each})
    return results


def _mean_time(step: Step, batches: Iterator[tuple], seconds: float) -> float:
    steps, started = 0, time.perf_counter()
    while not steps or time.perf_counter() < started + seconds:
        step(*next(batches))
        steps += 1
    return (time.perf_counter() - started) / steps


def trivial_step(device: str, calls: int) -> tuple[float, list[float | None]]:
    """Return the time of a step that only adds to a weight, and the MiB in use before and after the calls."""
    import adamas as ad

    total, x = ad.Weight(np.zeros(4), device=device), np.ones(4, np.float32)

    @ad.jit
    def step(x):
        total.assign(total + x)
        return total.sum()

    sizes = []
    for count in (100 + calls // 100, calls):
        started = time.perf_counter()
        for _ in range(count):
            step(x)
        each = (time.perf_counter() - started) / count
        sizes.append(memory_mib("VmRSS"))
    return each, sizes
