"""The base class that Keras gives all its layers."""

from typing import Any

from adamas.errors import AdamasError

try:
    from keras_adamas.src.layer_methods import replace_method
except (ImportError, AttributeError) as error:  # Keras would swallow these, and do without the fused kernels.
    raise AdamasError(f"Adamas's back end cannot load its layers with this Keras: {error}") from error


class BackendLayer:
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        replace_method(cls)
