"""The OpenCL back end: a `Runtime` that drives a device through pyopencl."""

import itertools
import operator
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np

from adamas.devices.base import AbsentError, Array, Device
from adamas.devices.gpu.device import GpuDevice
from adamas.devices.gpu.runtime import Call, GroupTooLargeError, OutOfMemoryError, Runtime, refuse_after_fork
from adamas.errors import AdamasError
from adamas.kernels.c import OPENCL
from adamas.kernels.gpu.limits import Limits

_NO_DRIVER = (
    "No OpenCL driver was found. Install your GPU maker's driver. "
    "To try OpenCL on a CPU, install PoCL (on Debian and Ubuntu: apt install pocl-opencl-icd)."
)


def count() -> int:
    return len(_discover()[1])


def open(index: int) -> Device:
    process, devices = _discover()
    refuse_after_fork(process, "opencl")
    return GpuDevice(_runtime(devices[index], index))


@cache
def _discover() -> tuple[int, list[Any]]:
    """Return the id of the process that loaded the drivers, and all platforms' devices, GPUs first."""
    cl = _pyopencl()
    devices, platforms = [], []
    with suppress(cl.Error):
        platforms = cl.get_platforms()
    for platform in platforms:
        with suppress(cl.Error):  # A driver's hardware may be absent.
            devices += [each for each in platform.get_devices() if each.available and each.compiler_available]
    if not devices:
        raise AbsentError(_NO_DRIVER)
    return os.getpid(), sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        error_type = AbsentError if error.name == "pyopencl" else AdamasError
        raise error_type(
            f'OpenCL needs pyopencl ({error}). In a clone of Adamas: pip install ".[opencl]"'
        ) from None
    return pyopencl


class _Allocation:
    _serials = itertools.count()

    def __init__(self, buffer: Any, size: int) -> None:
        self.buffer, self.size, self.serial = buffer, size, next(self._serials)
        self.staging: dict[int, _Allocation] = {}
        """A buffer for the uploads to each half of this one, by that half's offset."""


