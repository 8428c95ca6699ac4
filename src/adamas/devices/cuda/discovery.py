"""Starting the driver, and finding whether it, NVRTC and a GPU suit each other."""

import os
from dataclasses import dataclass
from functools import cache

from adamas.devices.base import AbsentError
from adamas.devices.cuda import compiler
from adamas.devices.cuda.bindings import INSTALL_12, CudaError, NotLoadedError, driver
from adamas.errors import AdamasError
from adamas.kernels.gpu.limits import Limits

_ARGUMENT_BYTES = 4096  # What every architecture and driver allows.
_NAME_BYTES = 256

_NO_GPU = (
    "The NVIDIA driver found no GPU. See what nvidia-smi lists, and that CUDA_VISIBLE_DEVICES hides none."
)
_REINSTALL = "Install the NVIDIA driver for your GPU, restart the machine, and see that nvidia-smi works."
_FORKED = (
    "The NVIDIA driver would not start. That happens in a process that was forked from one that had "
    'used CUDA: start workers with the "spawn" method. Otherwise, see that nvidia-smi works.'
)


@dataclass(frozen=True)
class DriverInfo:
    process: int
    """The id of the process that started the driver."""
    gpus: int


@dataclass(frozen=True)
class GpuInfo:
    index: int
    description: str
    limits: Limits
    architecture: str
    """The architecture for which NVRTC is to compile."""


@cache
def start_driver() -> DriverInfo:
    try:
        driver("cuInit", 0)
        gpus = driver("cuDeviceGetCount")
    except NotLoadedError as error:
        raise AbsentError(
            f"No NVIDIA driver for CUDA 12 or later was found. If this machine has an NVIDIA GPU, "
            f"install its driver. ({error})"
        ) from None
    except CudaError as error:
        if error.status == "CUDA_ERROR_NO_DEVICE":
            raise AbsentError(_NO_GPU) from None
        if error.status == "CUDA_ERROR_NOT_INITIALIZED":
            raise AdamasError(_FORKED) from None
        raise AdamasError(f"The NVIDIA driver would not start ({error}). {_REINSTALL}") from None
    if not gpus:
        raise AbsentError(_NO_GPU)
    return DriverInfo(os.getpid(), gpus)


def describe(index: int) -> GpuInfo:
    versions = _versions()
    device = driver("cuDeviceGet", index)

    def attribute(name: str) -> int:
        which = getattr(driver.module.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver("cuDeviceGetAttribute", which, device))

    name = driver("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")[0].decode(errors="replace").strip()
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    limits = Limits(
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_THREADS_PER_BLOCK"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
        _ARGUMENT_BYTES,
    )
    return GpuInfo(
        index, f"{name}, sm_{capability}, {versions}", limits, compiler.architecture_for(capability)
    )


def _versions() -> str:
    """Describe the versions of the driver and of NVRTC, or raise an error if they do not suit each other."""
    supported = driver("cuDriverGetVersion")
    major, minor = compiler.version()
    cuda = f"CUDA {supported // 1000}.{supported % 1000 // 10}"
    if supported // 1000 < major:  # A driver loads the cubins of any NVRTC up to its own major version.
        other_way = f", or {INSTALL_12}" if supported // 1000 == 12 else "."
        raise AdamasError(
            f"The NVIDIA driver supports {cuda}, which is too old for the CUDA {major} packages. "
            f"Update the driver{other_way}"
        )
    return f"driver for {cuda}, NVRTC {major}.{minor}"
