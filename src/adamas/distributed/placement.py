"""The names of `adamas.devices.placement`."""

from adamas.devices.placement import local_rank as local_place

__all__ = ["local_place"]
