"""A race as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from adamas.bench.contenders import ADAMAS, KERAS_ON_ADAMAS, KERAS_PEERS, LOSS_TOLERANCE
from adamas.bench.roofline import Roofline
from adamas.bench.workloads import VARIED, WORKLOADS
from adamas.training.reports.text import table
from benchmarks.harness import QUOTABLE_ROUNDS, TOO_FEW_ROUNDS
from benchmarks.race.measure import GPU_CHECKED_EPOCHS, GPU_CHECKED_STEPS, warm_up_steps
from benchmarks.race.results import Race

HEADINGS = (
    "contender",
    "rounds",
    "ms a step (range)",
    "first call s",
    "peak MiB",
    "training loss",
    "held-out loss",
)


def as_text(race: Race) -> str:
    warming = race.steps if race.on_gpus else warm_up_steps(race.steps)
    title = f"{race.workload} on {race.dataset}: {warming} steps to warm up, then {race.steps} timed"
    versions = {name: number for runs in race.runs.values() for name, number in runs[0].versions.items()}
    libraries = ", ".join(f"{name} {number}" for name, number in versions.items())
    figures = table([HEADINGS, *(_row(race, name) for name in race.runs)], text_columns=1)
    notes = list(_gpu_notes(race) if race.on_gpus else _cpu_notes(race))
    if (race.fewest_rounds if race.on_gpus else race.rounds) < QUOTABLE_ROUNDS:
        notes.append(TOO_FEW_ROUNDS)
    return "\n".join([title, libraries, "", figures, "", *notes, *_conclusions(race)])


def as_json(race: Race) -> dict[str, Any]:
    speedup, memory = race.speedup(), race.memory_ratio()
    return {
        **asdict(race),
        "speedup": speedup and {"peer": speedup[0], **asdict(speedup[1])},
        "ratios": [{"of": name, "against": rival, **asdict(ratio)} for name, rival, ratio in race.ratios()],
        "memory": memory and {"peer": memory[0], "ratio": memory[1]},
        "loss_problems": race.loss_problems(),
        "valid": race.is_valid(),
    }


def summary(races: Sequence[Race], peak: Roofline | None) -> str:
    """Return a line for each workload, with its lead over the fastest peer, and its share of its floor."""
    headings = ("workload", "Adamas ms", "fastest peer", "its ms", "times as fast", "GFLOP", "MB")
    rows = [(*headings, "FLOP ms", "byte ms", "floor's share"), *(_summary_row(race, peak) for race in races)]
    lines = [table(rows, text_columns=1)]
    if peak:
        lines += [
            f"\nPeak: {peak.flops / 1e9:.0f} GFLOP/s, and from {max(peak.bandwidths) / 1e9:.0f} GB/s in "
            f"cache to {peak.bandwidths[-1] / 1e9:.0f} in memory.",
            "A step's floor is the longer of its textbook operations at that peak, and of its least bytes "
            "(its rows,",
            "and the weights and Adam's moments both ways) at the bandwidth for their size. Winograd's",
            "convolutions and skipped zeros do fewer operations than the textbook, so a share can pass 100%.",
        ]
    varied = {}
    for race in races:
        if race.workload in VARIED and race.is_valid() and (speedup := race.speedup()):
            varied[race.workload] = speedup[1].median
    if varied:
        least = min(varied, key=varied.__getitem__)
        lines.append(
            f"\nOver {len(varied)} of the {len(VARIED)} residual and random CNNs, the geometric mean is "
            f"{geometric_mean(varied.values()):.2f}, and the least {varied[least]:.2f} ({least})."
        )
    return "\n".join(lines)


def _summary_row(race: Race, peak: Roofline | None) -> tuple[str, ...]:
    workload = WORKLOADS[race.workload]
    speed = floor = ("", "", "")
    ours = race.spread(race.ours[0], "step_ms").median if race.ours else None
    if speedup := race.speedup():
        peer, ratio = speedup
        lead = f"{ratio:.2f}" if race.is_valid() else "NO RESULT"
        speed = peer, f"{race.spread(peer, 'step_ms').median:.3f}", lead
    if peak and ours:
        floors = peak.floors_ms(workload)
        floor = *(f"{ms:.3f}" for ms in floors), f"{max(floors) / ours:.0%}"
    costs = f"{workload.operations / 1e9:.3f}", f"{workload.min_traffic_bytes / 1e6:.1f}"
    return race.workload, f"{ours:.3f}" if ours else "failed", *speed, *costs, *floor


def keras_summary(races: Sequence[Race]) -> str:
    """Return a line for each workload, which sets Keras on Adamas against `fit` and the other back ends."""
    names = [name for name in (ADAMAS, KERAS_ON_ADAMAS, *KERAS_PEERS) if any(name in r.runs for r in races)]
    steps = [("workload", *names, "time over adamas's", "lead over other back ends")]
    first_calls = [("workload", *names)]
    for race in races:
        ratios = ("NO RESULT", "")
        if race.is_valid():
            leads = (race.ratio(KERAS_ON_ADAMAS, peer) for peer in race.peers)
            least = min(leads, key=lambda lead: lead.median, default=None)
            ratios = f"{race.keras_overhead():.2f}", f"{least:.2f}" if least else ""
        times = (f"{race.spread(name, 'step_ms').median:.3f}" if name in race.runs else "" for name in names)
        steps.append((race.workload, *times, *ratios))
        seconds = (f"{_first_call_s(race, name):.2f}" if name in race.runs else "" for name in names)
        first_calls.append((race.workload, *seconds))
    return (
        f"Milliseconds a step, and the ratios of {KERAS_ON_ADAMAS}\n{table(steps, text_columns=1)}\n\n"
        f"Seconds for the first call\n{table(first_calls, text_columns=1)}"
    )


def ratio_lines(race: Race) -> list[str]:
    return [f"{name} is {ratio:.2f} times as fast as {rival}" for name, rival, ratio in race.ratios()]


def _row(race: Race, name: str) -> tuple[str, ...]:
    peak = race.peak_mib(name)
    return (
        name,
        str(len(race.runs[name])),
        f"{race.spread(name, 'step_ms'):.3f}",
        f"{_first_call_s(race, name):.2f}",
        "unknown" if peak is None else f"{peak:.0f}",
        f"{race.spread(name, 'training_loss').median:.4f}",
        f"{race.spread(name, 'held_out_loss').median:.4f}",
    )


def _first_call_s(race: Race, name: str) -> float:
    return race.runs[name][0].first_call_s if race.shares_caches else race.spread(name, "first_call_s").median


def _gpu_notes(race: Race) -> Iterator[str]:
    yield "Figures are medians. A process runs every workload, and rounds share a kernel cache."
    steps = min(race.steps, GPU_CHECKED_STEPS)
    yield f"Losses are means over {GPU_CHECKED_EPOCHS} epochs of {steps} steps, before the timed one."
    for name, runs in race.runs.items():
        yield f"{name}: {runs[0].settings}. Its first call took {runs[0].first_call_s:.1f} s in round 1."
        if len(runs) < race.rounds and name not in race.failures:
            yield f"CUT SHORT: there was time for {len(runs)} of {race.rounds} rounds of {name}."


def _cpu_notes(race: Race) -> Iterator[str]:
    yield "Figures are medians. The first call builds, compiles from an empty cache and warms up."
    if race.shares_caches:
        yield "It is round 1's, and may reuse an earlier workload's kernels. For memory, race with --apart."
    for name, runs in race.runs.items():
        if len(runs) < race.rounds and name not in race.failures:
            yield (
                f"{name} ran {len(runs)} of {race.rounds} rounds: "
                f"it took over {race.slow_factor(name)} times as long as {race.pacemaker()}."
            )
    for name, run in race.plain_malloc_runs.items():
        yield (
            f"{name} without the MALLOC_* variables: {run.step_ms:.2f} ms a step and {run.peak_mib:.0f} MiB; "
            "the table has its lower peak."
        )


def _conclusions(race: Race) -> Iterator[str]:
    if race.on_gpus:
        yield from (f"Speed: {line}." for line in ratio_lines(race))
    elif speedup := race.speedup():
        subject = "Keras on Adamas" if KERAS_ON_ADAMAS in race.runs else "Adamas"
        yield f"Speed: {subject} is {speedup[1]:.2f} times as fast as {speedup[0]}, the fastest peer."
    if overhead := race.keras_overhead():
        yield f"Overhead: Keras on Adamas takes {overhead:.2f} times as long as Adamas's own fit."
    if memory := race.memory_ratio():
        yield f"Memory: Adamas peaks at {memory[1]:.2f} times the memory of {memory[0]}."
    if problems := race.loss_problems():
        yield from (f"LOSS CHECK FAILED, so these times are no result: {problem}." for problem in problems)
    elif race.ours and race.loss_references():
        whose = "the peers'" if race.peers else "Adamas's own"
        yield f"Loss: in line with {whose} (within {LOSS_TOLERANCE:.0%})."
    else:
        yield "Loss: not checked, as that needs both Adamas and a peer."
    for name, reason in race.failures.items():
        yield f"{name} FAILED with {reason}"
