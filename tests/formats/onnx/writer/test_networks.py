"""Exported networks give the model's outputs in ONNX Runtime."""

import json

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.formats.native import node_json
from tests.support.model_files import RELEASED
from tests.support.random_networks import random_network


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def stack(row, *layers):
    return ad.Sequential([ad.Input(row), *layers], seed=0, device="cpu")


def test_every_op_of_the_model_file_has_a_rule(exported):
    from adamas.formats.onnx.writer import RULES

    folded = {"array", "constant", "positions"}
    assert {op.graph_name for op in node_json.OPS.values()} - RULES.keys() == folded


@pytest.mark.parametrize("name", ["image-ops-v3", "sequence-ops-v3"])
def test_the_kept_files_which_use_every_op(exported, name):
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    (found,) = exported(ad.load(RELEASED / f"{name}.safetensors", "cpu"))(expected["x"])
    np.testing.assert_allclose(found, expected["predict"], rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_networks(exported, stirred, seed):
    model, x, _ = random_network(seed)
    exported(stirred(model)).agrees(*x)


def test_a_run_of_image_layers_is_transposed_only_at_its_ends(exported, stirred):
    x = ad.Input((9, 12, 4))
    h = ad.ReLU()(ad.BatchNormalization()(ad.Conv2D(6, (3, 2), 2, "same", groups=2)(x)))
    wide = ad.Conv2D(6, 3, padding="same", dilation_rate=2, activation="gelu")(h)
    h = ad.Concatenate()([h + wide, ad.DepthwiseConv2D(3, padding="same")(h)])
    h = ad.AveragePooling2D(3, 2, "same")(ad.MaxPooling2D(2, 1, "same")(h))
    file = exported(stirred(ad.Model(x, ad.Dense(3)(ad.Flatten()(h)), seed=0, device="cpu")))
    file.agrees(normal(3, 9, 12, 4))
    assert (file.ops.count("Transpose"), file.ops.count("BatchNormalization")) == (2, 1)


def test_a_run_of_layers_along_time_takes_any_length(exported, stirred):
    layers = ad.Conv1D(4, 3, padding="causal", activation="relu"), ad.MaxPooling1D(), ad.Conv1D(2, 2)
    file = exported(stirred(stack((None, 3), *layers, ad.GlobalAveragePooling1D())))
    for rows, length in ((1, 4), (5, 11)):
        file.agrees(normal(rows, length, 3))
    assert file.ops.count("Transpose") == 1
    assert file.session.get_inputs()[0].shape == ["rows", "input_time", 3]


def test_same_padding_with_strides_follows_the_length(exported, stirred):
    x = ad.Input((None, 7, 2))
    kinds = [ad.MaxPooling2D, ad.AveragePooling2D, lambda *settings: ad.Conv2D(3, *settings)]
    outputs = [kind(size, strides, "same")(x) for kind in kinds for size, strides in ((3, 2), (2, 4), (2, 1))]
    file = exported(stirred(ad.Model(x, outputs, seed=0, device="cpu")))
    for length in (1, 6, 7, 8):
        file.agrees(normal(2, length, 7, 2))


@pytest.mark.parametrize("pool", [ad.MaxPooling2D, ad.AveragePooling2D])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_zeros_that_a_layer_pads_count_in_a_pool(exported, pool, padding):
    layers = (
        ad.Conv2D(2, 1, bias_initializer="ones"),
        ad.Rescaling(-1),
        ad.ZeroPadding2D(1),
        pool(3, 2, padding),
    )
    file = exported(stack((6, 5, 2), *layers))
    file.agrees(normal(2, 6, 5, 2) / 9)
    # ONNX Runtime 1.18 to 1.22 would fold a Pad of plain zeros into the pool.
    constants = {tensor.name: tensor.raw_data for tensor in file.proto.graph.initializer}
    fillers = [constants[node.input[2]] for node in file.proto.graph.node if node.op_type == "Pad"]
    assert fillers == [b"\0\0\0\x80"] * 2


@pytest.mark.parametrize(
    ("function", "exact"),
    [(ops.expm1, np.expm1), (ops.log1p, np.log1p), (ops.softplus, lambda x: np.logaddexp(x, 0))],
)
def test_functions_keep_their_digits_near_zero_and_far_from_it(exported, function, exact):
    sizes = np.float32([0, 1e-30, 1e-8, 1e-7, 3e-6, 1e-3, 0.3, 0.999, 1, 20, 80, 200, 1e30, np.inf])
    x = np.concatenate([sizes, -sizes])[:, None]
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(float)).astype(np.float32)
    # An infinite input gives NaN, so the infinities are made inside the network.
    layer = ad.Lambda(lambda x: function(ops.where(abs(x) > 1e35, x * np.inf, x)))
    (found,) = exported(stack((1,), layer))(x.clip(-1e36, 1e36))
    np.testing.assert_allclose(found, wanted, rtol=2e-6, atol=1e-37)


