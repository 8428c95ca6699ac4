"""What a kernel generator needs to know about a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    units: int
    """The number of multiprocessors, or compute units."""
    threads: int
    """The most threads in one group."""
    local_bytes: int
    argument_bytes: int
    """The most bytes of arguments that one kernel may have."""
