"""Opening Keras's two containers: a zip of JSON and HDF5, or HDF5 with JSON in its attributes.

The file's first bytes, and not its suffix, tell which it is.
"""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from adamas.devices.base import require_on_host
from adamas.errors import AdamasError
from adamas.formats.keras.compatibility import MALFORMED_ERRORS, printable
from adamas.formats.keras.hdf5 import Hdf5File
from adamas.formats.native.model_file import MAX_FILE_BYTES

MAX_JSON_BYTES = 32 << 20
MAX_INFLATION = 100
"""The largest compression ratio of a zip's member that is larger than `_ALWAYS_ALLOWED_BYTES`."""
_ALWAYS_ALLOWED_BYTES = 32 << 20
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_WEIGHTS = "model.weights.h5"

Version = tuple[int, int]
"""The major and minor version of the Keras that wrote a file."""


@dataclass(frozen=True)
class KerasFile:
    """An open file of either kind."""

    model: Any
    """The JSON that describes the model."""
    compile_config: Any
    """The arguments of `compile`, or None."""
    version: Version
    backend: str | None
    weights: Hdf5File
    is_zip: bool


@contextmanager
def open_keras_file(path: Path) -> Iterator[KerasFile]:
    with path.open("rb") as file:
        start = file.read(8)
        size = file.seek(0, io.SEEK_END)
        if size > MAX_FILE_BYTES:
            raise AdamasError(f"its {size:,} bytes are past the limit of {MAX_FILE_BYTES >> 30} GiB.")
        if start.startswith(b"PK"):
            config, metadata, data = _read_members(file, size)
            model = _parse_json(config)
            about = _parse_json(metadata)
            with closing(Hdf5File(io.BytesIO(data), len(data))) as weights:
                version = _parse_version(about.get("keras_version"))
                yield KerasFile(model, model.get("compile_config"), version, None, weights, is_zip=True)
        elif start == _HDF5_SIGNATURE:
            with closing(Hdf5File(file, size)) as weights:
                yield _from_attributes(weights)
        else:
            fault = "it is neither a zip nor HDF5, as Keras's files are" if size >= 8 else "it is truncated"
            raise AdamasError(f"{fault}: its {size:,} bytes start with {start!r}.")


def _from_attributes(file: Hdf5File) -> KerasFile:
    if (model := file.text("model_config")) is None:
        raise AdamasError(
            "it describes no model. If save_weights wrote it, it holds only weights: in Keras, build the "
            'model, call load_weights, and then model.save("model.keras").'
        )
    compiled = file.text("training_config")
    version = _parse_version(file.text("keras_version"))
    return KerasFile(
        _parse_json(model),
        compiled and _parse_json(compiled),
        version,
        file.text("backend"),
        file,
        is_zip=False,
    )


def _read_members(file: BinaryIO, size: int) -> list[bytes]:
    limits = {"config.json": MAX_JSON_BYTES, "metadata.json": MAX_JSON_BYTES, _WEIGHTS: MAX_FILE_BYTES}
    try:
        with zipfile.ZipFile(file) as archive:
            if missing := sorted(limits.keys() - archive.namelist()):
                raise AdamasError(f"it is a zip, but lacks {' and '.join(missing)}, which model.save writes.")
            return [_read_member(archive, archive.getinfo(name), limits[name], size) for name in limits]
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, *MALFORMED_ERRORS) as error:
        raise AdamasError(f"it is truncated or damaged: as a zip, {printable(error)!r}.") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, max_bytes: int, zip_size: int) -> bytes:
    name, size = member.filename, member.file_size
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise AdamasError(f"its {name} is encrypted, or compressed by another method than deflate.")
    if size > max_bytes:
        raise AdamasError(f"its {name} of {size:,} bytes is past the limit of {max_bytes >> 20:,} MiB.")
    if size > max(_ALWAYS_ALLOWED_BYTES, MAX_INFLATION * min(member.compress_size, zip_size)):
        raise AdamasError(
            f"its {name} would inflate to {size:,} bytes, past the limit of {MAX_INFLATION} times its size."
        )
    require_on_host(2 * size, f"Reading its {name}", "Free some memory.")
    with archive.open(member) as stream:
        return stream.read(size)  # With no size, it would inflate all that is there, whatever was declared.


def _parse_version(text: object) -> Version:
    parsed = re.match(r"([23])\.(\d{1,3})\b", str(text))
    if not parsed:
        raise AdamasError(f"it must be from Keras 2 or 3, but gives its version as {text!r:.40}.")
    return int(parsed[1]), int(parsed[2])


def _parse_json(text: str | bytes) -> dict[str, Any]:
    if len(text) > MAX_JSON_BYTES:
        raise AdamasError(f"its JSON of {len(text):,} bytes is past the limit of {MAX_JSON_BYTES >> 20} MiB.")
    try:
        record = json.loads(text, object_hook=_unwrap)
    except MALFORMED_ERRORS as error:
        raise AdamasError(f"it is damaged: its description is not Keras's JSON ({error!s:.80}).") from None
    if not isinstance(record, dict):
        raise AdamasError("it is damaged: its description is not a JSON object.")
    return record


def _unwrap(record: dict[str, Any]) -> Any:
    """Return the plain form of a tuple, an array or a slice, which each Keras wraps in its own way."""
    match record:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": value}}:
            return value
        case {"type": "ndarray", "value": value}:
            return value
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": slice() as part}:
            return part
        case {"start": start, "stop": stop, "step": step} if len(record) == 3:
            return slice(start, stop, step)
    return record
