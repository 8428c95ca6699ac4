"""Recurrent layers."""

from keras_adamas.src.errors import missing_ops

__getattr__ = missing_ops(__name__)
