"""What a race measured, the ratios that follow from it, and whether the losses make it valid."""

import math
from dataclasses import dataclass, field
from statistics import median

from adamas.bench.contenders import ADAMAS, KERAS_ON_ADAMAS, LOSS_TOLERANCE, contender_of, is_adamas
from adamas.bench.results import Spread

_LOSS_SLACK = 0.005


@dataclass(frozen=True)
class RunResult:
    """One contender's measurements in one round."""

    step_ms: float
    first_call_s: float
    peak_mib: float | None
    training_loss: float
    held_out_loss: float
    versions: dict[str, str] = field(default_factory=dict)
    settings: str = ""


@dataclass
class Race:
    """Every contender's runs of one workload."""

    workload: str
    dataset: str
    steps: int
    rounds: int
    runs: dict[str, list[RunResult]] = field(default_factory=dict)
    """Each contender's runs, in the order of the rounds."""
    plain_malloc_runs: dict[str, RunResult] = field(default_factory=dict)
    """A peer's extra run without the tuning of malloc, which can inflate its memory."""
    failures: dict[str, str] = field(default_factory=dict)
    on_gpus: bool = False
    shares_caches: bool = False
    """Whether only the first round compiles."""

    @property
    def ours(self) -> list[str]:
        """Adamas's names, one for each device that it ran on, after Keras on Adamas if that ran."""
        return sorted(filter(is_adamas, self.runs), key=lambda name: name != KERAS_ON_ADAMAS)

    @property
    def is_of_keras(self) -> bool:
        """Whether it is a race of Keras's back ends, in which Adamas's own `fit` is only a baseline."""
        return KERAS_ON_ADAMAS in self.runs or KERAS_ON_ADAMAS in self.failures

    @property
    def peers(self) -> list[str]:
        return [name for name in self.runs if not is_adamas(name)]

    @property
    def fewest_rounds(self) -> int:
        return min(map(len, self.runs.values()), default=0)

    def spread(self, name: str, measure: str) -> Spread:
        return Spread.of(getattr(run, measure) for run in self.runs[name])

    def fastest_peer(self) -> str | None:
        """Return the fastest of the peers with most rounds. One that stopped early may have been lucky."""
        return min(
            self.peers, key=lambda n: (-len(self.runs[n]), self.spread(n, "step_ms").median), default=None
        )

    def is_outpaced(self, name: str) -> bool:
        """Return whether even this peer's best round is too far behind the pacemaker for more rounds."""
        pacemaker = self.pacemaker()
        if self.on_gpus or pacemaker is None or name not in self.peers:  # On GPUs, every ratio is reported.
            return False
        return self.ratio(pacemaker, name).low > self.slow_factor(name)

    def pacemaker(self) -> str | None:
        """Return the contender that a peer must stay near: the fastest peer, or else Keras on Adamas."""
        return KERAS_ON_ADAMAS if KERAS_ON_ADAMAS in self.runs else self.fastest_peer()

    def slow_factor(self, name: str) -> float:
        """Return how many times slower than the pacemaker this one must be to stop early."""
        return 2.5 if len(self.runs[name]) <= 1 else 1.5

    def ratio(self, name: str, rival: str) -> Spread:
        """Return the rival's time over this contender's, round by round so that drift cancels."""
        rounds = zip(self.runs[rival], self.runs[name], strict=False)
        return Spread.of(theirs.step_ms / ours.step_ms for theirs, ours in rounds)

    def speedup(self) -> tuple[str, Spread] | None:
        """Return the fastest peer, and its time over Adamas's on the first device."""
        peer = self.fastest_peer()
        return (peer, self.ratio(self.ours[0], peer)) if peer and self.ours else None

    def keras_overhead(self) -> Spread | None:
        """Return the time of Keras on Adamas over that of Adamas's own `fit`, if both ran."""
        return self.ratio(ADAMAS, KERAS_ON_ADAMAS) if {ADAMAS, KERAS_ON_ADAMAS} <= self.runs.keys() else None

    def loss_references(self) -> list[str]:
        """Return the contenders whose losses ours must match. Without peers, Keras must match `fit`."""
        return self.ours[1:] if self.is_of_keras and not self.peers else self.peers

    def ratios(self) -> list[tuple[str, str, Spread]]:
        """Compare Adamas on each device with each peer, and on each further device with the first."""
        pairs = [(name, peer) for name in self.ours for peer in self.peers]
        pairs += [(name, self.ours[0]) for name in self.ours[1:]]
        return [(name, rival, self.ratio(name, rival)) for name, rival in pairs]

    def peak_mib(self, name: str) -> float | None:
        """Return the median over the rounds, or the peak with plain malloc if that is lower."""
        peaks = [run.peak_mib for run in self.runs[name] if run.peak_mib is not None]
        if not peaks:
            return None
        plain = self.plain_malloc_runs.get(name)
        return min(median(peaks), plain.peak_mib) if plain and plain.peak_mib else median(peaks)

    def memory_ratio(self) -> tuple[str, float] | None:
        """Return the leaner of PyTorch and Keras, and Adamas's peak over that peer's."""
        peaks = {name: peak for name in self.runs if (peak := self.peak_mib(name))}
        rivals = [name for name in peaks if contender_of(name).is_memory_reference]
        if not rivals or ADAMAS not in peaks:
            return None
        leanest = min(rivals, key=peaks.__getitem__)
        return leanest, peaks[ADAMAS] / peaks[leanest]

    def loss_problems(self) -> list[str]:
        """Describe each loss that is out of line. Too low is wrong too, as it would be without dropout."""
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
            elif references := self.loss_references():
                theirs = [self.spread(name, measure).median for name in references]
                low = min(theirs) * (1 - LOSS_TOLERANCE) - _LOSS_SLACK
                high = max(theirs) * (1 + LOSS_TOLERANCE) + _LOSS_SLACK
                problems += [
                    f"{name.capitalize()}'s {label} loss, {ours:.4f}, is outside {low:.4f} to {high:.4f}"
                    for name in self.ours
                    if not low <= (ours := self.spread(name, measure).median) <= high
                ]
        return problems

    def is_valid(self) -> bool:
        return not self.failures and not self.loss_problems()
