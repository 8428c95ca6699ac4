"""The methods of Keras's own layers that this back end replaces, where ops alone tell it too little.

| layers | what Keras's method does |
|---|---|
| attention | It stores all the scores whenever there is dropout, or more than one axis. |
| recurrent | It does not tell a back end's `lstm` or `gru` what masked steps should give. |
| TimeDistributed | It calls its layer once for each step. |
| RandomCrop, AugMix | It reads random numbers in Python, so the step could not be traced. |
| Equalization | It builds several ops for each of 256 bins. |

A replacement returns None for a case that it does not cover, and Keras's method then runs.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from keras_adamas.src.ops.image.layers import histogram, is_traced, random_crop
from keras_adamas.src.ops.nn.attention import compute_attention
from keras_adamas.src.rnn.cells import inner_loop
from keras_adamas.src.rnn.time_distributed import call_on_all_steps

_REPLACEMENTS: dict[str, tuple[str, Callable[..., Any]]] = {
    **dict.fromkeys(
        ("MultiHeadAttention", "GroupedQueryAttention"), ("_compute_attention", compute_attention)
    ),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), ("inner_loop", inner_loop)),
    "TimeDistributed": ("call", call_on_all_steps),
    "RandomCrop": ("_random_crop", random_crop),
    "AugMix": ("_is_tracing", is_traced),
    "Equalization": ("_custom_histogram_fixed_width", histogram),
}


def replace_method(layer_class: type) -> None:
    """Replace the method of a class that has just been defined, if it is one of these layers."""
    if layer_class.__name__ not in _REPLACEMENTS or not layer_class.__module__.startswith("keras.src."):
        return
    name, replacement = _REPLACEMENTS[layer_class.__name__]
    if (original := getattr(layer_class, name, None)) is None:  # Another version of Keras may lack it.
        return

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        results = replacement(*args, **kwargs)
        return original(*args, **kwargs) if results is None else results

    setattr(layer_class, name, method)
