"""The values of images with more than 8 bits a sample. A decoding process loads this only for such a file."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]
Reopen = Callable[[], AbstractContextManager[Any]]

_DIM = 1 / 16
"""Values that all lie below this share of white are measurements, such as a 12-bit sensor's counts."""
_SAMPLED_PIXELS = 256
_LUMA = np.array([0.299, 0.587, 0.114])
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def values_of(image: Image.Image, reopen: Reopen) -> tuple[NDArray[Any], Floats | None]:
    """The values of an image that is not yet loaded, as (height, width, 1 or 3), and any opacity."""
    values = np.array(image)[..., None] if image.mode[0] in "IF" else _sixteen_bit_colour(image, reopen)
    if image.mode == "RGBA":
        return values[..., :-1], (values[..., -1:] / 65535).astype(np.float32)
    if "transparency" in image.info:
        return values, (values != image.info["transparency"]).any(axis=-1, keepdims=True).astype(np.float32)
    return values, None


def _sixteen_bit_colour(image: Any, reopen: Reopen) -> NDArray[np.uint16]:
    """Pillow keeps only each sample's high byte. Decoding in the other byte order gives the low one."""
    if image.tile[0].args == "LA;16B":  # It has no other order, but its four bytes fit in RGBA.
        image.tile = [tile._replace(args="RGBA") for tile in image.tile]
        return np.array(image).view(">u2").astype(np.uint16)
    if image.format == "PPM":
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B") for tile in image.tile]
    with reopen() as again:
        again.tile = [tile._replace(args=_swapped(tile.args)) for tile in image.tile]
        low = np.array(again)
    return np.asarray(np.array(image).astype(np.uint16) << 8 | low)


def _swapped(arguments: Any) -> Any:
    if isinstance(arguments, str):
        return arguments[:-1] + _OTHER_BYTE_ORDER[arguments[-1]]
    return (_swapped(arguments[0]), *arguments[1:])


def summary(values: NDArray[Any]) -> tuple[str, list[float]]:
    """The kind of the values, and the least, the greatest and a sample of the finite ones."""
    finite, kind = values[np.isfinite(values)], _kind(values)
    if not finite.size:
        return kind, []
    sample = finite[np.random.default_rng(0).integers(finite.size, size=_SAMPLED_PIXELS)]
    return kind, [float(finite.min()), float(finite.max()), *sample.astype(float).tolist()]


def conventional_white(kind: str, least: float, most: float) -> float | None:
    """1 for floats and 65,535 for integers, if the values use a fair part of that range and no more."""
    white = 1.0 if kind == "float" else 65535.0
    return white if least >= 0 and _DIM * white <= most <= white else None


def nominal_white(values: NDArray[Any]) -> float | None:
    """The value of white in an image that keeps its detail in 8 bits, or else None."""
    finite = values[np.isfinite(values)]
    white = 1.0 if _kind(values) == "float" else 65535.0
    least, most = float(finite.min(initial=0)), float(finite.max(initial=0))
    if conventional_white(_kind(values), least, most):
        return white
    levels = finite * (255 / white)  # A dark image that was widened from 8 bits loses nothing.
    is_exact = least >= 0 and most <= white and np.allclose(levels, levels.round(), 1e-6, 0)
    return white if is_exact else None


def _kind(values: NDArray[Any]) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def scaled(values: NDArray[Any], opacity: Floats | None, low: float, high: float, channels: int) -> Floats:
    """`low` becomes 0 and `high` 255. Beyond them the scale is logarithmic, to keep outliers moderate."""
    shares = np.nan_to_num((values.astype(np.float64) - low) / (high - low), nan=0, posinf=1, neginf=0)
    excess = shares - (inside := shares.clip(0, 1))
    shares = inside + np.copysign(np.log1p(np.abs(excess)), excess) if excess.any() else inside
    if opacity is not None:
        shares = shares * opacity + (1 - opacity)
    if shares.shape[-1] > channels:
        shares = shares @ _LUMA[:, None]
    return np.asarray(255 * shares, np.float32)
