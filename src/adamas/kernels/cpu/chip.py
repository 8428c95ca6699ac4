"""What a kernel generator needs to know about a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    lanes: int
    """float32 lanes in a vector register."""
    registers: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
