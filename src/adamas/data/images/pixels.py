"""One image file as pixels. A decoding process loads only this, and no NumPy, so it starts quickly."""

import io
import os
import pickle
import re
import stat
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from PIL import ExifTags, Image

MAX_PIXELS = 80_000_000

# Chosen by content, not by suffix. Pillow knows others, of which some run a program, as EPS does.
_FORMATS = ("Png", "Jpeg", "Gif", "Bmp", "Ppm", "WebP", "Tiff", "Avif")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
# A JPEG is shrunk as it is decoded only while this many pixels are left across for each one wanted.
_DRAFT_MARGIN = 2
_SMALL_FILE = 1 << 15
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# By bit depth, colour type, compression, filter method and interlacing.
_PLAIN_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}
_IGNORED_PNG_CHUNKS = (b"IHDR", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"tIME", b"bKGD")
_SIXTEEN_BIT_SAMPLES = re.compile(r"(RGB[AX]?|[RGBA]|LA);16[BLN]")

Size = tuple[int, int]
"""Width, then height, as in Pillow."""
Scale = tuple[float, float, float | None]
"""The values that become 0 and 255, and the value of an 8-bit image's white, if that is known."""


class _RefusedError(Exception):
    pass


def serve() -> None:
    """Answer the parent's requests until it closes the pipe."""
    with suppress(EOFError):
        while True:
            answer = outcomes(*pickle.load(sys.stdin.buffer))
            sys.stdout.buffer.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            sys.stdout.buffer.flush()


def outcomes(function: str, paths: Sequence[str], arguments: tuple[Any, ...]) -> list[object]:
    """What `function` gives for each file, or the cause of its failure."""
    read: Any = {"read_pixels": read_pixels, "read_header": read_header, "read_values": read_values}[function]
    results = []
    for path in paths:
        try:
            results.append(read(path, *arguments))
        except Exception as error:  # Decoders raise nearly every kind for a damaged file.
            results.append(_cause(error))
    return results


def read_header(path: str) -> tuple[int, int, bool]:
    """The upright height and width, and whether the image is grey."""
    with _opened(path) as image:
        width, height = image.size[::-1] if _orientation(image) in _SIDEWAYS else image.size
        if image.mode in ("P", "PA") and image.palette:
            colours = image.getpalette() or []
            return height, width, colours[0::3] == colours[1::3] == colours[2::3]
        return height, width, Image.getmodebase(image.mode) == "L"


def read_values(path: str) -> tuple[str, list[float]]:
    """The kind of an image's values and a summary of them. An 8-bit image is not decoded."""
    with _opened(path, header_only=True) as image:
        if not _is_deep(image):
            return "8-bit", []
        from adamas.data.images import depth

        return depth.summary(depth.values_of(image, lambda: _opened(path))[0])


def read_pixels(path: str, size: Size, channels: int, resize: str, scale: Scale | str) -> bytes:
    """float32 values on a `Scale`, or bytes if `scale` is "nominal" or "per_file"."""
    mode = "L" if channels == 1 else "RGB"
    with _opened(path) as image:
        if scale != "per_file" and _is_deep(image):
            return _deep_pixels(path, image, size, channels, resize, scale)
        extent: tuple[float, float] = image.size
        if image.format in ("JPEG", "MPO"):
            extent = _draft(image, size[::-1] if _orientation(image) in _SIDEWAYS else size, mode)
        image.load()
        orientation = _orientation(image)
        image = _fitted(_eight_bit(image, mode), orientation, extent, size, resize)
        pixels = (image if image.mode == mode else image.convert(mode)).tobytes()
    return pixels if isinstance(scale, str) else _on_scale(pixels, *scale)


def _fitted(
    image: Image.Image, orientation: int, extent: tuple[float, float], size: Size, resize: str
) -> Image.Image:
    """Upright, and of the wanted size."""
    if orientation in _TURNS:
        # Turning moves a draft's partly filled last row and column, so they now count as whole.
        image = image.transpose(_TURNS[orientation])
        extent = image.size
    return image if extent == size else _resized(image, extent, size, resize)


def _is_deep(image: Any) -> bool:
    """Whether an image that is not yet loaded has more than 8 bits a sample."""
    if image.mode[0] in "IF":
        return True
    if image.format not in ("PNG", "TIFF", "PPM") or not image.tile:
        return False
    codec, _, _, arguments = image.tile[0]
    if codec == "ppm":
        return bool(image.mode == "RGB" and arguments[-1] > 255)
    return bool(_SIXTEEN_BIT_SAMPLES.fullmatch(arguments if isinstance(arguments, str) else arguments[0]))


def _deep_pixels(
    path: str, image: Image.Image, size: Size, channels: int, resize: str, scale: Scale | str
) -> bytes:
    import numpy as np

    from adamas.data.images import depth

    values, opacity = depth.values_of(image, lambda: _opened(path))
    low, high = (0.0, depth.nominal_white(values)) if isinstance(scale, str) else scale[:2]
    if high is None:
        raise _RefusedError(
            f"its values run from {np.nanmin(values):g} to {np.nanmax(values):g}, and no scale was learned "
            "for such images. Train on images like it, or save it with 8 bits"
        )
    planes = np.moveaxis(depth.scaled(values, opacity, low, high, channels), -1, 0)
    fitted = [
        _fitted(Image.fromarray(own), _orientation(image), own.shape[::-1], size, resize) for own in planes
    ]
    pixels = np.broadcast_to(np.stack([*map(np.asarray, fitted)], axis=-1), (size[1], size[0], channels))
    return (pixels.round().astype(np.uint8) if isinstance(scale, str) else pixels).tobytes()


