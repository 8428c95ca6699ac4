"""Other tools' formats, which are told by a file's suffix. Each is imported only when it is used."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from adamas.arguments import whole
from adamas.destinations import as_path, check_writable
from adamas.errors import AdamasError, failing_to
from adamas.extras import require
from adamas.formats.lengths import with_length
from adamas.formats.native.model_file import Contents, starts_as_one

# For each suffix, the module, and the package that it needs.
READERS = {
    ".h5": ("keras", "h5py"),
    ".hdf5": ("keras", "h5py"),
    ".keras": ("keras", "h5py"),
    ".onnx": ("onnx.reader", "onnx"),
}
WRITERS = {".c": ("c", "numpy"), ".onnx": ("onnx.writer", "onnx")}


def is_model(path: Path) -> bool:
    """Of any format."""
    return path.suffix.lower() in (".safetensors", *READERS) or starts_as_one(path)


def read(given: object) -> Contents | None:
    """None if it is not another tool's."""
    path = as_path(given, "a model file")
    if (suffix := path.suffix.lower()) not in READERS:
        return None
    with failing_to(f"load {path}"):
        if not path.is_file() or starts_as_one(path):
            return None
        module, package = READERS[suffix]
        require(package, f"a {suffix} file")
        contents: Contents = import_module(f"adamas.formats.{module}").read(path)
        return contents


def output_labels(contents: Contents) -> tuple[list[Any], list[Any]]:
    """A label for each output, and then the one that has no output, if one number scores two classes."""
    labels = list(contents.preprocessing.labels or ())
    spare = max(len(labels) - contents.network.outputs[0].value.size, 0)
    return labels[spare:], labels[:spare]


def write(
    given: object, contents: Contents, with_pipeline: bool, length: int | None = None, overwrite: bool = False
) -> list[Path]:
    """Gives the files that it made. Unless `overwrite` is set, it replaces only files of the same kind."""
    path = as_path(given, "a file to export to")
    check_writable(path, "model.onnx")
    with failing_to(f"export to {path}"):
        if (suffix := path.suffix.lower()) not in WRITERS:
            raise AdamasError("the name must end in .onnx or .c. Adamas's own files are written by save.")
        module, package = WRITERS[suffix]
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
            contents = replace(contents, network=with_length(contents.network, whole("length", length)))
        return list(writer.write(path, contents, with_pipeline))
