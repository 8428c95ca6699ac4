"""Networks that compute with their open lengths: positions, tables cut to a length, and two open sizes."""

import numpy as np
import onnxruntime
import pytest

import adamas as ad
from adamas.graph import open_lengths, primitives
from adamas.graph.value import ROWS

TABLE = np.arange(12.0).reshape(6, 2)


def running_sums(x):
    """Sum each pixel with those above it, through a (height, height) mask and a flattened image."""
    height, width = open_lengths.positions_along(x, 1), open_lengths.positions_up_to(primitives.length(x, 2))
    restored = open_lengths.reshape_to(x.reshape(-1, -1), (ROWS, height, width))
    is_above = open_lengths.broadcast_to(height[None, :] <= height[:, None], (ROWS, height, height))
    sums = (is_above[..., None] * restored[:, None]).sum(2)
    return (
        sums + open_lengths.crop_to(ad.ops.ones_like(TABLE[:, 0]) * x.sum((1, 2))[:, None], width, 1)[:, None]
    )


def image_model():
    return ad.Sequential([ad.Input((None, None)), ad.Lambda(running_sums)])


def with_positions(*first_layers, length=None):
    x = h = ad.Input((length, 2))
    for layer in first_layers:
        h = layer(h)
    return ad.Model(x, h + ad.PositionEmbedding(6, TABLE)(h))


def test_two_open_sizes_survive_a_file(tmp_path):
    image_model().save(tmp_path / "model")
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    expected = x.cumsum(1) + x.sum((1, 2), keepdims=True)
    np.testing.assert_allclose(ad.load(tmp_path / "model").predict(x), expected, atol=1e-5)


@pytest.mark.slow
def test_open_lengths_export_to_onnx(tmp_path):
    for model, shape in ((image_model(), (2, 3, 4)), (with_positions(), (2, 5, 2))):
        model.export(tmp_path / "model.onnx")
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        (y,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x})
        np.testing.assert_allclose(y, model.predict(x), atol=1e-5)


@pytest.mark.parametrize("length", [None, 4])
def test_position_embedding_gives_and_trains_the_first_vectors(length):
    model, x = with_positions(length=length), np.ones((3, 4, 2))
    np.testing.assert_array_equal(model.predict(x), x + TABLE[:4])
    model.fit(x, x, loss="mse", optimizer=ad.SGD(1), verbose=False)
    np.testing.assert_allclose(model.get_weights()[0], np.vstack([TABLE[:4] * 0.75, TABLE[4:]]))


def test_positions_count_from_the_first_real_step():
    x = np.array([[[0, 0], [1, 1], [0, 0], [1, 1]]])
    np.testing.assert_array_equal(with_positions(ad.Masking()).predict(x)[0, 1::2], 1 + TABLE[0:3:2])


def test_a_sequence_past_the_table_of_positions_is_refused():
    with pytest.raises(ad.AdamasError, match="has 7 steps, but the table of positions has only 6"):
        with_positions().predict(np.ones((7, 2)))
    with pytest.raises(ad.AdamasError, match="has 7 steps"):
        with_positions(length=7)
