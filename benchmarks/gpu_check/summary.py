"""What the check found, as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from textwrap import indent
from typing import Any

from adamas.bench.contenders import TORCH_EAGER
from adamas.bench.machine import describe_cpu
from benchmarks.gpu_check.stages import CheckState
from benchmarks.race import report
from benchmarks.race.results import Race

GOAL = 1.67
"""Deep Diamond's published lead over Keras on mnist_cnn, on a GTX 1080 Ti."""


@dataclass(frozen=True)
class StageResult:
    stage: str
    passed: bool
    seconds: float
    detail: str


def goal_reached(races: Sequence[Race]) -> dict[str, bool]:
    """Return whether the goal was met, for each device with a valid result against eager PyTorch on a GPU."""
    return {
        name: ratio.median >= GOAL
        for race in races
        if race.workload == "mnist_cnn" and not race.loss_problems()
        for name, rival, ratio in race.ratios()
        if rival.startswith(f"{TORCH_EAGER}@cuda")
    }


def as_text(check: CheckState, outcomes: Sequence[StageResult]) -> str:
    devices = [f"{name}: {description}" for name, description in check.devices.items()]
    goals = [
        f"{name} {'REACHED it' if met else 'MISSED it'}" for name, met in goal_reached(check.races).items()
    ]
    failed = [outcome.stage for outcome in outcomes if not outcome.passed]
    status = f"FAILED ({', '.join(failed)})" if failed else "passed"
    lines = [describe_cpu(), *devices, *check.notes, "", *map(_stage, outcomes), "", *_ratios(check.races)]
    lines.append(
        f"Goal, mnist_cnn at {GOAL} times eager PyTorch on a GPU: {', '.join(goals) or 'not measured'}."
    )
    lines.append(f"The check {status} in {sum(outcome.seconds for outcome in outcomes):.0f} s.")
    return "\n".join(lines)


def as_json(check: CheckState, outcomes: Sequence[StageResult]) -> dict[str, Any]:
    return {
        "machine": describe_cpu(),
        "devices": check.devices,
        "notes": check.notes,
        "stages": [asdict(outcome) for outcome in outcomes],
        "profiles": check.profiles,
        "races": [report.as_json(race) for race in check.races],
        "goal": {"ratio": GOAL, "reached": goal_reached(check.races)},
    }


def _stage(outcome: StageResult) -> str:
    head = f"{outcome.stage:<18}{'passed' if outcome.passed else 'FAILED'}{outcome.seconds:>7.1f} s  "
    return (head + indent(outcome.detail, " " * len(head)).lstrip()).rstrip()


def _ratios(races: Sequence[Race]) -> Iterator[str]:
    for race in races:
        yield f"{race.workload} on {race.dataset}"
        if race.loss_problems():
            yield "  NO RESULT: the loss check failed"
        elif not race.peers:
            yield "  no peer ran, so the loss is not checked"
        yield from (f"  {name} takes {race.spread(name, 'step_ms'):.3f} ms a step" for name in race.runs)
        yield from (f"  {line}" for line in report.ratio_lines(race))
    settings = {name: runs[0].settings for race in races for name, runs in race.runs.items()}
    yield from (f"{name}: {text}." for name, text in settings.items())
