"""The CUDA back end, for NVIDIA's GPUs, through cuda-bindings and NVRTC.

`discovery` starts the driver and describes a GPU, and `runtime` drives it, with `launches` for kernels and
graphs and `handles` for freeing the driver's objects. `compiler` runs NVRTC, and `bindings` checks every
call's status. `vendor` lets cuDNN and cuBLASLt compute large products, if the user asks for them.
"""

import os
import threading
from functools import cache

from adamas.devices.base import Device, SettingError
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
        if not _wants_vendor():
            return GpuDevice(_runtime(index))
        from adamas.devices.cuda.vendor.device import VendorDevice

        return VendorDevice(_runtime(index))


def _wants_vendor() -> bool:
    asked = os.environ.get("ADAMAS_VENDOR", "").strip()
    if asked not in ("", "0", "1"):
        raise SettingError(f"ADAMAS_VENDOR must be 0 or 1, but is {asked!r}.")
    return asked == "1"


@cache
def _runtime(index: int) -> CudaRuntime:
    return CudaRuntime(describe(index))
