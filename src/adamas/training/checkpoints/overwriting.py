"""Deciding whether a model or a checkpoint may replace the file that is at its path."""

import json
import os
from pathlib import Path
from typing import Any

from adamas.destinations import check_replaceable
from adamas.formats.native import model_file

FileVersion = tuple[str, int, int]
"""A file's real path, size and modification time."""


def model_destination(given: object, overwrite: bool = False) -> Path:
    """Return the path to save a model or a checkpoint to, unless it is not writable or holds other data."""
    path = model_file.destination(given)
    check_replaceable(path, "an Adamas model", lambda found: _description(found) is not None, overwrite)
    return path


def steps_trained(path: Path) -> int:
    """Return the number of training steps in the checkpoint at `path`, or 0 if it is no checkpoint."""
    try:
        return int(_description(path)["model"]["training"]["step"])
    except (OSError, LookupError, TypeError, ValueError, OverflowError):
        return 0


def monitored_result(path: Path, name: str) -> float | None:
    """Return the result of this name for which `ModelCheckpoint` saved the model at `path`, if it did."""
    try:
        return float(_description(path)["model"]["monitored"][name])
    except (OSError, LookupError, TypeError, ValueError, OverflowError):
        return None


def file_version(path: Path) -> FileVersion | None:
    """Return what identifies the file as it is now, or None if it does not exist."""
    try:
        status = path.stat()
    except OSError:
        return None
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def _description(path: Path) -> Any:
    """Return the Adamas metadata of a safetensors file, of any version, or None."""
    with path.open("rb") as file:
        if (size := int.from_bytes(file.read(8), "little")) > model_file.MAX_HEADER_BYTES:
            return None
        try:
            return json.loads(json.loads(file.read(size))["__metadata__"]["adamas"])
        except (LookupError, TypeError, ValueError, RecursionError):
            return None
