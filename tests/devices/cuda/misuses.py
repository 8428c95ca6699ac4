"""Ways to misuse the driver, each with the rule that the stand-in must say was broken."""

import contextlib
import json
import os

import numpy as np

from adamas.devices.cuda import compiler
from adamas.devices.cuda.bindings import CudaError, driver
from adamas.devices.cuda.launches import Launch
from adamas.devices.gpu.runtime import Call
from tests.devices.cuda import scenes


class Rig:
    """A current context, with one of everything."""

    def __init__(self):
        runtime = scenes.runtime()
        self.session = runtime.session()
        self.session.__enter__()
        self.stream = driver("cuStreamCreate", 1)
        self.memory, self.module = runtime.allocate(64), runtime.build(scenes.KERNELS)
        self.address, self.event = int(self.memory.raw), driver("cuEventCreate", 0)
        self.host = np.zeros(128, np.uint8)

    def launcher(self, name="fill", groups=1, threads=4, offset=0):
        return Launch(Call(self.module, name, groups, threads, [self.memory], [offset]))

    def launch(self, **how):
        self.launcher(**how).queue(self.stream)

    def wait(self):
        driver("cuStreamSynchronize", self.stream)

    def copy(self, size=64):
        driver("cuMemcpyHtoDAsync", self.address, self.host.ctypes.data, size, self.stream)

    def free(self):
        driver("cuMemFree", self.address)

    def unload(self):
        driver("cuModuleUnload", self.module.raw)

    def record(self):
        driver("cuEventRecord", self.event, self.stream)

    def begin(self):
        mode = driver.module.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        driver("cuStreamBeginCapture", self.stream, mode)

    def make_graph(self):
        launch = self.launcher()
        self.begin()
        launch.queue(self.stream)
        self.graph = driver("cuGraphInstantiate", driver("cuStreamEndCapture", self.stream), 0)

    def replay(self):
        driver("cuGraphLaunch", self.graph, self.stream)

    def destroy_graph(self):
        driver("cuGraphExecDestroy", self.graph)


IN_CAPTURE, IN_USE = "a call that a capture forbids", "destroying what queued work still uses"
FREED, DESTROYED = "a freed or unknown address", "a destroyed or unknown handle"
BEFORE_INIT = "before cuInit"

MISUSES = {
    "nothing": (None, lambda b: (b.copy(), b.make_graph(), b.replay(), b.wait(), b.free(), b.unload())),
    BEFORE_INIT: ("a call before cuInit", lambda _: driver("cuDeviceGetCount")),
    "no context": ("no current context", lambda b: (driver("cuCtxPopCurrent"), b.wait())),
    "default stream": ("the default stream", lambda _: driver("cuStreamSynchronize", 0)),
    "blocking stream": ("a stream that waits for the default stream", lambda _: driver("cuStreamCreate", 0)),
    "wait in capture": (IN_CAPTURE, lambda b: (b.begin(), b.wait())),
    "allocate in capture": (IN_CAPTURE, lambda b: (b.begin(), driver("cuMemAlloc", 4))),
    "free in capture": (IN_CAPTURE, lambda b: (b.begin(), b.free())),
    "load in capture": (IN_CAPTURE, lambda b: (b.begin(), b.launcher())),
    "capture twice": ("a capture within a capture", lambda b: (b.begin(), b.begin())),
    "end no capture": ("ending a capture", lambda b: driver("cuStreamEndCapture", b.stream)),
    "allocate nothing": ("allocating nothing", lambda _: driver("cuMemAlloc", 0)),
    "copy too much": ("a range past the end", lambda b: b.copy(65)),
    "copy to freed": (FREED, lambda b: (b.free(), b.copy())),
    "launch on freed": (FREED, lambda b: (b.free(), b.launch())),
    "free twice": (FREED, lambda b: (b.free(), b.free())),
    "replay on freed": ("work on something freed", lambda b: (b.make_graph(), b.free(), b.replay())),
    "replay unloaded": ("work on something freed", lambda b: (b.make_graph(), b.unload(), b.replay())),
    "replay destroyed": (DESTROYED, lambda b: (b.make_graph(), b.destroy_graph(), b.replay())),
    "record destroyed": (DESTROYED, lambda b: (driver("cuEventDestroy", b.event), b.record())),
    "free in use": (IN_USE, lambda b: (b.copy(), b.free())),
    "unload in use": (IN_USE, lambda b: (b.launch(), b.unload())),
    "destroy in use": (IN_USE, lambda b: (b.make_graph(), b.replay(), b.destroy_graph())),
    "no groups": ("a bad launch size", lambda b: b.launch(groups=0)),
    "too many threads": ("a bad launch size", lambda b: b.launch(threads=5)),
    "unknown kernel": ("a kernel that is not in the module", lambda b: b.launch(name="absent")),
    "bad image": ("an image that is neither", lambda b: driver("cuModuleLoadData", b.host.ctypes.data)),
    "other architecture": ("code for another GPU", lambda _: driver("cuModuleLoadData", _image("sm_75"))),
    "unrecorded event": ("an event that was never recorded", lambda b: driver("cuEventSynchronize", b.event)),
    "early timing": (
        "timing an event",
        lambda b: (b.record(), driver("cuEventElapsedTime", b.event, b.event)),
    ),
    "misaligned": ("a misaligned vector", lambda b: (b.launch(threads=1, offset=1), b.wait())),
    "divergent barrier": ("a barrier that only some", lambda b: (b.launch(name="diverge"), b.wait())),
}


def _image(architecture):
    return compiler.cached_image(scenes.KERNELS, architecture)


def report(gpu):
    """Run each misuse in its own process. Print its name, whether a call failed, and the rules broken."""
    assert driver.module
    for name, (_, misuse) in MISUSES.items():

        def child(name=name, misuse=misuse):
            rig, failed = None if name == BEFORE_INIT else Rig(), True
            with contextlib.suppress(CudaError):
                misuse(rig)
                failed = False
            print(json.dumps([name, failed, gpu.violations()]), flush=True)
            os._exit(0)  # Before finalizers meet the wreckage.

        scenes.in_fork(child)
