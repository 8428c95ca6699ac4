"""What a kernel generator needs to know about a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    units: int
    """Multiprocessors, or compute units."""
    threads: int
    """The most in one group."""
    local_bytes: int
    argument_bytes: int
    """Of all of one kernel's arguments."""
