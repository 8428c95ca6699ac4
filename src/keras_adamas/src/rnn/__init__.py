"""Recurrent layers. `cells` runs Keras's own cells as Adamas's recurrent ops, and `stepping` any other."""

from typing import Any, NoReturn

from keras_adamas.src.rnn.stepping import rnn

__all__ = ["bidirectional_gru", "bidirectional_lstm", "gru", "lstm", "rnn"]


def _decline(*_: Any, **__: Any) -> NoReturn:
    """Make Keras go on to the layer's `inner_loop`, which knows what its masked steps should give."""
    raise NotImplementedError


lstm = gru = bidirectional_lstm = bidirectional_gru = _decline
