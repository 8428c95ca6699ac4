"""Turning a live Keras model into an Adamas `Model`, and exporting it that way.

`tracing` calls the model on one row, `batching` gives that graph any number of rows, and `network` names the
layers and weights, and checks the result against the model's own graph for a batch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras.src import tree
from keras.src.backend.common import KerasTensor

from adamas.errors import AdamasError
from keras_adamas.src.errors import unsupported
from keras_adamas.src.operands import convert_to_tensor

if TYPE_CHECKING:
    from adamas.model import Model

_SEED = 0  # Converting a model twice should give the same model.
_UNNAMED = "keras_tensor"


class Convertible:
    """What a Keras model gains on this back end."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Keras's `Model.export` knows only its built-in back ends, and has no hook for others."""
        super().__init_subclass__(**options)
        if cls.__module__ == "keras.src.models.model":
            cls.export = _exporting_through_adamas(vars(cls)["export"])  # type: ignore[attr-defined]

    def to_adamas(self, example: Any = None, *, device: str = "auto") -> Model:
        """Return an Adamas model that predicts as this one does, with a copy of its weights.

        Args:
            example: A batch of inputs, or `keras.Input`s, of which only the shapes and types count. It is
                needed if a length is None, or if the model has not been called yet.
            device: Where to put the new model, as for `adamas.Model`.

        Example:
            >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
            >>> model.to_adamas().export("model.c")
        """
        from adamas.devices.choice import open_device
        from adamas.model import Model
        from adamas.training.model_state import ModelState
        from keras_adamas.src.conversion.network import converted

        try:
            network, arrays = converted(self, _input_specs(self, example))
        except AdamasError as error:
            raise AdamasError(f"Cannot convert the model {self.name!r}. {error}") from None  # type: ignore[attr-defined]
        state = ModelState(network, _SEED, open_device(device), arrays)
        state.provenance.imported_layers = frozenset(network.layer_names)
        state.provenance.is_pretrained = True
        return Model.__new__(Model)._set_state(state, device)


def _input_specs(model: Any, example: Any) -> Any:
    """Return the structure of the model's inputs, with a shape, a type and perhaps a name for each."""
    from keras.src.export.export_utils import get_input_signature

    if not model.built:
        raise AdamasError("It has no weights yet. Call it, or train it, first.")
    try:
        own = get_input_signature(model)[0]
    except (ValueError, AttributeError):
        own = None
    if example is None and own is None:
        raise AdamasError("The shapes of its inputs are not known. Give to_adamas a batch of inputs.")
    specs = own if example is None else tree.map_structure(_spec, example)
    for spec in tree.flatten(specs):
        if not spec.shape or None in spec.shape[1:]:
            raise AdamasError(
                f"An input has the shape {spec.shape}, but it needs rows, and every other length must be "
                "known. Give to_adamas a batch of inputs with the lengths that you want."
            )
    declared = getattr(model, "inputs", None)
    return (
        specs
        if specs is own or isinstance(specs, dict) or not declared
        else _as_declared(specs, declared, own)
    )


def _as_declared(specs: Any, declared: list[KerasTensor], structure: Any) -> Any:
    """Give an example the names and types of a functional model's inputs, as `predict` does."""
    given = tree.flatten(specs)
    if [x.ndim for x in given] != [x.ndim for x in declared]:
        shapes = (" and ".join(str(x.shape) for x in each) for each in (declared, given))
        raise AdamasError("It takes batches of {}, but the example has {}.".format(*shapes))
    named = [
        KerasTensor(x.shape, own.dtype, name=own.name if x.name == _UNNAMED else x.name)
        for x, own in zip(given, declared, strict=True)
    ]
    return tree.pack_sequence_as(structure, named)


def _spec(x: Any) -> KerasTensor:
    if isinstance(x, int | float):
        raise AdamasError("An example holds arrays, and not lists of numbers. Convert them with np.array.")
    x = x if hasattr(x, "name") and hasattr(x, "shape") else convert_to_tensor(x)
    return KerasTensor(x.shape, x.dtype or "float32", name=getattr(x, "name", None) or _UNNAMED)


def _exporting_through_adamas(keras_export: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(keras_export)
    def export(
        self: Convertible,
        filepath: str | Path,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **options: Any,
    ) -> None:
        from keras.src.utils.io_utils import print_msg

        if format in ("tf_saved_model", "openvino"):
            raise unsupported(f"exporting to {format!r}", 'Use format="onnx", or export model.to_adamas().')
        if format != "onnx":  # Keras refuses each of the others itself.
            return keras_export(self, filepath, format, verbose, input_signature, **options)
        if given := [name for name, setting in options.items() if setting is not None]:
            raise unsupported(f"the option {given[0]} of export")
        if Path(filepath).suffix.lower() != ".onnx":
            raise AdamasError(f"The name of an ONNX file must end in .onnx, but is {str(filepath)!r}.")
        if input_signature is not None and len(input_signature) != 1:
            raise AdamasError("input_signature is a list of one item, which describes all the inputs.")
        self.to_adamas(input_signature and input_signature[0], device="cpu").export(filepath)
        if verbose or verbose is None:
            print_msg(f"Saved artifact at '{filepath}'.")
        return None

    return export
