"""Importing and exporting other tools' formats, chosen by a file's suffix.

A reader module has `read(path) -> Contents`. A writer module has `check_destination(path, overwrite)` and
`write(path, contents, with_pipeline)`. Each is imported only when it is used.
"""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from adamas.arguments import whole_number
from adamas.destinations import as_path, check_writable
from adamas.errors import AdamasError, failing_to
from adamas.extras import require
from adamas.formats.lengths import with_length
from adamas.formats.native.model_file import Contents, has_model_header

# For each suffix, the module under `adamas.formats`, and the package that it needs.
_READERS = {
    ".h5": ("keras", "h5py"),
    ".hdf5": ("keras", "h5py"),
    ".keras": ("keras", "h5py"),
    ".onnx": ("onnx.reader", "onnx"),
}
_WRITERS = {".c": ("c", "numpy"), ".onnx": ("onnx.writer", "onnx")}


def is_model(path: Path) -> bool:
    """Return whether `path` names a model in any format that `load` reads."""
    return path.suffix.lower() in (".safetensors", *_READERS) or has_model_header(path)


def read(source: object) -> Contents | None:
    """Import a Keras or ONNX file. Return None for any other path, which is left to the native reader."""
    path = as_path(source, "a model file")
    if (suffix := path.suffix.lower()) not in _READERS:
        return None
    with failing_to(f"load {path}"):
        if not path.is_file() or has_model_header(path):
            return None
        module, package = _READERS[suffix]
        require(package, f"a {suffix} file")
        contents: Contents = import_module(f"adamas.formats.{module}").read(path)
        return contents


def write(
    target: object,
    contents: Contents,
    with_pipeline: bool,
    length: int | None = None,
    overwrite: bool = False,
    *,
    with_jacobian: bool = False,
) -> list[Path]:
    """Export a model, and return the files that were written.

    `length` fixes the length of an input of any length. Unless `overwrite` is set, an existing file is
    replaced only if it is of the same kind.
    """
    path = as_path(target, "a file to export to")
    check_writable(path, "model.onnx")
    with failing_to(f"export to {path}"):
        if (suffix := path.suffix.lower()) not in _WRITERS:
            raise AdamasError("the name must end in .onnx or .c. Adamas's own files are written by save.")
        if with_jacobian and suffix != ".c":
            raise AdamasError("only C has a Jacobian. End the name in .c, or leave jacobian out.")
        module, package = _WRITERS[suffix]
        require(package, f"a {suffix} file")
    writer = import_module(f"adamas.formats.{module}")
    writer.check_destination(path, overwrite)
    with failing_to(f"export to {path}"):
        if length is not None:
            if with_pipeline and contents.preprocessing.record is not None:
                raise AdamasError(
                    "its pipeline sets the length. Leave length out, or export the bare network with "
                    "preprocessing=False (--no-preprocessing)."
                )
            contents = replace(
                contents, network=with_length(contents.network, whole_number("length", length))
            )
        options = {"with_jacobian": True} if with_jacobian else {}
        return list(writer.write(path, contents, with_pipeline, **options))
