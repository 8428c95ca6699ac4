"""Decoding one image file, as a worker process does.

So that a worker starts quickly, NumPy is imported only for an image of more than 8 bits a sample (a "deep"
one).
"""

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

# A format is chosen by content, not by suffix. Pillow knows others, but some, such as EPS, run a program.
_FORMATS = ("Png", "Jpeg", "Gif", "Bmp", "Ppm", "WebP", "Tiff", "Avif")
# By EXIF orientation.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
# A JPEG may be shrunk as it is decoded, but to no less than this many times the wanted size.
_DRAFT_MARGIN = 2
_SMALL_FILE_BYTES = 1 << 15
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
    """A file is not read, for the reason that the message gives."""


def serve() -> None:
    """Answer the parent's requests until it closes the pipe."""
    with suppress(EOFError):
        while True:
            answer = read_each(*pickle.load(sys.stdin.buffer))
            sys.stdout.buffer.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            sys.stdout.buffer.flush()


def read_each(function: str, paths: Sequence[str], arguments: tuple[Any, ...]) -> list[object]:
    """Return the result of the named function for each file, or else a string that says why it failed."""
    read: Any = {"read_pixels": read_pixels, "read_header": read_header, "read_values": read_values}[function]
    results = []
    for path in paths:
        try:
            results.append(read(path, *arguments))
        except Exception as error:  # Decoders raise nearly every type of error for a damaged file.
            results.append(_describe_failure(error))
    return results


def read_header(path: str) -> tuple[int, int, bool]:
    """Return the upright height and width, and whether the image is grey."""
    with _open_image(path) as image:
        width, height = image.size[::-1] if _orientation(image) in _SIDEWAYS_ORIENTATIONS else image.size
        if image.mode in ("P", "PA") and image.palette:
            colours = image.getpalette() or []
            return height, width, colours[0::3] == colours[1::3] == colours[2::3]
        return height, width, Image.getmodebase(image.mode) == "L"


def read_values(path: str) -> tuple[str, list[float]]:
    """Return what `depth.summarize` does for a deep image. An 8-bit image is not decoded."""
    with _open_image(path, header_only=True) as image:
        if not _is_deep(image):
            return "8-bit", []
        from adamas.data.images import depth

        return depth.summarize(depth.read_values(image, lambda: _open_image(path))[0])


def read_pixels(path: str, size: Size, channels: int, resize: str, scale: Scale | str) -> bytes:
    """Return the upright, resized pixels: float32 on a `Scale`, or uint8 for "nominal" and "per_file"."""
    mode = "L" if channels == 1 else "RGB"
    with _open_image(path) as image:
        if scale != "per_file" and _is_deep(image):
            return _read_deep_pixels(path, image, size, channels, resize, scale)
        extent: tuple[float, float] = image.size
        if image.format in ("JPEG", "MPO"):
            is_sideways = _orientation(image) in _SIDEWAYS_ORIENTATIONS
            extent = _draft(image, size[::-1] if is_sideways else size, mode)
        image.load()
        orientation = _orientation(image)
        image = _orient_and_resize(_to_opaque_eight_bit(image, mode), orientation, extent, size, resize)
        pixels = (image if image.mode == mode else image.convert(mode)).tobytes()
    return pixels if isinstance(scale, str) else _eight_bit_on_scale(pixels, *scale)


def _orient_and_resize(
    image: Image.Image, orientation: int, extent: tuple[float, float], size: Size, resize: str
) -> Image.Image:
    """Turn an image upright, and resize it. `extent` is its exact size, which may be fractional."""
    if orientation in _TRANSPOSITIONS:
        # Turning moves a draft's partly filled last row and column, so they count as whole.
        image = image.transpose(_TRANSPOSITIONS[orientation])
        extent = image.size
    return image if extent == size else _resize(image, extent, size, resize)


def _is_deep(image: Any) -> bool:
    """Return whether an image that is not yet loaded has more than 8 bits a sample."""
    if image.mode[0] in "IF":
        return True
    if image.format not in ("PNG", "TIFF", "PPM") or not image.tile:
        return False
    codec, _, _, arguments = image.tile[0]
    if codec == "ppm":
        return bool(image.mode == "RGB" and arguments[-1] > 255)
    return bool(_SIXTEEN_BIT_SAMPLES.fullmatch(arguments if isinstance(arguments, str) else arguments[0]))


def _read_deep_pixels(
    path: str, image: Image.Image, size: Size, channels: int, resize: str, scale: Scale | str
) -> bytes:
    import numpy as np

    from adamas.data.images import depth

    values, opacity = depth.read_values(image, lambda: _open_image(path))
    low, high = (0.0, depth.nominal_white(values)) if isinstance(scale, str) else scale[:2]
    if high is None:
        raise _RefusedError(
            f"its values run from {np.nanmin(values):g} to {np.nanmax(values):g}, and no scale was learned "
            "for such images. Train on images like it, or save it with 8 bits"
        )
    planes = np.moveaxis(depth.scale_values(values, opacity, low, high, channels), -1, 0)
    orientation = _orientation(image)
    resized = [
        _orient_and_resize(Image.fromarray(plane), orientation, plane.shape[::-1], size, resize)
        for plane in planes
    ]
    pixels = np.broadcast_to(np.stack([*map(np.asarray, resized)], axis=-1), (size[1], size[0], channels))
    return (pixels.round().astype(np.uint8) if isinstance(scale, str) else pixels).tobytes()


