"""Bench results as text."""

from collections.abc import Mapping

from adamas.bench.contenders import ADAMAS
from adamas.bench.results import BenchResults, Timing, WorkloadSize, workloads_in
from adamas.training.reports.text import table

NOTES = """\
An epoch is one over the full data set, at the median speed of the rounds. The speed-up is over Adamas on one
thread. The share of the peak counts textbook operations: Winograd's convolutions, and skipping zeros, do
fewer, and so can pass 100%."""

_FIGURE_HEADINGS = ("s an epoch", "samples a second", "spread", "speed-up", "of peak")


def heading(results: BenchResults) -> str:
    """Describe the machine, and each configuration that was timed on it."""
    lines = [f"{results.machine}, {results.date}"]
    for entry in results.configurations:
        lines.append(f"  {entry.name}: {entry.description}")
        if entry.library == ADAMAS and entry.peak_flops and entry.memory_bandwidth:
            flops, bandwidth = rounded(entry.peak_flops / 1e9), rounded(entry.memory_bandwidth / 1e9)
            lines.append(f"    peak {flops} GFLOP/s, memory {bandwidth} GB/s")
    return "\n".join(lines)


def workload_table(results: BenchResults, workload: WorkloadSize) -> str:
    rows: list[tuple[str, ...]] = [("contender", *_FIGURE_HEADINGS, "Adamas's lead")]
    for timing in results.timings_of(workload):
        rows.append(
            (timing.configuration.name, *_figures(results, timing), _ratio(results.lead_over(timing)))
        )
    has_peers = any(row[-1] for row in rows[1:])
    return _titled_table(workload, [row if has_peers else row[:-1] for row in rows], text_columns=1)


def failure_lines(results: BenchResults) -> list[str]:
    return [f"FAILED: {failure.what}: {failure.reason}" for failure in results.failures]


def comparison(files: Mapping[str, BenchResults]) -> str:
    """Tabulate each workload, with every speed relative to Adamas's best in the first file that has it."""
    sections = [
        "\n".join([f"{label}: {heading(results)}", *failure_lines(results)])
        for label, results in files.items()
    ]
    for workload in workloads_in(files.values()):
        first = next(label for label, results in files.items() if results.timings_of(workload))
        baseline = max(
            files[first].timings_of(workload),
            key=lambda timing: (timing.configuration.library == ADAMAS, timing.samples_per_second.median),
        )
        rows: list[tuple[str, ...]] = [("file", "contender", *_FIGURE_HEADINGS, f"against {first}")]
        rows += [
            (
                label,
                timing.configuration.name,
                *_figures(results, timing),
                _ratio(timing.speed_over(baseline)),
            )
            for label, results in files.items()
            for timing in results.timings_of(workload)
        ]
        sections.append(_titled_table(workload, rows, text_columns=2))
    return "\n\n".join([*sections, NOTES])


def rounded(number: float) -> str:
    """Format a number with three significant digits, or with all of its whole digits if it has more."""
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".removesuffix(".")


def _titled_table(workload: WorkloadSize, rows: list[tuple[str, ...]], text_columns: int) -> str:
    step = f"{workload.batch_size:,} rows and {rounded(workload.operations / 1e9)} GFLOP"
    title = f"{workload.name}: an epoch of {workload.epoch_rows:,} rows, in steps of {step}"
    return "\n".join([title, *map(str.rstrip, table(rows, text_columns).split("\n"))])


def _figures(results: BenchResults, timing: Timing) -> tuple[str, ...]:
    speed, share = timing.samples_per_second, timing.share_of_peak
    return (
        rounded(timing.seconds_per_epoch),
        rounded(speed.median),
        f"{(speed.high - speed.low) / speed.median:.0%}",
        _ratio(results.speedup(timing)),
        "" if share is None else f"{share:.{0 if share >= 0.1 else 1}%}",
    )


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{rounded(ratio)}x"
