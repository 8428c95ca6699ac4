"""What the operating system allows this process: its threads and memory, on Linux, macOS and Windows."""

import ctypes
import math
import mmap
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adamas.devices import launcher, placement
from adamas.errors import AdamasError

MAX_THREADS = 1024
_M_ARENA_MAX = -8
_others_are_idle = False


def thread_count(root: Path = Path("/")) -> int:
    """Return the least of the CPUs that this process may use, its container's quota, and ADAMAS_THREADS.

    Without that variable, OMP_NUM_THREADS and SLURM_CPUS_PER_TASK are limits too, and the ranks of a job
    divide the CPUs and the quotas that they share.
    """
    asked = os.environ.get("ADAMAS_THREADS", "").strip()
    if asked and (not asked.isdecimal() or len(asked) > 9 or int(asked) < 1):
        raise AdamasError(f"ADAMAS_THREADS must be a whole number of at least 1, but is {asked!r}.")
    limits = [MAX_THREADS, int(asked or launcher.cpu_allowance() or MAX_THREADS)]
    others = [] if asked or _others_are_idle else placement.neighbours()
    others_on_core = Counter(core for other in others for core in other.cores)
    own_share = sum(1 / (1 + others_on_core[core]) for core in placement.cores_of())
    limits.append(math.floor(own_share + 1e-9))
    others_in_group = Counter(g for other in others for g in _groups_in(other.control_groups, root, "cpu"))
    for group in _control_groups(root, "cpu"):
        if quota := _cpu_quota(group):
            limits.append(quota // (1 + others_in_group[group]))
    return max(min(limits), 1)


def _cpu_quota(group: Path) -> int | None:
    """Return how many CPUs' worth of time a control group may use, rounded up, if it has a limit."""
    times = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
    return math.ceil(times[0] / times[1]) if len(times) == 2 and min(times) > 0 else None


@contextmanager
def others_idle() -> Iterator[None]:
    """Let `thread_count` ignore the other ranks, during work that one rank does while the rest wait.

    Open no device in the block, since a device keeps the number of threads that it was opened with.
    """
    global _others_are_idle
    _others_are_idle = True
    try:
        yield
    finally:
        _others_are_idle = False


def free_memory(root: Path = Path("/")) -> int:
    """Return the bytes that can be allocated without swapping, or all memory if the system does not say."""
    limits = [_total_memory()]
    with suppress(OSError):
        lines = (root / "proc/meminfo").read_text().splitlines()
        limits += [int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable:")]
    for group in _control_groups(root, "memory"):
        limits += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    return min(*limits, address_space_left())


def address_space_limit() -> int | None:
    """Return the bytes that `ulimit -v` allows this process, if it is set. Only Linux enforces it."""
    if sys.platform == "linux":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            return limit
    return None


def address_space_left() -> int:
    if (limit := address_space_limit()) is None:
        return sys.maxsize
    pages, *_ = _numbers(Path("/proc/self/statm")) or [0]
    return max(limit - pages * mmap.PAGESIZE, 0)


def conserve_address_space() -> None:
    """Under `ulimit -v`, stop glibc from reserving 64 MB for each thread that allocates."""
    if address_space_limit() is not None and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def cache_sizes() -> dict[int, int]:
    """Return the bytes in each level of data cache, where the system says."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            if (folder / "type").read_text().strip() != "Instruction":
                size = (folder / "size").read_text().strip().removesuffix("K")
                sizes[int((folder / "level").read_text())] = int(size) << 10
    return sizes


def waiting_calls() -> tuple[int, int, int]:
    """Return the addresses of the C functions that yield and that sleep, and the argument for a short nap."""
    if sys.platform == "win32":
        functions, argument = (ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep), 1
    else:
        libc = ctypes.CDLL(None)
        functions, argument = (libc.sched_yield, libc.usleep), 50
    yield_core, sleep = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
    return yield_core, sleep, argument


def _total_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, which starts with its own length.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's Linux control groups and their ancestors, in version 1 or 2."""
    with suppress(OSError):
        yield from _groups_in((root / "proc/self/cgroup").read_text(), root, controller)


def _groups_in(listing: str, root: Path, controller: str) -> Iterator[Path]:
    for line in listing.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / folder for folder in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Return all the integers in some files, or nothing if one is absent or holds anything else."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):  # No such controller, or "max".
        return []
