"""What `adamas bench` measured on one machine, and the figures that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from adamas.bench.contenders import ADAMAS


@dataclass(frozen=True)
class Spread:
    """The median and the range of some measurements."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        ordered = sorted(values)
        return cls(median(ordered), ordered[0], ordered[-1])

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Configuration:
    """A library on a device. A results file calls it an entrant."""

    library: str
    device: str
    threads: int | None
    """None on any device but the CPU."""
    description: str = ""
    peak_flops: float | None = None
    memory_bandwidth: float | None = None

    @property
    def name(self) -> str:
        name = f"{self.library} on {self.device}"
        if not self.threads:
            return name
        return f"{name}, {self.threads} {'thread' if self.threads == 1 else 'threads'}"


@dataclass(frozen=True)
class WorkloadSize:
    """A workload's name and sizes when it was timed. Timings can be compared only where these are equal."""

    name: str
    batch_size: int
    epoch_rows: int
    operations: int
    """The textbook floating-point operations of one step."""


@dataclass(frozen=True)
class Timing:
    """One configuration's result on one workload."""

    workload: WorkloadSize
    configuration: Configuration
    step_ms: tuple[float, ...]
    """One value for each round."""
    first_call_s: float
    loss: float
    """The mean over the first steps, which every configuration takes from the same weights."""

    @property
    def samples_per_second(self) -> Spread:
        return Spread.of(1000 * self.workload.batch_size / ms for ms in self.step_ms)

    @property
    def seconds_per_epoch(self) -> float:
        return self.workload.epoch_rows / self.samples_per_second.median

    @property
    def share_of_peak(self) -> float | None:
        flops = self.samples_per_second.median * self.workload.operations / self.workload.batch_size
        return flops / self.configuration.peak_flops if self.configuration.peak_flops else None

    def speed_over(self, other: "Timing") -> float:
        return self.samples_per_second.median / other.samples_per_second.median


@dataclass(frozen=True)
class Failure:
    what: str
    reason: str


@dataclass
class BenchResults:
    machine: str
    date: str
    configurations: list[Configuration] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def timings_of(self, workload: WorkloadSize) -> list[Timing]:
        return [timing for timing in self.timings if timing.workload == workload]

    def speedup(self, timing: Timing) -> float | None:
        """Return a timing's speed over that of Adamas on one thread of the CPU, if that was timed."""
        baseline = self._adamas_timing(timing.workload, "cpu", 1)
        return timing.speed_over(baseline) if baseline else None

    def lead_over(self, peer: Timing) -> float | None:
        """Return Adamas's speed over a peer's, on the same device and with as many threads."""
        ours = self._adamas_timing(peer.workload, peer.configuration.device, peer.configuration.threads)
        return ours.speed_over(peer) if ours and ours is not peer else None

    def _adamas_timing(self, workload: WorkloadSize, device: str, threads: int | None) -> Timing | None:
        name = Configuration(ADAMAS, device, threads).name
        return next(
            (timing for timing in self.timings_of(workload) if timing.configuration.name == name), None
        )


def workloads_in(all_results: Iterable[BenchResults]) -> list[WorkloadSize]:
    """Return each workload that any of the results has, once, in order of appearance."""
    return list(dict.fromkeys(timing.workload for results in all_results for timing in results.timings))
