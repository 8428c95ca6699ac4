"""The methods of Keras's own layers that this back end replaces, so that they reach Adamas's fused kernels.

Keras tells a back end too little in these places. It spells attention out whenever there is dropout, and it
does not say what a recurrent layer's masked steps should give. A replacement returns None for a case that it
does not cover, and Keras's method then runs.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from keras_adamas.src.ops.nn.attention import compute_attention
from keras_adamas.src.rnn.cells import inner_loop

_REPLACEMENTS: dict[str, tuple[str, Callable[..., Any]]] = {
    **dict.fromkeys(
        ("MultiHeadAttention", "GroupedQueryAttention"), ("_compute_attention", compute_attention)
    ),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), ("inner_loop", inner_loop)),
}


def use_fused_kernels(layer_class: type) -> None:
    """Replace the method of a class that has just been defined, if it is one of these layers."""
    if layer_class.__name__ not in _REPLACEMENTS or not layer_class.__module__.startswith("keras.src."):
        return
    name, replacement = _REPLACEMENTS[layer_class.__name__]
    original = getattr(layer_class, name)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        results = replacement(*args, **kwargs)
        return original(*args, **kwargs) if results is None else results

    setattr(layer_class, name, method)
