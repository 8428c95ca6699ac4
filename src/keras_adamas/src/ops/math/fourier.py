"""Fourier transforms, written in matrix products so that they compile and have gradients.

A short transform is one product with its matrix. A long one is cut into two shorter ones, by Cooley and
Tukey's method, and one of a long prime length becomes a convolution, by Bluestein's. A complex array is a
pair of its real and imaginary parts.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.graph import ops
from adamas.graph.value import Value, array_constant
from keras_adamas.src.dtypes import is_float
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.ops import numpy as knp
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.tensor import Tensor

Pair = tuple[Value, Value]

_MAX_DIRECT = 256
_WINDOWS = {"hann": np.hanning, "hamming": np.hamming}


def _constants(array: Array) -> Pair:
    return array_constant(array.real), array_constant(array.imag)


@lru_cache(maxsize=32)
def _roots(rows: int, columns: int, length: int) -> Pair:
    """Return the matrix of `exp(-2j * pi * row * column / length)`."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return _constants(np.exp(-2j * np.pi * turns).round(15))


def _times(x: Pair, y: Pair) -> Pair:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def _transform(real: Value, imag: Value | None = None) -> Pair:
    """Transform along the last axis. Real input has no `imag`, which saves two products."""
    shape, length = real.shape, real.shape[-1]
    if length <= _MAX_DIRECT:
        cos, sin = _roots(length, length, length)
        return (
            (real @ cos, real @ sin) if imag is None else (real @ cos - imag @ sin, real @ sin + imag @ cos)
        )
    parts = [real] if imag is None else [real, imag]
    height = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if height == 1:
        return _as_convolution((real, ops.zeros_like(real) if imag is None else imag))
    width, rows = length // height, shape[0] if len(shape) > 1 else 1
    columns = _transform(*(ops.swapaxes(x.reshape(rows, -1, height, width), 2, 3) for x in parts))
    lines = _transform(*(ops.swapaxes(x, 2, 3) for x in _times(columns, _roots(width, height, length))))
    real, imag = (ops.swapaxes(x, 2, 3).reshape(shape) for x in lines)
    return real, imag


def _inverse(real: Value, imag: Value) -> Pair:
    """Exchanging the two parts, before and after, turns the transform round."""
    imag, real = _transform(imag, real)
    return real * (1 / real.shape[-1]), imag * (1 / real.shape[-1])


def _as_convolution(x: Pair) -> Pair:
    length = x[0].shape[-1]
    longer = 1 << (2 * length - 1).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(*(_resized(part, longer) for part in _times(x, _constants(chirp))))
    real, imag = _inverse(*_times(spectrum, _constants(np.fft.fft(kernel))))
    return _times((real[..., :length], imag[..., :length]), _constants(chirp))


def _resized(x: Value, length: int) -> Value:
    """Cut the last axis to a length, or pad it with zeros."""
    if length < 1:
        raise ArgumentError(f"A Fourier transform needs a length of at least 1, but got {length}.")
    return ops.pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, max(length - x.shape[-1], 0))])


def _parts(x: Any, rank: int = 1) -> Pair:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise ArgumentError("A complex signal is given as the pair (real, imaginary).")
    real, imag = map(convert_to_tensor, x)
    if real.shape != imag.shape or real.ndim < rank or not (is_float(real.dtype) and is_float(imag.dtype)):
        raise ArgumentError(
            f"The real and imaginary parts must be floats of one shape, with a rank of at least {rank}, but "
            f"are {real.dtype} of {real.shape} and {imag.dtype} of {imag.shape}."
        )
    return real.value, imag.value


def _over_two_axes(transform: Any, x: Any) -> tuple[Tensor, ...]:
    columns = (ops.swapaxes(part, -1, -2) for part in transform(*_parts(x, 2)))
    return tuple(wrap(ops.swapaxes(part, -1, -2)) for part in transform(*columns))


def fft(x: Any) -> tuple[Tensor, ...]:
    return tuple(map(wrap, _transform(*_parts(x))))


