"""Reading and scaling the values of images with more than 8 bits a sample."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]
Reopen = Callable[[], AbstractContextManager[Any]]
"""A function that opens the same image file again."""

_MIN_SHARE_OF_WHITE = 1 / 16
"""Values that all lie below this share of white are measurements, such as a 12-bit sensor's counts."""
_SAMPLED_PIXELS = 256
_LUMA = np.array([0.299, 0.587, 0.114])
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_values(image: Image.Image, reopen: Reopen) -> tuple[NDArray[Any], Floats | None]:
    """Return an unloaded image's values, of shape (height, width, 1 or 3), and its opacity or None."""
    values = np.array(image)[..., None] if image.mode[0] in "IF" else _read_sixteen_bit_colour(image, reopen)
    if image.mode == "RGBA":
        return values[..., :-1], (values[..., -1:] / 65535).astype(np.float32)
    if "transparency" in image.info:
        return values, (values != image.info["transparency"]).any(axis=-1, keepdims=True).astype(np.float32)
    return values, None


def _read_sixteen_bit_colour(image: Any, reopen: Reopen) -> NDArray[np.uint16]:
    """Decode twice, since Pillow keeps only each sample's high byte. The other byte order gives the low."""
    if image.tile[0].args == "LA;16B":  # Pillow has no other order for this, but its four bytes fit in RGBA.
        image.tile = [tile._replace(args="RGBA") for tile in image.tile]
        return np.array(image).view(">u2").astype(np.uint16)
    if image.format == "PPM":
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B") for tile in image.tile]
    with reopen() as again:
        again.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in image.tile]
        low = np.array(again)
    return np.asarray(np.array(image).astype(np.uint16) << 8 | low)


def _swap_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, str):
        return arguments[:-1] + _OTHER_BYTE_ORDER[arguments[-1]]
    return (_swap_byte_order(arguments[0]), *arguments[1:])


def summarize(values: NDArray[Any]) -> tuple[str, list[float]]:
    """Return "integer" or "float", and a list of the least, the greatest and a sample of finite values."""
    finite, kind = values[np.isfinite(values)], _kind(values)
    if not finite.size:
        return kind, []
    sample = finite[np.random.default_rng(0).integers(finite.size, size=_SAMPLED_PIXELS)]
    return kind, [float(finite.min()), float(finite.max()), *sample.astype(float).tolist()]


def conventional_white(kind: str, least: float, most: float) -> float | None:
    """Return 1 for floats and 65,535 for integers, or None unless the values suit that range."""
    white = 1.0 if kind == "float" else 65535.0
    return white if least >= 0 and _MIN_SHARE_OF_WHITE * white <= most <= white else None


def nominal_white(values: NDArray[Any]) -> float | None:
    """Return the conventional value of white, or None if the image would lose its detail in 8 bits."""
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


def scale_values(
    values: NDArray[Any], opacity: Floats | None, low: float, high: float, channels: int
) -> Floats:
    """Map `low` to 0 and `high` to 255. Beyond them the scale is logarithmic, to keep outliers moderate."""
    levels = np.nan_to_num((values.astype(np.float64) - low) / (high - low), nan=0, posinf=1, neginf=0)
    inside = levels.clip(0, 1)
    excess = levels - inside
    levels = inside + np.copysign(np.log1p(np.abs(excess)), excess) if excess.any() else inside
    if opacity is not None:
        levels = levels * opacity + (1 - opacity)  # The background is white.
    if levels.shape[-1] > channels:
        levels = levels @ _LUMA[:, None]
    return np.asarray(255 * levels, np.float32)
