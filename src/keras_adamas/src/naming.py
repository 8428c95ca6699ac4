"""Keras's scope of names, which also tells us where the call of a layer or an optimizer begins and ends."""

from typing import Any

from keras.src.backend.common.name_scope import name_scope as keras_name_scope

from keras_adamas.src import evaluation
from keras_adamas.src.errors import unsupported


class name_scope(keras_name_scope):  # noqa: N801 - Keras exports it under this name.
    """Puts a name before the paths of the variables that are made in a `with` block."""

    def __enter__(self) -> Any:
        if getattr(self.caller, "compute_dtype", None) == "float64":
            layer = f"the layer {self.name!r} ({type(self.caller).__name__})"
            raise unsupported(f"the type float64, which {layer} asks for", "Use float32.")
        self._deferring = evaluation.deferring()
        self._deferring.__enter__()
        return super().__enter__()

    def __exit__(self, error_type: type | None = None, *details: Any) -> None:
        super().__exit__(error_type, *details)
        self._deferring.__exit__(None, None, None)
        if error_type is None and self.caller is not None:
            evaluation.catch_up()
