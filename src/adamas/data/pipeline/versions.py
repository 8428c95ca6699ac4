"""The versions of a pipeline's JSON format. Nothing here imports Polars.

Behaviour that is new in version 2 is always a stored argument, so version 1 differs only in the arguments
that it lacks. A pipeline that was read as version 1 is also written as version 1, because shards, checkpoints
and the data server hold checksums of its record.
"""

from typing import Any

VERSION = 2

ADDED_IN_VERSION_2: dict[str, dict[str, Any]] = {
    "Index": {"exact": True},
    "LoadImages": {"value_range": "per_file"},
    "OneHot": {"exact": True},
    "Tokenize": {"unspaced": ["Han", "Hiragana", "Katakana"]},
}
"""For each step, the arguments that version 1 lacks, with the values that give version 1's behaviour."""

Record = dict[str, Any]


def _added_arguments(step: Record) -> Record:
    return ADDED_IN_VERSION_2.get(str(step.get("step")), {})


def upgraded_step(step: Record) -> Record:
    """Return a step of version 1 as a step of version 2 that behaves the same."""
    return _added_arguments(step) | step


def as_version_1(record: Record) -> Record:
    """Undo `upgraded_step` in the record of a pipeline that was read as version 1."""
    steps = [
        {name: value for name, value in step.items() if (name, value) not in _added_arguments(step).items()}
        for step in record["steps"]
    ]
    return record | {"version": 1, "steps": steps}


def same_encoding(a: Record, b: Record) -> bool:
    """Return whether two stored pipelines, of any versions, turn their training rows into the same arrays.

    They may differ in how they read later files, and in how they match spellings that training did not have.
    """
    return encoding_of(a) == encoding_of(b)


def encoding_of(record: Record) -> Record:
    """Return the part of a stored pipeline that `same_encoding` compares."""
    steps = record.get("steps")
    if isinstance(steps, list) and all(isinstance(step, dict) for step in steps):
        steps = [_encoding_of_step(upgraded_step(s) if record.get("version") == 1 else s) for s in steps]
    if isinstance(learned := record.get("learned"), list):  # 8-bit images need no scale.
        record = record | {"learned": [{} if values == {"image": None} else values for values in learned]}
    return record | {"version": None, "reading": None, "steps": steps}


def _encoding_of_step(step: Record) -> Record:
    if step.get("value_range") == "per_file":
        step = step | {"value_range": "learn"}
    return step | {"exact": None, "unspaced": None}
