"""Records as text."""

from collections.abc import Iterator, Mapping

from adamas.bench.contenders import ADAMAS
from adamas.bench.records import Record, Task, Timing
from adamas.training.reports.text import table

NOTES = """\
An epoch is one over the full data set, at the median speed of the rounds. The speed-up is over Adamas on one
thread. The share of the peak counts textbook operations: Winograd's convolutions, and skipping zeros, do
fewer, and so can pass 100%."""

_FIGURES = ("s an epoch", "samples a second", "spread", "speed-up", "of peak")


def heading(record: Record) -> str:
    """The machine, and who took part."""
    lines = [f"{record.machine}, {record.date}"]
    for each in record.entrants:
        lines.append(f"  {each.name}: {each.description}")
        if each.library == ADAMAS and each.peak_flops and each.memory_bandwidth:
            flops, bandwidth = rounded(each.peak_flops / 1e9), rounded(each.memory_bandwidth / 1e9)
            lines.append(f"    peak {flops} GFLOP/s, memory {bandwidth} GB/s")
    return "\n".join(lines)


def of_task(record: Record, task: Task) -> str:
    rows: list[tuple[str, ...]] = [("contender", *_FIGURES, "Adamas's lead")]
    for timing in record.timings_of(task):
        rows.append((timing.entrant.name, *_figures(record, timing), _times(record.lead_over(timing))))
    has_peers = any(row[-1] for row in rows[1:])
    return _titled(task, [row if has_peers else row[:-1] for row in rows], 1)


def failures(record: Record) -> Iterator[str]:
    return (f"FAILED: {failure.what}: {failure.reason}" for failure in record.failures)


def comparison(records: Mapping[str, Record]) -> str:
    """Each workload, with everyone's speed over Adamas's best in the first file that has it."""
    parts = ["\n".join([f"{label}: {heading(each)}", *failures(each)]) for label, each in records.items()]
    for task in tasks_of(records):
        found = [(label, record, t) for label, record in records.items() for t in record.timings_of(task)]
        first = [timing for label, _, timing in found if label == found[0][0]]
        base = max(first, key=lambda t: (t.entrant.library == ADAMAS, t.samples_a_second.median))
        rows: list[tuple[str, ...]] = [("file", "contender", *_FIGURES, f"against {found[0][0]}")]
        rows += [
            (label, timing.entrant.name, *_figures(record, timing), _times(timing.speed_over(base)))
            for label, record, timing in found
        ]
        parts.append(_titled(task, rows, 2))
    return "\n\n".join([*parts, NOTES])


def tasks_of(records: Mapping[str, Record]) -> list[Task]:
    return list(dict.fromkeys(task for record in records.values() for task in record.tasks))


def _titled(task: Task, rows: list[tuple[str, ...]], text_columns: int) -> str:
    step = f"{task.batch_size:,} rows and {rounded(task.operations / 1e9)} GFLOP"
    lines = map(str.rstrip, table(rows, text_columns).split("\n"))
    return "\n".join([f"{task.name}: an epoch of {task.epoch_rows:,} rows, in steps of {step}", *lines])


def rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".removesuffix(".")


def _figures(record: Record, timing: Timing) -> tuple[str, ...]:
    speed, share = timing.samples_a_second, timing.share_of_peak
    return (
        rounded(timing.seconds_an_epoch),
        rounded(speed.median),
        f"{(speed.high - speed.low) / speed.median:.0%}",
        _times(record.speedup(timing)),
        "" if share is None else f"{share:.{0 if share >= 0.1 else 1}%}",
    )


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{rounded(ratio)}x"
