"""Contenders taking turns, each in a process of its own that is fresh for every round."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from tempfile import TemporaryDirectory
from time import monotonic

from adamas.bench.contenders import MALLOC_TUNING, contender_of
from adamas.bench.results import Race, Run
from adamas.bench.timing import race_turn
from adamas.bench.workers import ChildError, Worker

Outcomes = Mapping[str, Run | str]
"""For each workload, its run or what it failed with."""

Turn = Callable[[str, Sequence[str], int, bool], Outcomes]
"""Runs a contender, given its name, the workloads, a seed, and whether to tune malloc."""

_CACHES = ("ADAMAS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")


def alternate(races: Sequence[Race], names: Sequence[str], turn: Turn, deadline: float = math.inf) -> None:
    """Fill the races with every round's runs, then with the extra runs for memory.

    On the CPU, all the contenders run one workload before any runs the next, so that a machine's drift
    cancels. No further round starts if, going by the last one, it would end after `deadline` on the monotonic
    clock.
    """

    def attempt(
        name: str, entered: Sequence[Race], seed: int, tune_malloc: bool, stage: str
    ) -> dict[str, Run]:
        workloads = [race.workload for race in entered]
        try:
            outcomes = turn(name, workloads, seed, tune_malloc)
        except ChildError as error:
            outcomes = dict.fromkeys(workloads, str(error))
        for race in entered:
            if isinstance(outcome := outcomes[race.workload], str):
                race.failures[name] = outcome
            told = "failed" if isinstance(outcome, str) else f"{outcome.step_ms:.3f} ms a step"
            print(f"{stage}: {race.workload}, {name} {told}", file=sys.stderr)
        return {workload: run for workload, run in outcomes.items() if isinstance(run, Run)}

    heats = [races] if races[0].on_gpus else [[race] for race in races]
    for index in range(races[0].rounds):
        started, first = monotonic(), index % len(names)
        for heat in heats:
            # Settled before any runs, so that all who enter a round have run as many.
            entries = {name: _still_in(name, heat, index) for name in [*names[first:], *names[:first]]}
            for name, entered in ((name, entered) for name, entered in entries.items() if entered):
                runs = attempt(name, entered, index, contender_of(name).tunes_malloc, f"round {index + 1}")
                for race in (race for race in entered if race.workload in runs):
                    race.runs.setdefault(name, []).append(runs[race.workload])
        if monotonic() + _next_round_seconds(races, index, monotonic() - started) > deadline:
            break

    for race in races:
        for name in race.peers:
            needs_plain_run = contender_of(name).sets_memory_bar and race.peak_mib(name) is not None
            if needs_plain_run and name not in race.failures:
                for run in attempt(name, [race], 0, False, "plain malloc").values():
                    race.plain_malloc_runs[name] = run


def _still_in(name: str, races: Sequence[Race], index: int) -> list[Race]:
    return [race for race in races if len(race.runs.get(name, [])) == index and not race.is_outpaced(name)]


def _next_round_seconds(races: Sequence[Race], index: int, last_seconds: float) -> float:
    """With a margin. What Adamas spent on building kernels in the first round is not spent again."""
    building = sum(race.runs[name][0].first_call_s for race in races for name in race.ours if index == 0)
    return 1.2 * (last_seconds - building)


def worker_for(
    name: str, tune_malloc: bool, cache: str | None, more: Mapping[str, str] | None = None
) -> Worker:
    """Without `cache`, compilers keep their own."""
    caches = dict.fromkeys(_CACHES, cache) if cache else {}
    malloc = MALLOC_TUNING if tune_malloc else {}
    return Worker({**caches, **contender_of(name).environment, **malloc, **(more or {})})


def _outcome(worker: Worker, task: tuple[str, str, str, int], seconds: float = math.inf) -> Run | str:
    try:
        return Run(**worker.call(race_turn, *task, seconds=seconds))
    except ChildError as error:
        return str(error)


def take_turn(
    rows_folder: str,
    name: str,
    workloads: Sequence[str],
    seed: int,
    tune_malloc: bool,
    *,
    cache: str | None = None,
    seconds: float = math.inf,
) -> Outcomes:
    """In a process that ends with the turn. Without `cache`, it starts with an empty one."""
    deadline = monotonic() + seconds
    with TemporaryDirectory() as empty, closing(worker_for(name, tune_malloc, cache or empty)) as worker:
        return {w: _outcome(worker, (name, w, rows_folder, seed), deadline - monotonic()) for w in workloads}


class SharedTurns(AbstractContextManager["SharedTurns"]):
    """A `Turn` for many workloads: a contender's process lasts a round, and its compiler's cache the race.

    So a framework is imported once a round. Memory is not measured, since a peak would be any workload's.
    """

    def __init__(self, rows_folder: str, cache: str) -> None:
        self._folder, self._cache = rows_folder, cache
        self._workers: dict[str, Worker] = {}
        self._seed: int | None = None

    def __call__(self, name: str, workloads: Sequence[str], seed: int, tune_malloc: bool) -> Outcomes:
        if seed != self._seed:
            self.__exit__()
        self._seed = seed
        worker = self._workers.setdefault(name, worker_for(name, tune_malloc, self._cache))
        outcomes = {w: _outcome(worker, (name, w, self._folder, seed)) for w in workloads}
        return {
            w: run if isinstance(run, str) else replace(run, peak_mib=None) for w, run in outcomes.items()
        }

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()
