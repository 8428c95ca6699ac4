"""`adamas export`."""

from pathlib import Path
from typing import Annotated

import typer

from adamas.cli.options import flag
from adamas.cli.terminal import tell
from adamas.errors import AdamasError


def export(
    model: Annotated[
        Path, typer.Argument(help="A .safetensors, .keras, .h5 or .onnx file.", metavar="MODEL")
    ],
    out: Annotated[Path, typer.Argument(help="The .onnx, .c or .safetensors file to write.", metavar="OUT")],
    preprocessing: Annotated[bool, flag("Whether to include the model's pipeline.")] = True,
    length: Annotated[int | None, flag("The length to give a time axis of None.", min=1)] = None,
    jacobian: Annotated[bool, flag("Add a function for the Jacobian to a .c file.", "--jacobian")] = False,
    overwrite: Annotated[
        bool, flag("Replace OUT even if it is MODEL, or another kind of file.", "--overwrite")
    ] = False,
) -> None:
    """Convert a model to ONNX, to plain C, or to Adamas's own file."""
    from adamas.destinations import is_same_file
    from adamas.formats import foreign
    from adamas.formats.native import model_file
    from adamas.training import storage
    from adamas.training.checkpoints.overwriting import model_destination

    if is_same_file(model, out) and not overwrite:
        raise AdamasError(f"{out} is the model itself. Choose another name, or replace it with --overwrite.")
    is_native = out.suffix.lower() == ".safetensors"
    if not is_native and out.suffix.lower() not in (".onnx", ".c"):
        raise AdamasError(f"Cannot export to {out}: the name must end in .onnx, .c or .safetensors.")
    if is_native and (length or not preprocessing):
        raise AdamasError(f"{'--length' if length else '--no-preprocessing'} is for .onnx and .c files.")
    if is_native and jacobian:
        raise AdamasError("--jacobian is for .c files.")
    contents, _ = storage.read(model)
    if is_native:
        model_file.write(model_destination(out, overwrite), contents)
        written = [out]
    else:
        written = foreign.write(out, contents, preprocessing, length, overwrite, with_jacobian=jacobian)
    tell(f"Wrote {', '.join(map(str, written))}.")