class OpenClRuntime(Runtime):
    dialect = OPENCL

    def __init__(self, device: Any, index: int) -> None:
        super().__init__()
        cl = self._cl = _pyopencl()
        self._device = device
        self.name = f"opencl:{index}"
        self.description = f"{device.name.strip()}, {device.platform.name} {device.driver_version}"
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        threads = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.limits = Limits(
            device.max_compute_units, threads, device.local_mem_size, device.max_parameter_size
        )
        self._allocations: weakref.WeakSet[_Allocation] = weakref.WeakSet()
        with self.session():
            self._context = cl.Context([device])
            self._compute, self._uploads = cl.CommandQueue(self._context), cl.CommandQueue(self._context)
            self._timed = cl.CommandQueue(
                self._context, properties=cl.command_queue_properties.PROFILING_ENABLE
            )

    @contextmanager
    def _driver_calls(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise AdamasError(f"The {self.name} device ({self.description}) failed: {error}") from None

    def free_bytes(self) -> int:
        """Return what Adamas has not allocated, since OpenCL does not say what other programs hold."""
        return int(self._device.global_mem_size) - sum(allocation.size for allocation in self._allocations)

    @contextmanager
    def _allocating(self, size: int) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise OutOfMemoryError(
                f"The {self.name} device could not allocate {size / 1e9:,.3f} GB ({error}). It has "
                f"{self.free_bytes() / 1e9:,.2f} GB that Adamas does not use, and allows "
                f"{self._device.max_mem_alloc_size / 1e9:,.2f} GB in one piece. "
                "Use a smaller batch_size or network."
            ) from None

    def allocate(self, size: int) -> _Allocation:
        cl = self._cl
        with self._allocating(size):
            allocation = _Allocation(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size), size)
            # Drivers find the memory only when it is first used.
            cl.enqueue_fill_buffer(self._compute, allocation.buffer, np.uint8(0), 0, size).wait()
        self._allocations.add(allocation)
        return allocation

    def identity(self, allocation: _Allocation) -> int:
        return allocation.serial

    def pinned(self, size: int) -> Array:
        cl = self._cl
        with self._allocating(size):
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            flags = cl.map_flags.READ | cl.map_flags.WRITE
            array: Array = cl.enqueue_map_buffer(self._compute, buffer, flags, 0, (size,), np.uint8)[0]
        return array

    def write(self, allocation: _Allocation, offset: int, array: Array) -> None:
        self._cl.enqueue_copy(self._compute, allocation.buffer, array, dst_offset=offset)

    def queue_write(self, allocation: _Allocation, offset: int, pinned: Array) -> None:
        # pyopencl waits for a copy when its event is dropped, so the event is kept until the next one.
        self._sent = self._cl.enqueue_copy(
            self._compute, allocation.buffer, pinned, dst_offset=offset, is_blocking=False
        )

    def read(self, allocation: _Allocation, offset: int, array: Array) -> None:
        self._cl.enqueue_copy(self._compute, array, allocation.buffer, src_offset=offset)

    def upload(self, allocation: _Allocation, offset: int, pinned: Array) -> None:
        # Two queues may not use one buffer at once, even different parts of it, so uploads are staged.
        if not allocation.staging:
            half = allocation.size // 2
            allocation.staging = {start: self.allocate(half) for start in (0, half)}
        staged = allocation.staging[offset]
        self._sent = self._cl.enqueue_copy(self._uploads, staged.buffer, pinned, is_blocking=False)
        self._uploads.flush()
        self._cl.enqueue_copy(
            self._compute,
            allocation.buffer,
            staged.buffer,
            byte_count=pinned.nbytes,
            dst_offset=offset,
            wait_for=[self._sent],
        )

    def download(self, allocation: _Allocation, offset: int, pinned: Array) -> Callable[[], None]:
        received = self._cl.enqueue_copy(
            self._compute, pinned, allocation.buffer, src_offset=offset, is_blocking=False
        )
        self._compute.flush()
        wait: Callable[[], None] = received.wait
        return wait

    def finish(self) -> None:
        self._uploads.finish()
        self._compute.finish()

    def build(self, source: str) -> Any:
        """Build without Adamas's cache, since drivers keep their own, which know when they have changed."""
        cl, device = self._cl, self._device
        options = ["-w", "-cl-denorms-are-zero"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            try:
                program = cl.Program(self._context, source).build(options, cache_dir=False)
            except cl.Error as error:
                raise AdamasError(
                    f"The driver of {self.name} ({self.description}) could not build a kernel. "
                    f"Update it, or use another device.\n{str(error)[:2000]}"
                ) from None
        for kernel in program.all_kernels():
            wanted = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, device)[0]
            if wanted > self._most_threads(kernel):
                raise GroupTooLargeError(wanted)
        return program

    def _most_threads(self, kernel: Any) -> int:
        return int(kernel.get_work_group_info(self._cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device))

    def _bind(self, call: Call) -> tuple[Any, tuple[int], tuple[int]]:
        """Return a kernel with its arguments set, its global size and its local size."""
        kernel = self._cl.Kernel(call.module, call.name)
        arguments = [*(allocation.buffer for allocation in call.pointers), *map(np.uint32, call.numbers)]
        for number, argument in enumerate(arguments):
            kernel.set_arg(number, argument)
        return kernel, (call.groups * call.threads,), (call.threads,)

    def record(self, calls: Sequence[Call]) -> Callable[[], None]:
        # The calls of a loop over time share one kernel, whose last argument is the time.
        distinct = {id(call.offsets): call for call in calls}
        bound = {key: self._bind(call) for key, call in distinct.items()}
        actions = []
        for call in calls:
            kernel, *sizes = bound[id(call.offsets)]
            if call.time is not None:
                last = len(call.pointers) + len(call.offsets)
                actions.append(partial(kernel.set_arg, last, np.uint32(call.time)))
            actions.append(partial(self._cl.enqueue_nd_range_kernel, self._compute, kernel, *sizes))

        def replay() -> None:
            # This loop runs no Python code, so Ctrl-C cannot leave half of a step queued.
            deque(map(operator.call, actions), maxlen=0)

        return replay

    def seconds(self, call: Call) -> float:
        self.finish()
        event = self._cl.enqueue_nd_range_kernel(self._timed, *self._bind(call))
        event.wait()
        return float(event.profile.end - event.profile.start) / 1e9


_runtime = cache(OpenClRuntime)
