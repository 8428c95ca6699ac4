"""What `adamas bench` found on one machine, and the figures that follow from it."""

from dataclasses import dataclass, field

from adamas.bench.contenders import ADAMAS
from adamas.bench.results import Spread


@dataclass(frozen=True)
class Entrant:
    library: str
    device: str
    threads: int | None
    """On the CPU."""
    description: str = ""
    peak_flops: float | None = None
    memory_bandwidth: float | None = None

    @property
    def name(self) -> str:
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" if self.threads else ""
        return f"{self.library} on {self.device}{threads}"


@dataclass(frozen=True)
class Task:
    """A workload as it was when it was timed. Only equal ones can be compared."""

    name: str
    batch_size: int
    epoch_rows: int
    operations: int
    """In a step, by the textbook."""


@dataclass(frozen=True)
class Timing:
    task: Task
    entrant: Entrant
    step_ms: tuple[float, ...]
    """In each round."""
    first_call_s: float
    loss: float
    """Over the first steps, which every entrant takes from the same weights."""

    @property
    def samples_a_second(self) -> Spread:
        return Spread.of(1000 * self.task.batch_size / ms for ms in self.step_ms)

    @property
    def seconds_an_epoch(self) -> float:
        return self.task.epoch_rows / self.samples_a_second.median

    @property
    def share_of_peak(self) -> float | None:
        flops = self.samples_a_second.median * self.task.operations / self.task.batch_size
        return flops / self.entrant.peak_flops if self.entrant.peak_flops else None

    def speed_over(self, other: "Timing | None") -> float | None:
        return self.samples_a_second.median / other.samples_a_second.median if other else None


@dataclass(frozen=True)
class Failure:
    what: str
    reason: str


@dataclass
class Record:
    machine: str
    date: str
    entrants: list[Entrant] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys(timing.task for timing in self.timings))

    def timings_of(self, task: Task) -> list[Timing]:
        return [timing for timing in self.timings if timing.task == task]

    def speedup(self, timing: Timing) -> float | None:
        """Over Adamas on one thread of the CPU."""
        return timing.speed_over(self._adamas(timing.task, "cpu", 1))

    def lead_over(self, peer: Timing) -> float | None:
        """Adamas's, on the same device and as many threads."""
        ours = self._adamas(peer.task, peer.entrant.device, peer.entrant.threads)
        return ours.speed_over(peer) if ours and ours is not peer else None

    def _adamas(self, task: Task, device: str, threads: int | None) -> Timing | None:
        name = Entrant(ADAMAS, device, threads).name
        return next((timing for timing in self.timings_of(task) if timing.entrant.name == name), None)
