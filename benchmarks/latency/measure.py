"""One contender's times, in seconds. This runs in a process of its own."""

import time

import numpy as np

from adamas.bench.workloads import Array
from benchmarks.latency.contenders import CONTENDERS, NETWORKS, Predict, first_call_after_loading, rows_for

PERCENTILES = (50, 99, 99.9)
PAUSE = 1e-3
_MAX_CALLS = 100_000


def times_of(predict: Predict, x: Array, seconds: float, pause: float = 0) -> Array:
    """Call `predict` at least once and for that long, and return the time of each call."""
    clock, times = time.perf_counter, []
    end = clock() + seconds
    while not times or (clock() < end and len(times) < _MAX_CALLS):
        if pause:
            time.sleep(pause)
        started = clock()
        predict(x)
        times.append(clock() - started)
    return np.array(times)


def measure(name: str, seconds: float, batches: list[int]) -> dict[str, dict]:
    """Return the contender's times, and some of its answers, for each network that it can run."""
    results: dict[str, dict] = {}
    for network in NETWORKS:
        rows = rows_for(network, max(batches))
        x = rows[:1]
        predict = CONTENDERS[name].make(network)
        if predict is None:
            continue
        figures = results[network] = {"first": times_of(predict, x, 0)[0], "batches": {}}
        if network == "tiny_mlp":
            times_of(predict, x, seconds / 10)
            for label, pause in (("tight", 0), ("paused", PAUSE)):
                figures[label] = np.percentile(times_of(predict, x, seconds, pause), PERCENTILES).tolist()
        figures["answers"] = [*predict(x).ravel().tolist(), *predict(rows[:16]).ravel().tolist()]
        for batch in batches:
            predict(rows[:batch])
            figures["batches"][batch] = np.median(times_of(predict, rows[:batch], seconds / 20))
    if name == "adamas":
        results["tiny_mlp"]["first after loading"] = first_call_after_loading()
    return results
