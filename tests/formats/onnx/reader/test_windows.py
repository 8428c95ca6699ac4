"""Convolutions and pools over inputs of any size, against ONNX Runtime."""

import numpy as np
import pytest

import adamas as ad
from adamas.formats import foreign
from tests.formats.onnx.reader.test_graphs import graph, normal, reference
from tests.support.model_files import interpreted

NODES = [
    "Conv<strides=[2, 1, 3], pads=[0, 1, 4, 1, 0, 1], group=2>(x, w)",
    'Conv<strides=[2, 2, 1], auto_pad="SAME_UPPER", group=2>(x, w)',
    "ConvTranspose<strides=[2, 1, 3], pads=[1, 0, 4, 0, 1, 3], output_padding=[1, 0, 2], group=2>(x, w)",
    'ConvTranspose<strides=[2, 2, 1], dilations=[1, 2, 2], auto_pad="SAME_LOWER">(x, w)',
    "MaxPool<kernel_shape=[2, 3, 2], strides=[2, 2, 3], pads=[1, 1, 0, 1, 0, 0], ceil_mode=1>(x)",
    "MaxPool<kernel_shape=[2, 2, 2], strides=[1, 2, 1], pads=[1, 0, 0, 0, 1, 0], dilations=[2, 3, 1]>(x)",
    "AveragePool<kernel_shape=[3, 3, 2], strides=[2, 3, 2], pads=[1, 1, 0, 1, 1, 0], ceil_mode=1>(x)",
    "AveragePool<kernel_shape=[3, 2, 2], pads=[1, 0, 0, 1, 1, 0], count_include_pad=1>(x)",
    "AveragePool<kernel_shape=[2, 2, 2], pads=[1, 0, 0, 1, 1, 0], dilations=[2, 2, 1]>(x)",
]


def saved(node, path):
    source = graph("float[N,4,D,H,W] x", f"y = {node}", 19, w=normal(4, 2, 3, 2, 3))
    path.write_bytes(source.SerializeToString())
    return source


@pytest.mark.parametrize("node", NODES)
def test_a_window_over_volumes_of_any_size_agrees(node, tmp_path):
    source = saved(node, tmp_path / "m.onnx")
    for size in ((5, 6, 7), (6, 7, 6), (4, 5, 5)):
        x = normal(2, 4, *size)
        (found,) = interpreted(foreign.read(tmp_path / "m.onnx"), x)
        np.testing.assert_allclose(found, reference(source, x=x), atol=1e-5)


@pytest.mark.parametrize(
    "node",
    [
        "ConvTranspose<output_shape=[9, 9, 9]>(x, w)",
        'Conv<strides=[2, 2, 2], auto_pad="SAME_LOWER", group=2>(x, w)',
    ],
)
def test_an_option_that_needs_the_size_says_so(node, tmp_path):
    saved(node, tmp_path / "m.onnx")
    with pytest.raises(ad.AdamasError, match="needs the input's size"):
        foreign.read(tmp_path / "m.onnx")
