"""What a race measured, and the arithmetic that turns it into ratios and a verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from adamas.bench.contenders import ADAMAS, contender_of, is_adamas

# Frameworks shuffle and drop out differently, so their losses agree only as two seeds of one would.
LOSS_TOLERANCE = 0.15
LOSS_SLACK = 0.005

SLOW_FACTORS = (2.5, 1.5)
"""How far behind another peer one must be to stop after its first round, and after any later one."""


@dataclass(frozen=True)
class Run:
    """One contender's turn in one round."""

    step_ms: float
    first_call_s: float
    peak_mib: float | None
    training_loss: float
    held_out_loss: float
    versions: dict[str, str] = field(default_factory=dict)
    settings: str = ""


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        ordered = sorted(values)
        return cls(median(ordered), ordered[0], ordered[-1])

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass
class Race:
    workload: str
    dataset: str
    steps: int
    rounds: int
    runs: dict[str, list[Run]] = field(default_factory=dict)
    """Each contender's runs, in the order of the rounds."""
    plain_malloc_runs: dict[str, Run] = field(default_factory=dict)
    """An extra run without `MALLOC_TUNING`, which can inflate memory."""
    failures: dict[str, str] = field(default_factory=dict)
    on_gpus: bool = False
    shares_caches: bool = False
    """Whether only the first round compiles."""

    @property
    def ours(self) -> list[str]:
        """Adamas, once for each device that it ran on."""
        return [name for name in self.runs if is_adamas(name)]

    @property
    def peers(self) -> list[str]:
        return [name for name in self.runs if not is_adamas(name)]

    @property
    def fewest_rounds(self) -> int:
        return min(map(len, self.runs.values()), default=0)

    def spread(self, name: str, measure: str) -> Spread:
        return Spread.of(getattr(run, measure) for run in self.runs[name])

    def fastest_peer(self) -> str | None:
        """Of those that ran most rounds: one that stopped early may have met the machine at its best."""
        return min(
            self.peers, key=lambda n: (-len(self.runs[n]), self.spread(n, "step_ms").median), default=None
        )

    def is_outpaced(self, name: str) -> bool:
        """Whether even this peer's best round is so far behind another peer that more would be wasted."""
        fastest = self.fastest_peer()
        if self.on_gpus or fastest is None or name not in self.peers:  # On GPUs, every ratio is reported.
            return False
        return self.ratio(fastest, name).low > self.slow_factor(name)

    def slow_factor(self, name: str) -> float:
        return SLOW_FACTORS[len(self.runs[name]) > 1]

    def ratio(self, name: str, rival: str) -> Spread:
        """The rival's time over this contender's, round by round so that drift cancels."""
        rounds = zip(self.runs[rival], self.runs[name], strict=False)
        return Spread.of(theirs.step_ms / own.step_ms for theirs, own in rounds)

    def speedup(self) -> tuple[str, Spread] | None:
        """The fastest peer, and its time over Adamas's on the first device."""
        peer = self.fastest_peer()
        return (peer, self.ratio(self.ours[0], peer)) if peer and self.ours else None

    def ratios(self) -> list[tuple[str, str, Spread]]:
        """Adamas on each device against each peer, and on each further device against the first."""
        pairs = [(name, peer) for name in self.ours for peer in self.peers]
        pairs += [(name, self.ours[0]) for name in self.ours[1:]]
        return [(name, rival, self.ratio(name, rival)) for name, rival in pairs]

    def peak_mib(self, name: str) -> float | None:
        """The median over rounds, or the peak without `MALLOC_TUNING` if that is lower."""
        peaks = [run.peak_mib for run in self.runs[name] if run.peak_mib is not None]
        if not peaks:
            return None
        plain = self.plain_malloc_runs.get(name)
        return min(median(peaks), plain.peak_mib) if plain and plain.peak_mib else median(peaks)

    def memory_ratio(self) -> tuple[str, float] | None:
        """The leaner of PyTorch and Keras, and Adamas's peak over that peer's."""
        peaks = {name: peak for name in self.runs if (peak := self.peak_mib(name))}
        rivals = [name for name in peaks if contender_of(name).sets_memory_bar]
        if not rivals or ADAMAS not in peaks:
            return None
        leanest = min(rivals, key=peaks.__getitem__)
        return leanest, peaks[ADAMAS] / peaks[leanest]

    def loss_problems(self) -> list[str]:
        """Too low is as wrong as too high: leaving out dropout would lower the training loss."""
        if not self.ours:
            return []
        problems = []
        for measure, label in (("training_loss", "training"), ("held_out_loss", "held-out")):
            broken = [
                name
                for name, runs in self.runs.items()
                if not all(math.isfinite(getattr(run, measure)) for run in runs)
            ]
            if broken:
                problems.append(f"the {label} loss of {' and '.join(broken)} is not finite")
            elif self.peers:
                theirs = [self.spread(name, measure).median for name in self.peers]
                low = min(theirs) * (1 - LOSS_TOLERANCE) - LOSS_SLACK
                high = max(theirs) * (1 + LOSS_TOLERANCE) + LOSS_SLACK
                problems += [
                    f"{name.capitalize()}'s {label} loss, {ours:.4f}, is outside {low:.4f} to {high:.4f}"
                    for name in self.ours
                    if not low <= (ours := self.spread(name, measure).median) <= high
                ]
        return problems

    def is_valid(self) -> bool:
        return not self.failures and not self.loss_problems()