def _eight_bit_on_scale(pixels: bytes, low: float, high: float, white: float | None) -> bytes:
    """Put an 8-bit image on the scale that was learned from deep ones."""
    import numpy as np

    from adamas.data.images import depth

    if white is None:
        raise _RefusedError(
            f"it has 8 bits, but the training images had values from {low:g} to {high:g}. "
            "Save it at their depth"
        )
    values = np.frombuffer(pixels, np.uint8)[:, None] * (white / 255)
    return depth.scale_values(values, None, low, high, 1).tobytes()


@contextmanager
def _open_image(path: str, *, header_only: bool = False) -> Iterator[Image.Image]:
    """Open an image without loading it. With `header_only`, a plain PNG gives an empty image of its mode."""
    status = os.stat(path)  # noqa: PTH116 (pathlib would add a tenth to a small file's time.)
    if not stat.S_ISREG(status.st_mode):
        raise _RefusedError("it is not a plain file")
    if not status.st_size:
        raise _RefusedError("the file is empty")
    with io.BufferedReader(io.FileIO(path), _SMALL_FILE_BYTES) as file:
        start = file.peek(_SMALL_FILE_BYTES)
        if header_only and start.startswith(_PNG_START) and start[24:29] in _PLAIN_PNG_MODES:
            yield Image.new(_PLAIN_PNG_MODES[start[24:29]], (0, 0))
            return
        if len(start) == status.st_size and (plain := _decode_plain_png(start)):
            yield plain
            return
        image = _find_format(start[:16])(file, "")
        if image.width * image.height > MAX_PIXELS:
            raise _RefusedError(
                f"it is {image.width:,} by {image.height:,} pixels, and the limit is {MAX_PIXELS:,} in all"
            )
        yield image


def _decode_plain_png(content: bytes) -> Image.Image | None:
    """Decode an intact 8-bit grey or RGB PNG with no orientation or transparency. Otherwise return None.

    For a small file, Pillow's general parser takes longer than its decoder, so this calls only the decoder.
    """
    if not content.startswith(_PNG_START) or (mode := _PLAIN_PNG_MODES.get(content[24:29])) is None:
        return None
    size = struct.unpack_from(">II", content, 16)
    parts = []
    at = 8  # Each chunk is a length, a name, the data and a checksum.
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


def _find_format(start: bytes) -> Any:
    """Return Pillow's class for a file that starts so. `Image.open` would load every plugin to find it."""
    for name in _FORMATS:
        if plugin := _load_plugin(name):
            image_class, accepts = plugin
            if accepts(start) is True:  # A string would say that Pillow was built without the format.
                return image_class
    raise _RefusedError("it is not a JPEG, PNG, WebP, AVIF, GIF, BMP, TIFF or PNM file")


@cache
def _load_plugin(name: str) -> Any:
    with suppress(ImportError):
        import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN.get(name.upper())


def _describe_failure(error: Exception) -> str:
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
    """Return the EXIF orientation that is still to be applied. Pillow applies a TIFF's itself."""
    if image.format != "TIFF" and ("exif" in image.info or "xmp" in image.info):
        with suppress(Exception):  # Viewers show a picture with damaged EXIF as it is stored.
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _draft(image: Image.Image, size: Size, mode: str) -> tuple[float, float]:
    """Have a JPEG decoded at a half, a quarter or an eighth of its size if that is enough.

    Return the picture's exact size at that scale.
    """
    drafted = image.draft(mode, (size[0] * _DRAFT_MARGIN, size[1] * _DRAFT_MARGIN))
    return drafted[1][2:] if drafted else image.size


def _to_opaque_eight_bit(image: Image.Image, mode: str) -> Image.Image:
    """Convert to grey or RGB on a white background, which can be resized smoothly."""
    if image.mode[0] in "IF":
        return _scale_by_own_range(image)
    if image.has_transparency_data:
        front = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return image.convert("L") if mode == "L" and image.mode != "L" else image


def _scale_by_own_range(image: Image.Image) -> Image.Image:
    """Convert to 8 bits on the "per_file" scale. Pillow's own conversion would clip at 255."""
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


def _resize(image: Image.Image, extent: tuple[float, float], size: Size, resize: str) -> Image.Image:
    """Resize the part of an image that `extent` covers, in the way that `resize` names."""
    width, height = extent
    scales = (size[0] / width, size[1] / height)
    inner = size
    left = top = 0.0
    if resize == "crop":
        left = max(0, (width - size[0] / max(scales)) / 2)
        top = max(0, (height - size[1] / max(scales)) / 2)
    elif resize == "pad":
        inner = (max(1, round(width * min(scales))), max(1, round(height * min(scales))))
    image = image.resize(inner, Image.Resampling.BILINEAR, (left, top, width - left, height - top))
    if inner == size:
        return image
    padded = Image.new(image.mode, size)
    padded.paste(image, ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2))
    return padded
