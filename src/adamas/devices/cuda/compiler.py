"""Compiling CUDA C with NVRTC into an image that the driver loads. This needs no driver and no GPU."""

import functools
from collections.abc import Sequence
from typing import Any

from adamas.devices import cache
from adamas.devices.cuda.bindings import INSTALL, INSTALL_12, CudaError, NotLoadedError, nvrtc
from adamas.errors import AdamasError

# Kernels call fmaf where they mean it, so that every device rounds at the same places.
_OPTIONS = ("--fmad=false", "--ftz=true")
_OLDEST_FOR_CUDA_12 = 50
_MAX_LOG_CHARACTERS = 2000


@functools.cache
def version() -> tuple[int, int]:
    try:
        major, minor = nvrtc("nvrtcVersion")
    except NotLoadedError as error:
        raise AdamasError(f"CUDA needs NVIDIA's compiler, NVRTC ({error}). {INSTALL}") from None
    return major, minor


def architecture_for(capability: int) -> str:
    """Return the GPU's own architecture, or else an older virtual one, whose PTX the driver compiles."""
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
    """Return the image and the log. The image is a cubin, or zero-terminated PTX for a virtual GPU."""
    program = nvrtc("nvrtcCreateProgram", source.encode(), b"adamas.cu", 0, [], [])
    try:
        try:
            nvrtc("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        except CudaError as error:
            raise AdamasError(
                f"NVRTC could not build a kernel ({error}). Reinstall it, or use another device.\n"
                + _log(program)[:_MAX_LOG_CHARACTERS]
            ) from None
        return _output(program, "CUBIN") or _output(program, "PTX"), _log(program)
    finally:
        nvrtc("nvrtcDestroyProgram", program)


def _output(program: Any, name: str) -> bytes:
    output = bytearray(nvrtc(f"nvrtcGet{name}Size", program))
    if output:
        nvrtc(f"nvrtcGet{name}", program, output)
    return bytes(output)


def _log(program: Any) -> str:
    return _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
