"""Resize against ONNX Runtime, at scales that float32 cannot hold exactly."""

import itertools

import numpy as np
import onnxruntime
import pytest

from adamas.formats import foreign
from tests.formats.onnx.reader.test_graphs import graph, normal
from tests.support.model_files import interpreted

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
MODES = ['mode="linear"', 'mode="cubic"', *(f'nearest_mode="{each}"' for each in ROUNDINGS)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_resize_agrees_with_onnx_runtime(transform, mode, tmp_path):
    x = np.arange(120, dtype=np.float32).reshape(1, 1, 12, 10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    pairs = [(1 / 3, 0.6), (0.6, 1.2), (1.2, 0.7), (2 / 3, 0.1), (7 / 3, 0.9), (1.05, 1.05), (1.05, 2)]
    for pair, by_size in itertools.product(pairs, [False, True]):
        scales = np.float32([1, 1, *pair])
        wanted = np.int64(np.round(scales * x.shape)) if by_size else scales
        operands = 'x, "", "", s' if by_size else 'x, "", s'
        body = f'y = Resize<{mode}, coordinate_transformation_mode="{transform}">({operands})'
        source = graph("float[1,1,12,10] x", body, 19, s=wanted)
        (expected,) = onnxruntime.InferenceSession(source.SerializeToString(), options).run(None, {"x": x})
        (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
        (found,) = interpreted(foreign.read(tmp_path / "m.onnx"), x)
        # ONNX Runtime computes the cubic filter's 16 weights, and their sum, in float32.
        relative = 5e-6 if "cubic" in mode else 1e-7
        np.testing.assert_allclose(found, expected, relative, atol=1e-4, err_msg=str(wanted))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0, 1.0, 2.0, 1.5], mode="linear">(x)'),
        (9, "y = Upsample(x, s)"),
        (10, "y = Resize(x, s)"),
        (19, 'y = Resize<mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1>(x, "", s)'),
        (19, 'y = Resize<mode="linear", antialias=1, exclude_outside=1>(x, "", small)'),
        (19, 'n = Shape(x) m = Mul(n, k) y = Resize<mode="linear">(x, "", "", m)'),
        (19, 'n = Shape(x) h = Resize(x, "", small) y = Resize<mode="linear">(h, "", "", n)'),
    ],
)
def test_images_of_any_size_agree_with_onnx_runtime(opset, body, tmp_path):
    arrays = {
        "s": np.float32([1, 1, 2, 1.5]),
        "small": np.float32([1, 1, 0.4, 0.7]),
        "k": np.int64([1, 1, 3, 2]),
    }
    source = graph("float[N,2,H,W] x", body, opset, **arrays).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(source)
    for size in ((7, 10), (12, 5)):
        x = normal(2, 2, *size)
        (expected,) = onnxruntime.InferenceSession(source).run(None, {"x": x})
        np.testing.assert_allclose(interpreted(foreign.read(tmp_path / "m.onnx"), x)[0], expected, atol=1e-5)
