"""This machine's processor, and a process's use of memory."""

import os
import platform
from pathlib import Path


def logical_cores() -> int:
    """Return the number of logical cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_cpu() -> str:
    name = _proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()
    return f"{name}, {logical_cores()} logical cores, {platform.system()}, Python {platform.python_version()}"


def memory_mib(field: str, process: int | str = "self") -> float | None:
    """Return a size from a process's /proc status, or None on a system other than Linux.

    VmRSS is the resident size, and RssAnon is the part of it that no file backs. VmHWM is its peak, for which
    `ru_maxrss` will not do, because a child inherits its parent's.
    """
    size = _proc_field(f"{process}/status", field)
    return int(size.removesuffix(" kB")) / 1024 if size else None


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    for line in path.read_text().splitlines() if path.exists() else ():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None
