"""Where plans run. A device allocates, copies, builds and replays; it knows nothing of layers."""

from adamas.devices.base import Device
from adamas.errors import AdamasError

_GPU_KINDS = ("cuda", "opencl")


def open_device(name: str) -> Device:
    if isinstance(name, str) and name in ("auto", "cpu"):
        from adamas.devices.cpu.device import CpuDevice

        return CpuDevice()
    if isinstance(name, str) and name.partition(":")[0] in _GPU_KINDS:
        raise AdamasError(
            f'The device "{name}" is not available: this version of Adamas runs on CPUs only. Use "cpu".'
        )
    raise AdamasError(f'There is no device {name!r}. The devices are "auto" and "cpu".')
