"""`BenchResults` as versioned JSON. A file may come from anyone, so reading trusts nothing in it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from adamas import untrusted
from adamas.bench.results import BenchResults, Configuration, Failure, Timing, WorkloadSize
from adamas.errors import AdamasError, failing_to
from adamas.files import replacing

FORMAT, VERSION = "adamas-bench", 1
MAX_BYTES = 4 << 20
MAX_TEXT = 500

_MAX_NAME = 60
_MAX_CONFIGURATIONS, _MAX_TIMINGS, _MAX_ROUNDS = 100, 2000, 100
_MIN_NUMBER, _MAX_NUMBER = 1e-9, 1e18


def is_results_file(path: Path) -> bool:
    """Return whether the file holds bench results, of any version."""
    try:
        document = _read_json(path)
    except AdamasError:
        return False
    return isinstance(document, dict) and document.get("format") == FORMAT


def write(path: Path, results: BenchResults) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "machine": results.machine,
        "date": results.date,
        "entrants": [{"name": entry.name, **asdict(entry)} for entry in results.configurations],
        "timings": [_timing_to_json(timing, results) for timing in results.timings],
        "failures": [asdict(failure) for failure in results.failures],
    }
    with failing_to(f"save {path}"), replacing(path) as file:
        file.write(json.dumps(document, indent=2, allow_nan=False).encode() + b"\n")


def _timing_to_json(timing: Timing, results: BenchResults) -> dict[str, Any]:
    return {
        "workload": asdict(timing.workload),
        "entrant": timing.configuration.name,
        "step_ms": timing.step_ms,
        "first_call_s": timing.first_call_s,
        "loss": timing.loss,
        # The rest are for other programs. `read` computes them again.
        "seconds_an_epoch": timing.seconds_per_epoch,
        "samples_a_second": timing.samples_per_second.median,
        "speedup_over_one_thread": results.speedup(timing),
        "share_of_peak": timing.share_of_peak,
    }


def read(path: Path) -> BenchResults:
    with failing_to(f"read {path}"):
        try:
            return _parse_results(_read_json(path))
        except AdamasError as error:
            raise AdamasError(f"{error} Expected a file that `adamas bench --json FILE` wrote.") from None


def _read_json(path: Path) -> Any:
    if path.exists() and not path.is_file():
        raise AdamasError("it is not a file.")
    return untrusted.read(path, MAX_BYTES)


def _parse_results(document: Any) -> BenchResults:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise AdamasError(f'its "format" is not "{FORMAT}".')
    if (version := _count(document, "version")) != VERSION:
        raise AdamasError(f"it is of version {version}, but this Adamas reads {VERSION}. Upgrade Adamas.")
    entries = untrusted.list_of(document, "entrants", dict, _MAX_CONFIGURATIONS)
    configurations = {parsed.name: parsed for parsed in map(_parse_configuration, entries)}
    timings = [
        _parse_timing(entry, configurations)
        for entry in untrusted.list_of(document, "timings", dict, _MAX_TIMINGS)
    ]
    distinct_timings = {(timing.workload.name, timing.configuration) for timing in timings}
    if len(configurations) < len(entries) or len(distinct_timings) < len(timings):
        raise AdamasError("it has an entrant twice, or two timings of one entrant and workload.")
    if not timings:
        raise AdamasError("it has no timings.")
    failures = untrusted.list_of(document, "failures", dict, _MAX_TIMINGS)
    return BenchResults(
        _text(document, "machine"),
        _text(document, "date", _MAX_NAME),
        list(configurations.values()),
        timings,
        [Failure(_text(failure, "what"), _text(failure, "reason")) for failure in failures],
    )


def _parse_configuration(entry: dict[str, Any]) -> Configuration:
    threads = None if entry.get("threads") is None else _count(entry, "threads")
    flops, bandwidth = (
        None if entry.get(name) is None else _number(entry[name], name)
        for name in ("peak_flops", "memory_bandwidth")
    )
    library, device = _text(entry, "library", _MAX_NAME), _text(entry, "device", _MAX_NAME)
    return Configuration(library, device, threads, _text(entry, "description"), flops, bandwidth)


def _parse_timing(entry: dict[str, Any], configurations: dict[str, Configuration]) -> Timing:
    workload, rounds = untrusted.field(entry, "workload", dict), untrusted.field(entry, "step_ms", list)
    if (name := _text(entry, "entrant")) not in configurations:
        raise AdamasError(f"a timing is of {name!r}, which is not among its entrants.")
    if not 1 <= len(rounds) <= _MAX_ROUNDS:
        raise AdamasError(f"step_ms must have 1 to {_MAX_ROUNDS} entries, but has {len(rounds):,}.")
    sizes = (_count(workload, key) for key in ("batch_size", "epoch_rows", "operations"))
    return Timing(
        WorkloadSize(_text(workload, "name", _MAX_NAME), *sizes),
        configurations[name],
        tuple(_number(ms, "each of step_ms") for ms in rounds),
        _number(entry.get("first_call_s"), "first_call_s", 0),
        _number(entry.get("loss"), "loss", 0),
    )


def _text(entry: object, name: str, limit: int = MAX_TEXT) -> str:
    if len(text := untrusted.label(entry, name)) > limit:
        raise AdamasError(f"{name} has {len(text):,} characters, past the limit of {limit}.")
    return text


def _number(value: Any, name: str, minimum: float = _MIN_NUMBER) -> float:
    if type(value) not in (int, float) or not minimum <= value <= _MAX_NUMBER:
        raise AdamasError(
            f"{name} must be a number from {minimum:g} to {_MAX_NUMBER:g}, but is {repr(value)[:60]}."
        )
    return float(value)


def _count(entry: dict[str, Any], name: str) -> int:
    """Return a positive integer, which another tool may have saved as a float such as 128.0."""
    if not (number := _number(entry.get(name), name, 1)).is_integer():
        raise AdamasError(f"{name} must be a whole number, but is {number}.")
    return int(number)
