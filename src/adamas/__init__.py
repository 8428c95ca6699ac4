"""Deep learning that compiles a network, for its exact shapes, into fused native code.

The names in `__all__` are the public interface. Every submodule but `data` is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from adamas._version import __version__

if TYPE_CHECKING:
    from adamas import data
    from adamas.arrays.products import matmul
    from adamas.arrays.tensors import Tensor, tensor
    from adamas.arrays.tracing import grad, jit
    from adamas.data import datasets
    from adamas.errors import AdamasError, DataWarning, DivergenceError
    from adamas.graph import ops
    from adamas.model import Model, Sequential, load
    from adamas.nn.augmentation import RandomFlip, RandomTranslation
    from adamas.nn.convolution import Conv1D, Conv2D, DepthwiseConv2D, ZeroPadding1D, ZeroPadding2D
    from adamas.nn.core import Activation, Dense, Flatten, Lambda, LeakyReLU, ReLU, Rescaling, Reshape
    from adamas.nn.layer import Input, Layer
    from adamas.nn.merging import Add, Concatenate, Multiply
    from adamas.nn.noise import Dropout, GaussianDropout
    from adamas.nn.normalization import BatchNormalization, LayerNormalization
    from adamas.nn.optimizers import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
    from adamas.nn.pooling import (
        AveragePooling1D,
        AveragePooling2D,
        GlobalAveragePooling1D,
        GlobalAveragePooling2D,
        GlobalMaxPooling1D,
        GlobalMaxPooling2D,
        MaxPooling1D,
        MaxPooling2D,
    )
    from adamas.nn.recurrent import GRU, LSTM, Bidirectional, SimpleRNN
    from adamas.nn.schedules import CosineDecay, ExponentialDecay, InverseTimeDecay, PiecewiseConstantDecay
    from adamas.nn.sequences import Embedding, Masking
    from adamas.ranks.world import rank
    from adamas.training.callbacks import Callback, EarlyStopping, ModelCheckpoint, ReduceLROnPlateau

__all__ = [
    "GRU",
    "LSTM",
    "SGD",
    "Activation",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "AdamasError",
    "Add",
    "AveragePooling1D",
    "AveragePooling2D",
    "BatchNormalization",
    "Bidirectional",
    "Callback",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "CosineDecay",
    "DataWarning",
    "Dense",
    "DepthwiseConv2D",
    "DivergenceError",
    "Dropout",
    "EarlyStopping",
    "Embedding",
    "ExponentialDecay",
    "Flatten",
    "GaussianDropout",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "Input",
    "InverseTimeDecay",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Masking",
    "MaxPooling1D",
    "MaxPooling2D",
    "Model",
    "ModelCheckpoint",
    "Multiply",
    "PiecewiseConstantDecay",
    "RMSprop",
    "RandomFlip",
    "RandomTranslation",
    "ReLU",
    "ReduceLROnPlateau",
    "Rescaling",
    "Reshape",
    "Sequential",
    "SimpleRNN",
    "Tensor",
    "ZeroPadding1D",
    "ZeroPadding2D",
    "__version__",
    "data",
    "datasets",
    "grad",
    "jit",
    "load",
    "matmul",
    "ops",
    "rank",
    "tensor",
]

# Each name is imported on first use, so that `import adamas` and `adamas --help` do not wait for NumPy.
_HOMES = {
    "arrays.products": ["matmul"],
    "arrays.tensors": ["Tensor", "tensor"],
    "arrays.tracing": ["grad", "jit"],
    "data": ["data"],
    "data.datasets": ["datasets"],
    "errors": ["AdamasError", "DataWarning", "DivergenceError"],
    "graph.ops": ["ops"],
    "ranks.world": ["rank"],
    "model": ["Model", "Sequential", "load"],
    "nn.augmentation": ["RandomFlip", "RandomTranslation"],
    "nn.convolution": ["Conv1D", "Conv2D", "DepthwiseConv2D", "ZeroPadding1D", "ZeroPadding2D"],
    "nn.core": ["Activation", "Dense", "Flatten", "Lambda", "LeakyReLU", "ReLU", "Rescaling", "Reshape"],
    "nn.merging": ["Add", "Concatenate", "Multiply"],
    "nn.noise": ["Dropout", "GaussianDropout"],
    "nn.normalization": ["BatchNormalization", "LayerNormalization"],
    "nn.pooling": [
        "AveragePooling1D",
        "AveragePooling2D",
        "GlobalAveragePooling1D",
        "GlobalAveragePooling2D",
        "GlobalMaxPooling1D",
        "GlobalMaxPooling2D",
        "MaxPooling1D",
        "MaxPooling2D",
    ],
    "nn.recurrent": ["GRU", "LSTM", "Bidirectional", "SimpleRNN"],
    "nn.sequences": ["Embedding", "Masking"],
    "nn.layer": ["Input", "Layer"],
    "nn.optimizers": ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "RMSprop"],
    "nn.schedules": ["CosineDecay", "ExponentialDecay", "InverseTimeDecay", "PiecewiseConstantDecay"],
    "training.callbacks": ["Callback", "EarlyStopping", "ModelCheckpoint", "ReduceLROnPlateau"],
}

import_module("adamas.data.forks")  # It must see every fork, even one that comes before any table is used.


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Else a type checker would take every name for valid.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                module = import_module(f"adamas.{home}")
                globals()[name] = module if home.rpartition(".")[2] == name else getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module 'adamas' has no attribute {name!r}")
