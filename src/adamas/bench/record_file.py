"""A `Record` as versioned JSON. A file may come from anyone, so reading trusts nothing in it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from adamas import untrusted
from adamas.bench.records import Entrant, Failure, Record, Task, Timing
from adamas.errors import AdamasError, failing_to
from adamas.files import replacing

FORMAT, VERSION = "adamas-bench", 1
MAX_BYTES = 4 << 20
MAX_TEXT = 500
MAX_NAME = 60

_MOST_ENTRANTS, _MOST_TIMINGS, _MOST_ROUNDS = 100, 2000, 100
_LEAST, _MOST = 1e-9, 1e18


def is_result_file(path: Path) -> bool:
    """Whether the file holds bench results, of any version."""
    try:
        document = _document(path)
    except AdamasError:
        return False
    return isinstance(document, dict) and document.get("format") == FORMAT


def write(path: Path, record: Record) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "machine": record.machine,
        "date": record.date,
        "entrants": [{"name": entrant.name, **asdict(entrant)} for entrant in record.entrants],
        "timings": [_as_json(timing, record) for timing in record.timings],
        "failures": [asdict(failure) for failure in record.failures],
    }
    with failing_to(f"save {path}"), replacing(path) as file:
        file.write(json.dumps(document, indent=2, allow_nan=False).encode() + b"\n")


def _as_json(timing: Timing, record: Record) -> dict[str, Any]:
    """The last four are for other programs. Reading works them out again."""
    return {
        "workload": asdict(timing.task),
        "entrant": timing.entrant.name,
        "step_ms": timing.step_ms,
        "first_call_s": timing.first_call_s,
        "loss": timing.loss,
        "seconds_an_epoch": timing.seconds_an_epoch,
        "samples_a_second": timing.samples_a_second.median,
        "speedup_over_one_thread": record.speedup(timing),
        "share_of_peak": timing.share_of_peak,
    }


def read(path: Path) -> Record:
    with failing_to(f"read {path}"):
        try:
            return _record(_document(path))
        except AdamasError as error:
            raise AdamasError(f"{error} Expected a file that `adamas bench --json FILE` wrote.") from None


def _document(path: Path) -> Any:
    if path.exists() and not path.is_file():
        raise AdamasError("it is not a file.")
    return untrusted.read(path, MAX_BYTES)


def _record(document: Any) -> Record:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise AdamasError(f'its "format" is not "{FORMAT}".')
    if (version := _count(document, "version")) != VERSION:
        raise AdamasError(f"it is of version {version}, but this Adamas reads {VERSION}. Upgrade Adamas.")
    entries = untrusted.list_of(document, "entrants", dict, _MOST_ENTRANTS)
    entrants = {entrant.name: entrant for entrant in map(_entrant, entries)}
    timings = [
        _timing(each, entrants) for each in untrusted.list_of(document, "timings", dict, _MOST_TIMINGS)
    ]
    if len(entrants) < len(entries) or len({(t.task.name, t.entrant) for t in timings}) < len(timings):
        raise AdamasError("it has an entrant twice, or two timings of one entrant and workload.")
    if not timings:
        raise AdamasError("it has no timings.")
    failures = untrusted.list_of(document, "failures", dict, _MOST_TIMINGS)
    return Record(
        _text(document, "machine"),
        _text(document, "date", MAX_NAME),
        [*entrants.values()],
        timings,
        [Failure(_text(failure, "what"), _text(failure, "reason")) for failure in failures],
    )


def _entrant(entry: dict[str, Any]) -> Entrant:
    threads = None if entry.get("threads") is None else _count(entry, "threads")
    flops, bandwidth = (
        None if entry.get(name) is None else _number(entry[name], name)
        for name in ("peak_flops", "memory_bandwidth")
    )
    library, device = _text(entry, "library", MAX_NAME), _text(entry, "device", MAX_NAME)
    return Entrant(library, device, threads, _text(entry, "description"), flops, bandwidth)


def _timing(entry: dict[str, Any], entrants: dict[str, Entrant]) -> Timing:
    workload, rounds = untrusted.field(entry, "workload", dict), untrusted.field(entry, "step_ms", list)
    if (name := _text(entry, "entrant")) not in entrants:
        raise AdamasError(f"a timing is of {name!r}, which is not among its entrants.")
    if not 1 <= len(rounds) <= _MOST_ROUNDS:
        raise AdamasError(f"step_ms must have 1 to {_MOST_ROUNDS} entries, but has {len(rounds):,}.")
    sizes = (_count(workload, key) for key in ("batch_size", "epoch_rows", "operations"))
    return Timing(
        Task(_text(workload, "name", MAX_NAME), *sizes),
        entrants[name],
        tuple(_number(ms, "each of step_ms") for ms in rounds),
        _number(entry.get("first_call_s"), "first_call_s", 0),
        _number(entry.get("loss"), "loss", 0),
    )


def _text(entry: object, name: str, most: int = MAX_TEXT) -> str:
    if len(text := untrusted.label(entry, name)) > most:
        raise AdamasError(f"{name} has {len(text):,} characters, past the limit of {most}.")
    return text


def _number(value: Any, name: str, least: float = _LEAST) -> float:
    if type(value) not in (int, float) or not least <= value <= _MOST:
        raise AdamasError(f"{name} must be a number from {least:g} to {_MOST:g}, but is {repr(value)[:60]}.")
    return float(value)


def _count(entry: dict[str, Any], name: str) -> int:
    """Other tools may write 128 again as 128.0."""
    if not (number := _number(entry.get(name), name, 1)).is_integer():
        raise AdamasError(f"{name} must be a whole number, but is {number}.")
    return int(number)