def _on_scale(pixels: bytes, low: float, high: float, white: float | None) -> bytes:
    """An 8-bit image among deeper ones."""
    import numpy as np

    from adamas.data.images import depth

    if white is None:
        raise _RefusedError(
            f"it has 8 bits, but the training images had values from {low:g} to {high:g}. "
            "Save it at their depth"
        )
    values = np.frombuffer(pixels, np.uint8)[:, None] * (white / 255)
    return depth.scaled(values, None, low, high, 1).tobytes()


@contextmanager
def _opened(path: str, *, header_only: bool = False) -> Iterator[Image.Image]:
    status = os.stat(path)  # noqa: PTH116 (pathlib would add a tenth to a small file's time.)
    if not stat.S_ISREG(status.st_mode):
        raise _RefusedError("it is not a plain file")
    if not status.st_size:
        raise _RefusedError("the file is empty")
    with io.BufferedReader(io.FileIO(path), _SMALL_FILE) as file:
        start = file.peek(_SMALL_FILE)
        if header_only and start.startswith(_PNG_START) and start[24:29] in _PLAIN_PNG_MODES:
            yield Image.new(_PLAIN_PNG_MODES[start[24:29]], (0, 0))
            return
        if len(start) == status.st_size and (plain := _plain_png(start)):
            yield plain
            return
        for name in _FORMATS:
            if (opener := _opener(name)) and opener[1](start[:16]) is True:
                image = opener[0](file, "")
                break
        else:
            raise _RefusedError("it is not a JPEG, PNG, WebP, AVIF, GIF, BMP, TIFF or PNM file")
        if image.width * image.height > MAX_PIXELS:
            raise _RefusedError(
                f"it is {image.width:,} by {image.height:,} pixels, and the limit is {MAX_PIXELS:,} in all"
            )
        yield image


def _plain_png(content: bytes) -> Image.Image | None:
    """An intact 8-bit grey or RGB PNG with nothing in it that turns it or makes it transparent, or None.

    For a small file, Pillow's general parser takes longer than its decoder, so this goes straight to that.
    """
    if not content.startswith(_PNG_START) or (mode := _PLAIN_PNG_MODES.get(content[24:29])) is None:
        return None
    size, parts, at = struct.unpack_from(">II", content, 16), [], 8
    while (name := content[at + 4 : at + 8]) == b"IDAT" or name in _IGNORED_PNG_CHUNKS:
        end = at + 8 + int.from_bytes(content[at : at + 4])
        if zlib.crc32(content[at + 4 : end]).to_bytes(4) != content[end : end + 4]:
            return None
        if name == b"IDAT":
            parts.append(content[at + 8 : end])
        at = end + 4
    if name != b"IEND" or not 0 < size[0] * size[1] <= MAX_PIXELS:
        return None
    return Image.frombytes(mode, size, b"".join(parts), "zip", mode)


@cache
def _opener(name: str) -> Any:
    """A format's class and its test of the first bytes. `Image.open` would load every plugin to find them."""
    with suppress(ImportError):
        import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN.get(name.upper())


def _cause(error: Exception) -> str:
    if isinstance(error, _RefusedError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more pixels than the limit of {MAX_PIXELS:,}"
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    return f"the file is damaged or cut short ({str(error).rstrip('.') or type(error).__name__})"


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself.
    if image.format != "TIFF" and ("exif" in image.info or "xmp" in image.info):
        with suppress(Exception):  # Viewers show a picture with damaged EXIF as it is stored.
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _draft(image: Image.Image, size: Size, mode: str) -> tuple[float, float]:
    """Ask for a JPEG at a half, a quarter or an eighth if that is plenty. The picture's exact extent."""
    drafted = image.draft(mode, (size[0] * _DRAFT_MARGIN, size[1] * _DRAFT_MARGIN))
    return drafted[1][2:] if drafted else image.size


def _eight_bit(image: Image.Image, mode: str) -> Image.Image:
    """Opaque grey or RGB, which can be resized smoothly."""
    if image.mode[0] in "IF":
        return _narrowed(image)
    if image.has_transparency_data:
        front = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return image.convert("L") if image.mode != mode == "L" else image


def _narrowed(image: Image.Image) -> Image.Image:
    """The "per_file" scale. Pillow's own conversion clips at 255, turning most of a 16-bit image white."""
    import numpy as np

    values = np.array(image, np.float32)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        low, high = 0.0, 65535.0
    else:
        finite = np.isfinite(values)
        low, high = float(values.min(where=finite, initial=0)), float(values.max(where=finite, initial=1))
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = high
    scale = 255 / (high - low)
    values = np.nan_to_num(values, copy=False, nan=low, posinf=high, neginf=low) * scale - low * scale
    return Image.fromarray(values.round().astype(np.uint8))


def _resized(image: Image.Image, extent: tuple[float, float], size: Size, resize: str) -> Image.Image:
    width, height = extent
    scales = (size[0] / width, size[1] / height)
    inner, left, top = size, 0.0, 0.0
    if resize == "crop":
        left, top = (
            max(0, (whole - part / max(scales)) / 2) for whole, part in zip(extent, size, strict=True)
        )
    elif resize == "pad":
        inner = (max(1, round(width * min(scales))), max(1, round(height * min(scales))))
    image = image.resize(inner, Image.Resampling.BILINEAR, (left, top, width - left, height - top))
    if inner == size:
        return image
    padded = Image.new(image.mode, size)
    padded.paste(image, ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2))
    return padded
