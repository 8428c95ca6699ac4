"""NVIDIA's GPUs, through cuda-bindings and NVRTC."""

import threading
from functools import cache

from adamas.devices.base import Device
from adamas.devices.cuda.discovery import describe, start_driver
from adamas.devices.cuda.runtime import CudaRuntime
from adamas.devices.gpu.device import GpuDevice
from adamas.devices.gpu.runtime import refuse_after_fork

_opening = threading.Lock()


def count() -> int:
    return start_driver().gpus


def open(index: int) -> Device:
    refuse_after_fork(start_driver().process, "cuda")
    with _opening:
        return GpuDevice(_runtime(index))


@cache
def _runtime(index: int) -> CudaRuntime:
    return CudaRuntime(describe(index))
