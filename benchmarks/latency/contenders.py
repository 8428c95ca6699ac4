"""Each library's quickest plain way from a NumPy array to a NumPy array, with the same weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from adamas.bench.contenders import KERAS_ON_ADAMAS
from adamas.bench.layers import POOL_SIZE
from adamas.bench.workloads import PIXEL_SCALE, WORKLOADS, Array

TINY_WIDTHS = (6, 30, 30, 30, 30, 30, 4)
CNN = WORKLOADS["mnist_cnn"]
NETWORKS = ("tiny_mlp", "mnist_cnn")

Predict = Callable[[Array], Array]


def weights_of(network: str) -> list[tuple[Array, Array]]:
    """Return each layer's kernel, in Keras's layout, and its bias."""
    random = np.random.default_rng(0)
    kernels = (
        [random.normal(0, (2 / n) ** 0.5, (n, m)) for n, m in pairwise(TINY_WIDTHS)]
        if network == "tiny_mlp"
        else CNN.initial_weights()[::2]
    )
    return [(kernel.astype("f"), random.normal(0, 0.05, kernel.shape[-1]).astype("f")) for kernel in kernels]


def rows_for(network: str, count: int) -> Array:
    if network == "tiny_mlp":
        return np.random.default_rng(1).normal(size=(count, TINY_WIDTHS[0])).astype(np.float32)
    import adamas as ad

    return np.resize(ad.datasets.load("mnist-sample")[0][0], (count, *CNN.input_shape)).astype(np.float32)


def adamas_model(network: str):
    import adamas as ad
    from adamas.bench.contenders.with_adamas import network as raced_network

    if network == "tiny_mlp":
        layers = [ad.Input(TINY_WIDTHS[:1]), *(ad.Dense(n, "relu") for n in TINY_WIDTHS[1:-1]), ad.Dense(4)]
        model = ad.Sequential(layers, device="cpu")
    else:
        model = raced_network(CNN)
    model.set_weights([array for pair in weights_of(network) for array in pair])
    return model


def with_adamas(network: str) -> Predict:
    return adamas_model(network).predict


def first_call_after_loading() -> float:
    """Return the seconds of the first `predict` of a `tiny_mlp` that was just loaded."""
    import adamas as ad

    x = rows_for("tiny_mlp", 1)
    with TemporaryDirectory() as folder:
        adamas_model("tiny_mlp").save(path := Path(folder, "model.safetensors"))
        model = ad.load(path, "cpu")
    started = time.perf_counter()
    model.predict(x)
    return time.perf_counter() - started


def with_numpy(network: str) -> Predict | None:
    *hidden, (last, last_bias) = weights_of(network)

    def predict(x: Array) -> Array:
        for kernel, bias in hidden:
            x = x.dot(kernel)
            x += bias
            np.maximum(x, 0, out=x)
        return x.dot(last) + last_bias

    return predict if network == "tiny_mlp" else None


def with_onnxruntime(network: str) -> Predict:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants = [], []

    def add_node(op: str, *arrays: Array, **attributes: object) -> None:
        names = [f"c{len(constants) + n}" for n in range(len(arrays))]
        constants.extend(map(numpy_helper.from_array, arrays, names))
        nodes.append(helper.make_node(op, [f"v{len(nodes)}", *names], [f"v{len(nodes) + 1}"], **attributes))

    layers, row = weights_of(network), rows_for(network, 1).shape[1:]
    if network == "mnist_cnn":  # In its own layout, channels first, so that it transposes nothing.
        add_node("Reshape", np.array([-1, 1, *row[:2]]))
        add_node("Mul", np.array(PIXEL_SCALE, "f"))
        for kernel, bias in (layers.pop(0), layers.pop(0)):
            add_node("Conv", kernel.transpose(3, 2, 0, 1), bias)
            add_node("Relu")
        add_node("MaxPool", kernel_shape=[POOL_SIZE] * 2, strides=[POOL_SIZE] * 2)
        add_node("Flatten")
        dense, units = layers[0][0], len(layers[0][1])
        layers[0] = dense.reshape(-1, len(bias), units).transpose(1, 0, 2).reshape(-1, units), layers[0][1]
    for layer in layers[:-1]:
        add_node("Gemm", *layer)
        add_node("Relu")
    add_node("Gemm", *layers[-1])
    if network == "mnist_cnn":
        add_node("Softmax")
    ends = [("v0", ["rows", *row]), (f"v{len(nodes)}", ["rows", len(layers[-1][1])])]
    first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ends)
    graph = helper.make_graph(nodes, network, [first], [last], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    run, wanted = onnxruntime.InferenceSession(model.SerializeToString()).run, [last.name]
    return lambda x: run(wanted, {"v0": x})[0]


def with_torch(network: str) -> Predict:
    import torch
    from torch import nn

    from adamas.bench.contenders.with_torch import translate

    torch.set_grad_enabled(False)
    if network == "tiny_mlp":
        pairs = ((nn.Linear(n, m), nn.ReLU(inplace=True)) for n, m in pairwise(TINY_WIDTHS))
        module = nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])
    else:
        module = nn.Sequential(*translate(CNN), nn.Softmax(-1))
    layers = (layer for layer in module if hasattr(layer, "bias"))
    for layer, (kernel, bias) in zip(layers, weights_of(network), strict=True):
        layer.weight.copy_(torch.from_numpy(kernel.T if kernel.ndim == 2 else kernel.transpose(3, 2, 0, 1)))
        layer.bias.copy_(torch.from_numpy(bias))
    module = module.eval().to(memory_format=torch.channels_last)
    if network == "tiny_mlp":
        return lambda x: module(torch.from_numpy(x)).numpy()
    return lambda x: module((torch.from_numpy(x) * PIXEL_SCALE).permute(0, 3, 1, 2)).numpy()


def keras_model(network: str):
    import keras

    from adamas.bench.contenders.with_keras import network as raced_network

    if network == "tiny_mlp":
        layers = [*(keras.layers.Dense(n, "relu") for n in TINY_WIDTHS[1:-1]), keras.layers.Dense(4)]
        model = keras.Sequential([keras.Input(TINY_WIDTHS[:1]), *layers])
    else:
        model = raced_network(CNN, "float32")
    model.set_weights([array for pair in weights_of(network) for array in pair])
    return model


def with_keras_on_adamas(network: str) -> Predict:
    return partial(keras_model(network).predict, verbose=0)


def with_keras(network: str) -> Predict:
    """Use a `tf.function`, since `predict` spends tens of milliseconds on a pipeline at every call."""
    import tensorflow as tf

    model = keras_model(network)
    traced = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
    return lambda x: traced(tf.constant(x)).numpy()


@dataclass(frozen=True)
class Predictor:
    make: Callable[[str], Predict | None]
    libraries: tuple[str, ...]


CONTENDERS = {
    "adamas": Predictor(with_adamas, ("adamas",)),
    KERAS_ON_ADAMAS: Predictor(with_keras_on_adamas, ("keras",)),
    "onnxruntime": Predictor(with_onnxruntime, ("onnxruntime", "onnx")),
    "numpy": Predictor(with_numpy, ("numpy",)),
    "torch": Predictor(with_torch, ("torch",)),
    "keras": Predictor(with_keras, ("keras", "tensorflow")),
}
