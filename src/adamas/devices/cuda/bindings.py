"""Calling NVIDIA's driver and NVRTC, which are imported on first use, with every status checked."""

from functools import cached_property
from importlib import import_module
from typing import Any

from adamas.devices.base import AbsentError
from adamas.errors import AdamasError

INSTALL = 'In a clone of Adamas: pip install ".[cuda]"'
INSTALL_12 = (
    "change to CUDA 12. In a clone of Adamas: "
    'pip uninstall cuda-bindings nvidia-cuda-nvrtc, and then pip install ".[cuda12]"'
)


class CudaError(AdamasError):
    """A call to the driver or to NVRTC failed. Its `status` is the name that NVIDIA's manuals use."""

    def __init__(self, function: str, status: str) -> None:
        super().__init__(function, status)
        self.function, self.status = function, status

    def __str__(self) -> str:
        return f"{self.function} gave {self.status}"


class NotLoadedError(AdamasError):
    """The native library is absent, or lacks a function."""


class Library:
    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def module(self) -> Any:
        try:
            return import_module(f"cuda.bindings.{self._name}")
        except ImportError as error:
            raise AbsentError(f"CUDA needs the cuda-bindings package ({error}). {INSTALL}") from None

    def __call__(self, function: str, *arguments: object) -> Any:
        """Call a function, and return its result, or a list if it has no result or several."""
        bound = getattr(self.module, function)
        try:
            status, *results = bound(*arguments)
        except RuntimeError as error:
            raise NotLoadedError(str(error).partition("\n")[0]) from None
        except ValueError as error:  # A driver that is newer than the bindings has statuses that they lack.
            raise CudaError(function, f"an unknown status ({error})") from None
        if int(status):
            raise CudaError(function, status.name)
        return results[0] if len(results) == 1 else results


driver = Library("driver")
nvrtc = Library("nvrtc")
