"""The names of `adamas.devices.launcher`."""

from adamas.devices.launcher import (
    announced_count,
    cpu_allowance,
    has_lost_a_neighbour,
    is_launched,
    processes,
)

__all__ = ["announced_count", "cpu_allowance", "has_lost_a_neighbour", "is_launched", "processes"]
