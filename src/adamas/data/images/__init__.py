"""Image files: listing them, and decoding them in parallel."""

from adamas.data.images.decoding import Resize, decode, probe
from adamas.data.images.folders import is_images, read_images

__all__ = ["Resize", "decode", "is_images", "probe", "read_images"]
