"""The base class that Keras gives all its layers."""

from typing import Any

from keras_adamas.src.layer_methods import replace_method


class BackendLayer:
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        replace_method(cls)
