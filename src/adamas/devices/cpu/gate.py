"""The names of `adamas.devices.cpu.fast_predict`."""

from typing import Any

from adamas.devices.cpu.fast_predict import RowSpec as Way, build_fast_predict

__all__ = ["Way", "open_gate"]


def open_gate(*arguments: Any, most_rows: int = 1 << 16) -> Any:
    return build_fast_predict(*arguments, max_rows=most_rows)  # type: ignore[misc]
