"""Products of stacks in exported ONNX files."""

import numpy as np

import adamas as ad
from tests.support.model_files import RELEASED


def test_a_product_of_stacks_is_one_matmul(exported):
    file = exported(ad.load(RELEASED / "products-v4.safetensors"))
    file.agrees(np.random.default_rng(0).normal(size=(3, 5, 2)))
    assert "ReduceSum" not in file.ops[: file.ops.index("Tanh")]
