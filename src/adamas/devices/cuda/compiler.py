"""From CUDA C to an image that the driver loads. None of this needs a driver or a GPU."""

from collections.abc import Sequence
from functools import cache as once
from typing import Any

from adamas.devices import cache
from adamas.devices.cuda.bindings import INSTALL, INSTALL_12, CudaError, NotLoadedError, nvrtc
from adamas.errors import AdamasError

# Kernels call fmaf where they mean it, so that every device rounds at the same places.
_OPTIONS = ("--fmad=false", "--ftz=true")
_OLDEST_FOR_CUDA_12 = 50
_LONGEST_LOG = 2000


@once
def version() -> tuple[int, int]:
    try:
        major, minor = nvrtc("nvrtcVersion")
    except NotLoadedError as error:
        raise AdamasError(f"CUDA needs NVIDIA's compiler, NVRTC ({error}). {INSTALL}") from None
    return major, minor


def architecture_for(capability: int) -> str:
    """The GPU's own, or else the nearest older one's PTX, which the driver compiles further."""
    major, known = version()[0], nvrtc("nvrtcGetSupportedArchs")
    if capability in known:
        return f"sm_{capability}"
    if older := [each for each in known if each < capability]:
        return f"compute_{max(older)}"
    remedy = f"To use it, {INSTALL_12}" if capability >= _OLDEST_FOR_CUDA_12 else 'Try device="opencl".'
    raise AdamasError(
        f"This GPU is sm_{capability}, which is too old for CUDA {major} (sm_{min(known)} and up). {remedy}"
    )


def options_for(architecture: str) -> list[str]:
    return [f"--gpu-architecture={architecture}", *_OPTIONS]


def cached_image(source: str, architecture: str) -> bytes:
    options = options_for(architecture)
    key = cache.key_for(f"nvrtc {version()} {options}\n{source}".encode())
    return cache.fetch(key, lambda: compile_source(source, options)[0])


def compile_source(source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """A cubin, or PTX that ends in a zero byte if the architecture is a virtual one; and the log."""
    program = nvrtc("nvrtcCreateProgram", source.encode(), b"adamas.cu", 0, [], [])
    try:
        try:
            nvrtc("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        except CudaError as error:
            raise AdamasError(
                f"NVRTC could not build a kernel ({error}). Reinstall it, or use another device.\n"
                + _log(program)[:_LONGEST_LOG]
            ) from None
        return _output(program, "CUBIN") or _output(program, "PTX"), _log(program)
    finally:
        nvrtc("nvrtcDestroyProgram", program)


def _output(program: Any, kind: str) -> bytes:
    output = bytearray(nvrtc(f"nvrtcGet{kind}Size", program))
    if output:
        nvrtc(f"nvrtcGet{kind}", program, output)
    return bytes(output)


def _log(program: Any) -> str:
    return _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
