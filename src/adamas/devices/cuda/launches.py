"""Launching kernels, one by one or captured in a graph."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from adamas.devices.cuda.bindings import CudaError, driver
from adamas.devices.gpu.runtime import Call, Routine


class Launch:
    """A kernel with its arguments. Making one may load code, so it is made before any capture or timing."""

    def __init__(self, call: Call) -> None:
        self._function = driver("cuModuleGetFunction", call.module.raw, call.name.encode())
        self._sizes = (call.groups, 1, 1, call.threads, 1, 1)
        self._arguments = [
            *(ctypes.c_uint64(int(allocation.raw)) for allocation in call.pointers),
            *map(ctypes.c_uint32, call.numbers),
        ]
        self._addresses = (ctypes.c_void_p * len(self._arguments))(*map(ctypes.addressof, self._arguments))

    def queue(self, stream: Any) -> None:
        """Queue the kernel. The driver copies the arguments before it returns."""
        driver(
            "cuLaunchKernel", self._function, *self._sizes, 0, stream, ctypes.addressof(self._addresses), 0
        )


class _RoutineLaunch:
    """A call to a vendor's library, with its arguments.

    Making one runs it once, since a library may load code or allocate the first time. That changes only its
    result, which is a temporary.
    """

    def __init__(self, call: Call) -> None:
        buffers = zip(call.pointers, call.offsets, strict=True)
        self._queue = call.module.bind([int(allocation.raw) + offset for allocation, offset in buffers])
        self._queue()

    def queue(self, _: Any) -> None:
        """Queue the call on the stream that the library was given earlier."""
        self._queue()


def prepare_launch(call: Call) -> Launch | _RoutineLaunch:
    return _RoutineLaunch(call) if isinstance(call.module, Routine) else Launch(call)


def capture(calls: Sequence[Call], stream: Any) -> Any:
    """Return an executable graph that makes the calls in order."""
    launches = [prepare_launch(call) for call in calls]
    # The global mode would forbid other threads, such as PyTorch's, to allocate meanwhile.
    mode = driver.module.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    try:
        driver("cuStreamBeginCapture", stream, mode)
        for launch in launches:
            launch.queue(stream)
        graph = driver("cuStreamEndCapture", stream)
    except BaseException:
        with suppress(CudaError):  # Ending a spoiled capture reports an error, but does free the stream.
            driver("cuGraphDestroy", driver("cuStreamEndCapture", stream))
        raise
    try:
        return driver("cuGraphInstantiate", graph, 0)
    finally:
        driver("cuGraphDestroy", graph)
