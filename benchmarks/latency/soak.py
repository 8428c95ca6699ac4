"""What a control loop needs beside speed: flat memory, and steps that add up to the whole sequence."""

import numpy as np

import adamas as ad
from adamas.bench.machine import memory_mib
from benchmarks.latency.contenders import adamas_model, rows_for
from benchmarks.latency.measure import times_of

TIMES = 1000


def check_memory(calls: int) -> str:
    """Report the memory before and after many calls, mostly of a few rows and sometimes of thousands."""
    model, rows = adamas_model("tiny_mlp"), rows_for("tiny_mlp", 4096)
    sizes = []
    for count in (calls // 100, calls):
        for call in range(count):
            model.predict(rows[: 1 + call % (16 if call % 500 else len(rows) - 1)])
        sizes.append(memory_mib("VmRSS"))
    if None in sizes:
        return "This system does not say how much memory a process has."
    return (
        f"Over {calls:,} calls at mixed batch sizes, memory went from {sizes[0]:.2f} to {sizes[1]:.2f} MiB."
    )


def check_steps() -> str:
    """Report how far an LSTM's single steps are from one call on the sequence, and how long one takes."""
    layers = [ad.Input((TIMES, 6)), ad.LSTM(32, return_sequences=True), ad.Dense(4)]
    model, sequence = ad.Sequential(layers, seed=0, device="cpu"), rows_for("tiny_mlp", TIMES)
    state, worst = model.initial_state(), 0.0
    for x, expected in zip(sequence, model.predict(sequence), strict=True):
        y, state = model.step(x, state)
        worst = max(worst, np.abs(y - expected).max())
    median = 1e6 * np.median(times_of(lambda x: model.step(x, state)[0], sequence[0], 0.5))
    return (
        f"{TIMES:,} steps of an LSTM of 32 units differ from one call by at most {worst:g}. "
        f"A step takes {median:.2f} microseconds."
    )
