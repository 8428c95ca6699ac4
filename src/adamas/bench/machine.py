"""Facts about this machine and this process."""

import os
import platform
from pathlib import Path


def logical_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_cpu() -> str:
    name = _proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()
    return f"{name}, {logical_cores()} logical cores, {platform.system()}, Python {platform.python_version()}"


def peak_resident_mib() -> float | None:
    """This process's own peak, on Linux only. `ru_maxrss` will not do: a child inherits its parent's."""
    return resident_mib("VmHWM")


def resident_mib(field: str = "VmRSS") -> float | None:
    size = _proc_field("self/status", field)
    return int(size.removesuffix(" kB")) / 1024 if size else None


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    for line in path.read_text().splitlines() if path.exists() else ():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None