def fft2(x: Any) -> tuple[Tensor, ...]:
    return _over_two_axes(_transform, x)


def ifft2(x: Any) -> tuple[Tensor, ...]:
    return _over_two_axes(_inverse, x)


def rfft(x: Any, fft_length: Any = None) -> tuple[Tensor, ...]:
    signal = value_of(x, "float32")
    length = signal.shape[-1] if fft_length is None else plain("rfft", fft_length)
    return tuple(wrap(part[..., : length // 2 + 1]) for part in _transform(_resized(signal, length)))


def irfft(x: Any, fft_length: Any = None) -> Tensor:
    parts = _parts(x)
    length = 2 * parts[0].shape[-1] - 2 if fft_length is None else plain("irfft", fft_length)
    # A frequency counts twice, for its mirror image too, unless it is its own.
    places = np.arange(length // 2 + 1)
    counts = array_constant(np.where((places == 0) | (2 * places == length), 1, 2))
    return wrap(_inverse(*(_resized(_resized(part, len(places)) * counts, length) for part in parts))[0])


def _frames(length: int, size: int, stride: int) -> Array:
    """Return the positions in a signal of each frame's samples."""
    return np.arange(0, length - size + 1, stride)[:, None] + np.arange(size)


def extract_sequences(x: Any, sequence_length: Any, sequence_stride: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    frames = _frames(tensor.shape[-1], *plain("extract_sequences", (sequence_length, sequence_stride)))
    return knp.take(tensor, frames, -1)


def _window(window: Any, sequence_length: int, fft_length: int) -> Tensor:
    """Return a window in the middle of `fft_length` zeros."""
    if fft_length < sequence_length:
        raise ArgumentError(
            f"A frame of sequence_length={sequence_length} does not fit in fft_length={fft_length}."
        )
    if window is None:
        return knp.ones(fft_length, "float32")
    if isinstance(window, str):
        if window not in _WINDOWS:
            raise ArgumentError(f'A window is "hann", "hamming", an array or None, but got {window!r}.')
        window = _WINDOWS[window](sequence_length + 1)[:-1] if sequence_length > 1 else [1]
    weights, spare = convert_to_tensor(window, "float32"), fft_length - sequence_length
    if weights.shape != (sequence_length,):
        raise ArgumentError(f"A window needs {sequence_length} weights, but has the shape {weights.shape}.")
    return knp.pad(weights, [(spare // 2, spare - spare // 2)])


def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> tuple[Tensor, ...]:
    signal = convert_to_tensor(x)
    if signal.dtype != "float32":
        raise TypeError(f"stft takes float32, but got {signal.dtype}. Convert it with `cast`.")
    weights = _window(window, sequence_length, fft_length)
    if center:
        signal = knp.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(fft_length // 2,) * 2], "reflect")
    if signal.shape[-1] < fft_length:
        raise ArgumentError(
            f"A signal of {signal.shape[-1]} samples is shorter than one frame of {fft_length}."
        )
    return rfft(extract_sequences(signal, fft_length, sequence_stride) * weights)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    count = _parts(x, 2)[0].shape[-2]
    weights = _window(window, sequence_length, fft_length).value
    total = fft_length + sequence_stride * (count - 1)

    def overlapped(frames: Value) -> Value:
        leading = frames.shape[:-2]
        places = _frames(total, fft_length, sequence_stride).reshape(*[1] * len(leading), -1)
        start = knp.zeros((*leading, total), "float32").value
        return ops.put_along_axis(
            start, array_constant(places, "int32"), frames.reshape(*leading, -1), -1, "add"
        )

    energy = overlapped(ops.broadcast_to(weights * weights, (count, fft_length)))
    signal = overlapped(irfft(x, fft_length).value * weights) / ops.where(energy > 1e-10, energy, 1)
    if window is None:  # As on the other back ends, frames with no window are added up, and not averaged.
        signal *= fft_length / sequence_stride
    start = fft_length // 2 if center else 0
    return wrap(signal)[..., start : total - start if length is None else start + length]
