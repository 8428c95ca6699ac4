"""The stand-in driver, from inside a process that has it on its library path.

Importing this makes g++ compile every source that NVRTC does, so that the stand-in can run it.
"""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

from adamas.devices import cache
from adamas.devices.cuda import compiler

_FOLDER = Path(os.environ["STANDIN_FOLDER"])
_KERNEL = re.compile(r"__launch_bounds__\((\d+), 1\) void (\w+)")
_KINDS = ("memory", "pinned_memory", "module", "event", "graph", "executable", "stream")

_library = ctypes.CDLL(str(_FOLDER / "libcuda.so.1"))
_library.standin_take_trace.restype = _library.standin_take_violations.restype = ctypes.c_char_p
_library.standin_add_kernels.restype = ctypes.c_bool
_queued = []
_by_nvrtc = compiler.cached_image


def configure(**settings):
    for name, value in settings.items():
        _library.standin_set(name.encode(), ctypes.c_long(value))


def calls():
    """The driver's functions that were called since this was last asked."""
    return _library.standin_take_trace().decode().split()


def violations():
    """The rules that were broken since this was last asked, even where the caller ignored the status."""
    return _library.standin_take_violations().decode().splitlines()


def live():
    return {kind: _library.standin_live(kind.encode()) for kind in _KINDS}


def queue(stream, work):
    """As a library would. The function runs when the stream gets to it, or whenever a graph does."""
    _queued.append(ctypes.CFUNCTYPE(None)(work))
    _library.standin_queue(stream, _queued[-1])


def isolate_measurements(folder):
    """Cache self-tests and timed choices for one test alone. Compiled code is still shared."""
    salt = folder / "salt"
    if not salt.exists():
        salt.write_bytes(os.urandom(16))
    key_for, own = cache.key_for, salt.read_bytes()
    cache.key_for = lambda text: key_for(text + own if text.startswith((b"self-test", b"vendor")) else text)


def _by_both(source, architecture):
    image = _by_nvrtc(source, architecture)
    built = _FOLDER / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
    if not built.exists():
        exports = "".join(f"EXPORT({name}, {threads})\n" for threads, name in _KERNEL.findall(source))
        flags = ["-std=c++17", "-O0", "-ffp-contract=off", "-fno-strict-aliasing", "-w", "-shared", "-fPIC"]
        shim = Path(__file__).with_name("shim.h")
        partial = _FOLDER / f"partial-{os.getpid()}"  # Other processes may be building the same.
        command = ["g++", *flags, "-include", shim, "-x", "c++", "-", "-o", partial]
        subprocess.run(command, input=source + exports, text=True, check=True)
        partial.replace(built)
    assert _library.standin_add_kernels(bytes(built))
    return image


compiler.cached_image = _by_both
