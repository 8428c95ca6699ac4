"""One contender's turn, in a process of its own. It prints its times, in seconds, as JSON."""

import json
import sys
import time

import numpy as np

from adamas.bench.workloads import Array
from benchmarks.latency.contenders import CONTENDERS, NETWORKS, Predict, first_call_after_loading, rows_for

PERCENTILES = (50, 99, 99.9)
PAUSE = 1e-3
_MOST_CALLS = 100_000


def times_of(predict: Predict, x: Array, seconds: float, pause: float = 0) -> Array:
    """Of each call, with one reading of the clock. There is at least one."""
    clock, times = time.perf_counter, []
    end = clock() + seconds
    while not times or (clock() < end and len(times) < _MOST_CALLS):
        if pause:
            time.sleep(pause)
        started = clock()
        predict(x)
        times.append(clock() - started)
    return np.array(times)


def turn(name: str, seconds: float, batches: list[int]) -> dict[str, dict]:
    found: dict[str, dict] = {}
    for network in NETWORKS:
        rows = rows_for(network, max(batches))
        x = rows[:1]
        if (predict := CONTENDERS[name].make(network)) is None:
            continue
        own = found[network] = {"first": times_of(predict, x, 0)[0], "batches": {}}
        if network == "tiny_mlp":
            times_of(predict, x, seconds / 10)
            for label, pause in (("tight", 0), ("paused", PAUSE)):
                own[label] = np.percentile(times_of(predict, x, seconds, pause), PERCENTILES).tolist()
        own["answers"] = [*predict(x).flat, *predict(rows[:16]).flat]
        for batch in batches:
            predict(rows[:batch])
            own["batches"][batch] = np.median(times_of(predict, rows[:batch], seconds / 20))
    if name == "adamas":
        found["tiny_mlp"]["first after loading"] = first_call_after_loading()
    return found


if __name__ == "__main__":
    print(json.dumps(turn(sys.argv[1], float(sys.argv[2]), list(map(int, sys.argv[3:]))), default=float))
