"""The base class that Keras gives all its layers."""

from typing import Any

from keras_adamas.src.fused_layers import use_fused_kernels


class BackendLayer:
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        use_fused_kernels(cls)
