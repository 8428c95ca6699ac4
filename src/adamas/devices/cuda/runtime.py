"""The `Runtime` for one NVIDIA GPU: its context, streams and memory."""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.devices.cuda import compiler
from adamas.devices.cuda.bindings import CudaError, NotLoadedError, driver
from adamas.devices.cuda.discovery import GpuInfo
from adamas.devices.cuda.handles import Handle, Handles
from adamas.devices.cuda.launches import capture, prepare_launch
from adamas.devices.gpu.runtime import Call, OutOfMemoryError, Runtime
from adamas.errors import AdamasError
from adamas.kernels.c import CUDA

_OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
_USE_LESS = "Use a smaller batch_size or network, or close other programs that use the GPU."


class _ThisThread(threading.local):
    in_session = False
    """Whether it is in a session with any GPU, since a capture on one restricts what it may do with all."""


_thread = _ThisThread()


class CudaRuntime(Runtime):
    """A runtime that shares the primary context with other libraries, and avoids their default stream."""

    dialect = CUDA
    is_gpu = True

    def __init__(self, gpu: GpuInfo) -> None:
        super().__init__()
        self.name, self.description, self.limits = f"cuda:{gpu.index}", gpu.description, gpu.limits
        self._architecture = gpu.architecture
        self._handles = Handles(self._destroy_if_idle)
        self.own = self._handles.own
        with self._explaining_errors():
            self._context = driver("cuDevicePrimaryCtxRetain", driver("cuDeviceGet", gpu.index))
        with self.session():
            flags = int(driver.module.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._compute, self._uploads = (driver("cuStreamCreate", flags) for _ in range(2))
            self._uploaded = self._event()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        device = f"The {self.name} device ({self.description})"
        try:
            yield
        except NotLoadedError as error:
            raise AdamasError(f"{device} needs a newer NVIDIA driver: {error}") from None
        except CudaError as error:
            if error.status == _OUT_OF_MEMORY:
                raise OutOfMemoryError(f"{device} is out of memory: {error}. {_USE_LESS}") from None
            raise AdamasError(
                f"{device} failed: {error}. If that recurs, restart Python and test it with `adamas devices`."
            ) from None

    @contextmanager
    def _driver_calls(self) -> Iterator[None]:
        is_nested = _thread.in_session
        _thread.in_session = True
        try:
            with self._explaining_errors():
                driver("cuCtxPushCurrent", self._context)
                try:
                    yield
                    if not is_nested:
                        self._handles.destroy_dropped(self.finish)
                finally:
                    driver("cuCtxPopCurrent")
        finally:
            _thread.in_session = is_nested

    def _destroy_if_idle(self) -> None:
        """Destroy dropped objects if that is safe. A finalizer calls this, so it must not block or raise."""
        if not _thread.in_session and self._lock.acquire(blocking=False):
            try:
                with suppress(AdamasError), self._driver_calls():
                    pass  # Leaving the block destroys them.
            finally:
                self._lock.release()

    @property
    def stream(self) -> int:
        """The stream that computes, on which a library can queue its work."""
        return int(self._compute)

    def free_bytes(self) -> int:
        self._handles.destroy_dropped(self.finish)
        return int(driver("cuMemGetInfo")[0])

    def _allocate_with(self, what: str, function: str, size: int, *flags: int) -> Any:
        self._handles.destroy_dropped(self.finish)
        try:
            return driver(function, max(size, 1), *flags)
        except CudaError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
        raise OutOfMemoryError(
            f"The {self.name} device could not allocate {size / 1e9:,.3f} GB of {what}. "
            f"It has {self.free_bytes() / 1e9:,.2f} GB free. {_USE_LESS}"
        )

    def allocate(self, size: int) -> Handle:
        allocation = self.own(
            self._allocate_with("its memory", "cuMemAlloc", size), partial(driver, "cuMemFree")
        )
        driver("cuMemsetD8Async", allocation.raw, 0, max(size, 1), self._compute)
        driver("cuStreamSynchronize", self._compute)  # Or an upload could overtake the zeros.
        return allocation

    def pinned(self, size: int) -> Array:
        address = int(self._allocate_with("pinned host memory", "cuMemHostAlloc", size, 0))
        # Every view holds the ctypes array, and that holds the owner.
        memory: Any = (ctypes.c_uint8 * size).from_address(address)
        memory.owner = self.own(address, partial(driver, "cuMemFreeHost"))
        return np.frombuffer(memory, np.uint8)

    def _send(self, allocation: Handle, offset: int, array: Array, stream: Any) -> None:
        if array.nbytes:
            driver("cuMemcpyHtoDAsync", int(allocation.raw) + offset, array.ctypes.data, array.nbytes, stream)

    def _receive(self, allocation: Handle, offset: int, array: Array) -> None:
        if array.nbytes:
            source = int(allocation.raw) + offset
            driver("cuMemcpyDtoHAsync", array.ctypes.data, source, array.nbytes, self._compute)

    def write(self, allocation: Handle, offset: int, array: Array) -> None:
        try:
            self._send(allocation, offset, array, self._compute)
        finally:  # Even after Ctrl-C, the copy must not outlive the array.
            driver("cuStreamSynchronize", self._compute)

    def queue_write(self, allocation: Handle, offset: int, pinned: Array) -> None:
        self._send(allocation, offset, pinned, self._compute)

    def read(self, allocation: Handle, offset: int, array: Array) -> None:
        try:
            self._receive(allocation, offset, array)
        finally:
            driver("cuStreamSynchronize", self._compute)

    def upload(self, allocation: Handle, offset: int, pinned: Array) -> None:
        self._send(allocation, offset, pinned, self._uploads)
        # A wait is for the event as it was last recorded, so one event serves every upload.
        driver("cuEventRecord", self._uploaded.raw, self._uploads)
        driver("cuStreamWaitEvent", self._compute, self._uploaded.raw, 0)

    def download(self, allocation: Handle, offset: int, pinned: Array) -> Callable[[], None]:
        received = self._event()
        self._receive(allocation, offset, pinned)
        driver("cuEventRecord", received.raw, self._compute)
        return lambda: driver("cuEventSynchronize", received.raw)

    def _event(self, flag: str = "CU_EVENT_DISABLE_TIMING") -> Handle:
        flags = int(getattr(driver.module.CUevent_flags, flag))
        return self.own(driver("cuEventCreate", flags), partial(driver, "cuEventDestroy"))

    def finish(self) -> None:
        driver("cuStreamSynchronize", self._uploads)
        driver("cuStreamSynchronize", self._compute)

    def build(self, source: str) -> Handle:
        image = np.frombuffer(compiler.cached_image(source, self._architecture), np.uint8).copy()  # Aligned.
        self._handles.destroy_dropped(self.finish)
        return self.own(driver("cuModuleLoadData", image.ctypes.data), partial(driver, "cuModuleUnload"))

    def record(self, calls: Sequence[Call]) -> Callable[[], None]:
        modules = {call.module for call in calls}
        graph = self.own(capture(calls, self._compute), partial(driver, "cuGraphExecDestroy"), needs=modules)
        return lambda: driver("cuGraphLaunch", graph.raw, self._compute)

    def launch(self, call: Call) -> None:
        prepare_launch(call).queue(self._compute)

    def address(self, allocation: Handle) -> int:
        return int(allocation.raw)

    identity = address

    def borrow(self, address: int, owner: object) -> Handle:
        driver("cuCtxSynchronize")
        return self.own(address, lambda _: None, needs=owner)

    def seconds(self, call: Call) -> float:
        start, stop = self._event("CU_EVENT_DEFAULT"), self._event("CU_EVENT_DEFAULT")
        launch = prepare_launch(call)
        driver("cuEventRecord", start.raw, self._compute)
        launch.queue(self._compute)
        driver("cuEventRecord", stop.raw, self._compute)
        driver("cuEventSynchronize", stop.raw)
        return float(driver("cuEventElapsedTime", start.raw, stop.raw)) / 1e3