def test_normalizing_a_large_mean_loses_no_digits(exported):
    model = stack((2,), ad.BatchNormalization())
    model.set_weights([[1.1, 0.9], [0.1, 0.2], [30_000, 0], [0.7, 1.3]])
    exported(model).agrees(normal(9, 2) + np.float32([30_000, 0]))


def test_ops_on_lengths_that_are_not_known(exported):
    x = ad.Input((None, 3))
    pairs = x[:, :, None, :] * x[:, None, ::-1, :]
    outputs = [ops.mean(pairs, 2), ops.softmax(x, 1), x[:, -3::2], x[:, -2::-1], ops.reshape(x, (-1, -1))]
    file = exported(ad.Model(x, [*outputs, ops.transpose(x), x[:, -1]], device="cpu"))
    for length in (4, 7):
        file.agrees(normal(2, length, 3))


def test_tokens_are_integers_and_one_out_of_range_stops_the_run(exported):
    file = exported(stack((2,), ad.Embedding(5, 3)))
    assert file.session.get_inputs()[0].type == "tensor(int64)"
    file.agrees([[0, 4]])
    for token in (-1, 5, 2**32):
        with pytest.raises(Exception, match="out of data bounds"):
            file([[0, token]])


def test_a_column_of_indices_among_numbers_must_be_whole(exported):
    x = ad.Input((2,))
    file = exported(ad.Model(x, ad.Embedding(5, 3)(x[:, 0]) * x[:, 1:], device="cpu"))
    file.agrees([[4, -0.5]])
    for index in (-1, -0.5, 1.5, 5, np.nan, np.inf):
        with pytest.raises(Exception, match="out of data bounds"):
            file([[index, 1]])


def test_ports_keep_their_names_and_the_file_its_labels(exported):
    a, b = ad.Input((2,), name="Add"), ad.Input((2,), name="constant")
    model = ad.Model([a, b], ad.Dense(2, "softmax", name="MatMul")(a + b + 1), device="cpu")
    model.labels = ["μ", 'say "e"']
    file = exported(model)
    file.agrees(normal(3, 2), normal(3, 2))
    ports = *file.session.get_inputs(), *file.session.get_outputs()
    assert [port.name for port in ports] == ["Add", "constant", "MatMul"]
    assert (json.loads(file.metadata["labels"]), file.metadata["preprocessing"]) == (model.labels, "none")
    assert (file.proto.ir_version, [(o.domain, o.version) for o in file.proto.opset_import]) == (
        7,
        [("", 13)],
    )


def test_a_model_that_is_too_large_is_refused_and_leaves_the_earlier_file(exported, monkeypatch):
    model = stack((30,), ad.Dense(30))
    before = (path := exported(model).path).read_bytes()
    monkeypatch.setattr("adamas.formats.onnx.writer.builder.MAX_BYTES", 3_600)
    with pytest.raises(ad.AdamasError, match=r"Cannot export to .* past the limit of 3,600"):
        model.export(path)
    assert path.read_bytes() == before


def test_one_sigmoid_has_one_label_and_both_come_back(exported):
    model = ad.Sequential([ad.Input((2,)), ad.Dense(1, "sigmoid")], device="cpu")
    model.labels = ["good", "faulty"]
    file = exported(model)
    assert (file.metadata["labels"], file.metadata["negative_label"]) == ('["faulty"]', '"good"')
    assert ad.load(file.path, "cpu").labels == ["good", "faulty"]


def test_ops_that_leave_padding_out_export_for_any_length(exported):
    x = ad.Input((None, 1))
    h = ad.Dense(2)(ad.Masking()(x))
    y = ad.AveragePooling1D(3, 2)(h).mean(1) + (h * ad.ops.softmax(h, 1))[:, 1:].sum(1) + h[:, 1] + h[:, -1]
    rows = np.array([[0, 1, 2, 0, 3, 4], [1, 2, 3, 0, 0, 0]], np.float32)
    exported(ad.Model(x, y, seed=0)).agrees(rows[..., None])
