"""Scheduling a race's runs: the contenders alternate, each in a process that is fresh for every round."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from tempfile import TemporaryDirectory
from time import monotonic

from adamas.bench.contenders import contender_of
from adamas.bench.worker import ChildError, Worker
from benchmarks.harness import new_worker
from benchmarks.race.measure import measure_run
from benchmarks.race.results import Race, RunResult

Outcomes = Mapping[str, RunResult | str]
"""For each workload, its result or its error message."""

Runner = Callable[[str, Sequence[str], int, bool], Outcomes]
"""A function that runs a contender, given its name, the workloads, a seed, and whether malloc stays plain."""

CACHE_VARIABLES = ("ADAMAS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")


def run_rounds(
    races: Sequence[Race], names: Sequence[str], runner: Runner, deadline: float = math.inf
) -> None:
    """Fill the races with every round's runs, and then with the extra runs that measure memory.

    On the CPU, all the contenders run one workload before any runs the next, so that a machine's drift
    cancels. No further round starts if, going by the last one, it would end after `deadline` on the monotonic
    clock.
    """
    groups = [races] if races[0].on_gpus else [[race] for race in races]
    for index in range(races[0].rounds):
        started = monotonic()
        first = index % len(names)
        for group in groups:
            # This is decided before any of them runs, so that all who enter a round have run as many.
            entries = {name: _still_in(name, group, index) for name in [*names[first:], *names[:first]]}
            for name, entered in entries.items():
                for race, run in _run(runner, name, entered, index, plain_malloc=False):
                    race.runs.setdefault(name, []).append(run)
        if monotonic() + _next_round_seconds(races, index, monotonic() - started) > deadline:
            break

    for race in races:
        for name in race.peers:
            needs_plain_run = contender_of(name).is_memory_reference and race.peak_mib(name) is not None
            if needs_plain_run and name not in race.failures:
                for _, run in _run(runner, name, [race], 0, plain_malloc=True):
                    race.plain_malloc_runs[name] = run


def _run(
    runner: Runner, name: str, races: Sequence[Race], index: int, *, plain_malloc: bool
) -> list[tuple[Race, RunResult]]:
    """Run a contender once in each race, with the round's index as its seed, and record any failure."""
    if not races:
        return []
    workloads = [race.workload for race in races]
    try:
        outcomes = runner(name, workloads, index, plain_malloc)
    except ChildError as error:
        outcomes = dict.fromkeys(workloads, str(error))
    stage = "plain malloc" if plain_malloc else f"round {index + 1}"
    successes = []
    for race in races:
        outcome = outcomes[race.workload]
        if isinstance(outcome, str):
            race.failures[name] = outcome
            print(f"{stage}: {race.workload}, {name} failed", file=sys.stderr)
        else:
            successes.append((race, outcome))
            print(f"{stage}: {race.workload}, {name} {outcome.step_ms:.3f} ms a step", file=sys.stderr)
    return successes


def _still_in(name: str, races: Sequence[Race], index: int) -> list[Race]:
    return [race for race in races if len(race.runs.get(name, [])) == index and not race.is_outpaced(name)]


def _next_round_seconds(races: Sequence[Race], index: int, last_seconds: float) -> float:
    """Estimate the next round's time, with a margin. Adamas compiles only in the first round."""
    compiling = sum(race.runs[name][0].first_call_s for race in races for name in race.ours if index == 0)
    return 1.2 * (last_seconds - compiling)


def _worker_for(name: str, plain_malloc: bool, cache: str) -> Worker:
    caches = dict.fromkeys(CACHE_VARIABLES, cache)
    return new_worker(caches | contender_of(name).environment(plain_malloc=plain_malloc))


def _outcome(worker: Worker, *arguments: object, timeout: float = math.inf) -> RunResult | str:
    try:
        return RunResult(**worker.call(measure_run, *arguments, timeout=timeout))
    except ChildError as error:
        return str(error)


def run_in_fresh_worker(
    data_folder: str,
    name: str,
    workloads: Sequence[str],
    seed: int,
    plain_malloc: bool,
    *,
    cache: str | None = None,
    timeout: float = math.inf,
) -> Outcomes:
    """Run the workloads in a new process. Without `cache`, its compilers start with an empty one."""
    deadline = monotonic() + timeout
    with TemporaryDirectory() as empty, _worker_for(name, plain_malloc, cache or empty) as worker:
        return {
            workload: _outcome(worker, name, workload, data_folder, seed, timeout=deadline - monotonic())
            for workload in workloads
        }


class SharedWorkers(AbstractContextManager["SharedWorkers"]):
    """A `Runner` for many workloads: a contender's process lasts a round, and its compiler's cache the race.

    So a framework is imported once a round. Memory is not reported, since a peak could be any workload's.
    """

    def __init__(self, data_folder: str, cache: str) -> None:
        self._data_folder, self._cache = data_folder, cache
        self._workers: dict[str, Worker] = {}
        self._seed: int | None = None

    def __call__(self, name: str, workloads: Sequence[str], seed: int, plain_malloc: bool) -> Outcomes:
        if seed != self._seed:  # A new round has begun.
            self.__exit__()
        self._seed = seed
        worker = self._workers.setdefault(name, _worker_for(name, plain_malloc, self._cache))
        outcomes = {}
        for workload in workloads:
            outcome = _outcome(worker, name, workload, self._data_folder, seed)
            outcomes[workload] = outcome if isinstance(outcome, str) else replace(outcome, peak_mib=None)
        return outcomes

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()
