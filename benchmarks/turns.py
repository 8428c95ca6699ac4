"""Contenders taking turns, each turn in a fresh process."""

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from tempfile import TemporaryDirectory
from time import monotonic

from benchmarks.contenders import MALLOC_TUNING, contender_of
from benchmarks.processes import ChildError, run_python
from benchmarks.results import Race, Run

Outcomes = Mapping[str, Run | str]
"""For each workload, its run or what it failed with."""

Turn = Callable[[str, Sequence[str], int, bool], Outcomes]
"""Runs a contender, given its name, the workloads, a seed, and whether to tune malloc."""


def alternate(races: Sequence[Race], names: Sequence[str], turn: Turn, deadline: float = math.inf) -> None:
    """Fill the races with every round's runs, then with the extra runs for memory.

    No further round starts if, going by the last one, it would end after `deadline` on the monotonic clock.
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
        times = ("failed" if isinstance(o, str) else f"{o.step_ms:.2f} ms a step" for o in outcomes.values())
        print(f"{stage}: {name} {', '.join(times)}", file=sys.stderr)
        return {workload: run for workload, run in outcomes.items() if isinstance(run, Run)}

    remaining = {name: list(races) for name in names}
    for index in range(races[0].rounds):
        started = monotonic()
        for name, entered in remaining.items():
            runs = attempt(name, entered, index, contender_of(name).tunes_malloc, f"round {index + 1}")
            for race in (race for race in entered if race.workload in runs):
                race.runs.setdefault(name, []).append(runs[race.workload])
        order = list(remaining)
        remaining = {
            name: left for name in order[1:] + order[:1] if (left := _still_in(name, remaining[name]))
        }
        if monotonic() + _next_round_seconds(races, index, monotonic() - started) > deadline:
            break

    for race in races:
        for name in race.peers:
            needs_plain_run = contender_of(name).sets_memory_bar and race.peak_mib(name) is not None
            if needs_plain_run and name not in race.failures:
                for run in attempt(name, [race], 0, False, "plain malloc").values():
                    race.plain_malloc_runs[name] = run


def _still_in(name: str, races: Sequence[Race]) -> list[Race]:
    return [race for race in races if name not in race.failures and not race.is_outpaced(name)]


def _next_round_seconds(races: Sequence[Race], index: int, last_seconds: float) -> float:
    """With a margin. What Adamas spent on building kernels in the first round is not spent again."""
    building = sum(race.runs[name][0].first_call_s for race in races for name in race.ours if index == 0)
    return 1.2 * (last_seconds - building)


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
    """Without `cache`, the turn starts with an empty one."""
    with TemporaryDirectory() as empty:
        environment = {
            "ADAMAS_CACHE": cache or empty,
            "TORCHINDUCTOR_CACHE_DIR": cache or empty,
            **contender_of(name).environment,
            **(MALLOC_TUNING if tune_malloc else {}),
        }
        arguments = ["-m", "benchmarks.child", name, rows_folder, str(seed), *workloads]
        outcomes = json.loads(run_python(arguments, environment, seconds))
    return {workload: told if isinstance(told, str) else Run(**told) for workload, told in outcomes.items()}
