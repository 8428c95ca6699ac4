"""Graphs written by hand: other exporters' conventions, checked against ONNX Runtime, and bad files."""

import os
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import adamas as ad
from adamas.formats import foreign
from tests.support.model_files import interpreted, network_of
from tests.support.onnx_graphs import graph, normal, ops_in, reference

pytestmark = pytest.mark.filterwarnings("error::adamas.DataWarning")


@pytest.fixture
def load(tmp_path):
    def function(model):
        (tmp_path / "m.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return ad.load(tmp_path / "m.onnx", device="cpu")

    return function


def ops_of(model):
    return ops_in(network_of(model))


def test_a_channels_last_graph_needs_no_transpose_and_keeps_its_softmax_and_dropout(load):
    body = """a = Transpose<perm=[0,3,1,2]>(x) b = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(a, k)
        c = Transpose<perm=[0,2,3,1]>(b) s = Shape(x) t = Cast<to=6>(s) u = Slice(t, zero, one)
        v = Cast<to=7>(u) z = Concat<axis=0>(v, rest) d = Reshape(c, z) e = Dropout<ratio=0.5>(d)
        f = MatMul(e, w) g = Add(f, bias) y = Softmax(g)"""
    arrays = {
        "k": normal(4, 3, 2, 3),
        "w": normal(48, 2),
        "bias": normal(2),
        "zero": [0],
        "one": [1],
        "rest": [48],
    }
    source, x = graph("float[N,5,8,3] x", body, 11, **arrays), normal(3, 5, 8, 3)
    model = load(source)
    np.testing.assert_allclose(model.predict(x), reference(source, x=x), atol=1e-5)
    assert "transpose" not in ops_of(model)
    assert "dropout" in ops_of(model)
    assert ops_of(model)[-1] == "softmax"


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceLogSumExp<axes=[1]>(x)",
        "a = Mul(x, w) b = Cast<to=6>(a) y = CastLike(b, x)",
        "a = Relu(x) b = Cast<to=9>(a) y = Cast<to=1>(b)",
        "a = ReduceL2<axes=[0]>(m) b = Div(m, a) y = MatMul(x, b)",
        "a = ArgMax<axis=1, keepdims=0>(x) y = Gather(m, a)",
        "a = ArgMin<axis=1>(x) b = Sin(x) y = GatherElements<axis=1>(b, a)",
    ],
)
def test_what_onnxs_own_cases_leave_out(load, body):
    source, x = graph("float[N,4] x", body, w=3 * normal(4), m=normal(4, 2)), normal(5, 4)
    np.testing.assert_allclose(load(source).predict(x), reference(source, x=x), atol=1e-5)


def test_each_row_has_its_own_length_and_first_state(load):
    body = """t = Transpose<perm=[1,0,2]>(x) s = Transpose<perm=[1,0,2]>(h)
        a = GRU<hidden_size=2, direction="bidirectional">(t, w, r, b, n, s)
        y = Transpose<perm=[2,0,1,3]>(a)"""
    arrays = {"w": normal(2, 6, 3), "r": normal(2, 6, 2), "b": normal(2, 12)}
    source = graph("float[N,4,3] x, int32[N] n, float[N,2,2] h", body, **arrays)
    inputs = {"x": normal(3, 4, 3), "n": np.array([4, 1, 2], np.int32), "h": normal(3, 2, 2)}
    np.testing.assert_allclose(load(source).predict(inputs), reference(source, **inputs), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_random_chains_of_moves_are_right_or_refused(tmp_path, batch):
    random, passed = np.random.default_rng(0), 0
    for _ in range(60):
        x = normal(1 if batch == 1 else 2, 2, 3, 4)
        expected, body, arrays = x, "v0 = Identity(x)", {}
        for n in range(4):
            if random.random() < 0.5:
                order = (
                    [0, *1 + random.permutation(expected.ndim - 1)]
                    if n % 2
                    else random.permutation(expected.ndim)
                )
                expected, step = expected.transpose(order), f"Transpose<perm={list(map(int, order))}>(v{n})"
            else:
                arrays[f"s{n}"] = random.permutation(
                    [-1, *random.choice([1, 2, 3, 4], 1), *random.choice([1, 2, 3], 1)]
                )
                if expected.size % -arrays[f"s{n}"].prod():
                    arrays[f"s{n}"] = np.array([-1, 6])
                expected, step = expected.reshape(arrays[f"s{n}"]), f"Reshape(v{n}, s{n})"
            arrays[f"w{n}"] = normal(expected.shape[-1]) if random.random() < 0.3 else np.float32(n)
            expected, body = expected + arrays[f"w{n}"], f"{body} u{n} = {step} v{n + 1} = Add(u{n}, w{n})"
        source = graph(f"float[{batch},2,3,4] x", f"{body} y = Reshape(v4, last)", last=[-1, 24], **arrays)
        (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
        with suppress(ad.AdamasError, ad.DataWarning):
            contents = foreign.read(tmp_path / "m.onnx")
            passed += 1
            (y,) = interpreted(contents, x)
            np.testing.assert_allclose(y, expected.reshape(-1, 24), atol=1e-5)
    assert passed == 60 if batch == 1 else passed >= 3


def test_constants_are_not_trained_and_tied_weights_stay_tied(load):
    body = "a = Sub(x, mean) b = Mul(a, two) c = MatMul(b, w) d = Gemm<transB=1>(c, w) y = Add(d, bias)"
    model = load(
        graph("float[N,3] x", body, mean=normal(3), two=np.float32(2), w=normal(3, 2), bias=normal(3))
    )
    assert [weight.name for weight in network_of(model).trained] == ["matmul/kernel", "add/bias"]
    assert model.count_params() == 12


def test_labels_come_back(load):
    source = graph("float[N,2] x", "y = Softmax(x)")
    onnx.helper.set_model_props(source, {"labels": '["cat", "dog"]'})
    assert load(source).labels == ["cat", "dog"]
    onnx.helper.set_model_props(source, {"labels": "cat,dog"})
    with pytest.warns(ad.DataWarning, match="labels are left out"):
        assert load(source).labels is None


def test_one_error_names_every_fault(load):
    body = """a = Celu(x) b = Softmax<axis=0>(a) c = LpNormalization<p=3>(b) n = NonZero(c)
        d = Cast<to=16>(n) e = com.example.Fancy(d) y = Add(e, half)"""
    source = graph("float[N,2,6] x, string[N,2] z", body, half=np.complex64(1))
    source.opset_import.add(domain="com.example", version=1)
    with pytest.raises(ad.AdamasError) as refusal:
        load(source)
    for words in ("NonZero 'n'", "Softmax 'b': it would mix", "p=3", "Cast 'd'", "com.example.Fancy"):
        assert words in str(refusal.value)
    assert "input 'z': the type string" in str(refusal.value)
    assert "initializer 'half': the type complex64" in str(refusal.value)


@pytest.mark.parametrize(
    ("inputs", "body", "words"),
    [
        ("float[N,3] x", "y = ReduceMean(x)", "mix the rows"),
        ("float[3,3] x", "a = Transpose(x) y = Add(a, x)", "mix the rows"),
        ("float[3,3] x", "y = Add(x, w)", "mix the rows"),
        ("float[N,3] x", "y = Concat<axis=0>(x, x)", "mix the rows"),
        ("float[N,3] x", "a = Size(x) b = Cast<to=1>(a) y = Div(x, b)", r"needs the length 3\*batch"),
        ("float[N,T] x", "y = Add(x, w)", "do not broadcast"),
        ("float[N,3] x, float[2,3] z", "y = Add(x, z)", "must be the batch"),
        ("float[N,100000,100000] x", "y = Relu(x)", "past the limits"),
        ("float[N,3] x", "a = ConstantOfShape(huge) y = Add(x, a)", "past the limit"),
        ("float[N,3] x", "a = Tile(w, huge) y = Add(x, a)", "past the limit"),
        ("float[N,3] x", "a = Add(x, y) y = Relu(a)", "cycle"),
        ("float[N,3] x", "y = Relu(x) y = Tanh(x)", "made twice"),
        ("float[N,3] x", "y = Relu<gradient=1.0>(x)", "no attribute gradient"),
        ("float[N,3] x", "y = Relu(w)", "does not depend on the inputs"),
        ("uint64[N,3] x", "y = Add(x, x)", "uint64 is not supported"),
    ],
)
def test_refusals(load, inputs, body, words):
    with pytest.raises(ad.AdamasError, match=words):
        load(graph(inputs, body, w=normal(3, 3), huge=[10**6, 10**6]))


def test_damage_gives_a_model_or_a_clear_error(tmp_path):
    body = "a = Conv<pads=[1,1]>(x, k) b = MaxPool<kernel_shape=[2]>(a) c = Reshape(b, s) y = Gemm(c, w)"
    data = graph("float[N,1,3] x", body, k=normal(2, 1, 2), s=[0, -1], w=normal(6, 1)).SerializeToString()
    path, random = tmp_path / "m.onnx", np.random.default_rng(0)
    for end in range(0, len(data), 3):
        path.write_bytes(data[:end])
        with pytest.raises(ad.AdamasError, match="truncated"):
            foreign.read(path)
    for place in range(len(data)):
        path.write_bytes(data[:place] + random.bytes(1) + data[place + 1 :])
        with suppress(ad.AdamasError, ad.DataWarning):
            foreign.read(path)


def with_external(folder, **fields):
    source = graph("float[N,3] x", "y = MatMul(x, w)", w=normal(3, 2))
    tensor = source.graph.initializer[0]
    for path in (folder / "w.bin", folder.parent / "outside.bin"):
        path.write_bytes(bytes(4) + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "w.bin", "offset": "4"} | fields).items():
        tensor.external_data.add(key=key, value=value)
    onnx_path = folder / "m.onnx"
    onnx_path.write_bytes(source.SerializeToString())
    return onnx_path


def test_external_data_comes_only_from_files_inside_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    np.testing.assert_allclose(ad.load(with_external(folder), "cpu").predict(np.eye(3)), normal(3, 2))
    refused = [
        ({"location": "../outside.bin"}, "plain path"),
        ({"location": str(tmp_path / "outside.bin")}, "plain path"),
        ({"location": "absent.bin"}, "missing"),
        ({"location": "."}, "regular file"),
        ({"offset": "5"}, "truncated"),
        ({"offset": "-1"}, "damaged"),
        ({"length": "8"}, "damaged"),
    ]
    if os.name == "posix":
        (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
        os.mkfifo(folder / "pipe")
        refused += [({"location": "link.bin"}, "link out"), ({"location": "pipe"}, "regular file")]
    for fields, words in refused:
        with pytest.raises(ad.AdamasError, match=words):
            ad.load(with_external(folder, **fields))


def test_a_computed_index_outside_its_table_gives_nan(load):
    table = normal(4, 2)
    model = load(graph("int64[N,1] x", "i = Add(x, one) y = Gather(t, i)", one=[1], t=table))
    found = model.predict([[2], [-2], [3], [-6]])[:, 0]
    np.testing.assert_array_equal(found, [table[3], table[-1], [np.nan] * 2, [np.nan] * 2])


def test_a_kernel_that_a_convolution_shares_with_its_transpose_stays_one_weight(load):
    source = graph("float[N,2,5,6] x", "h = Conv(x, k) y = ConvTranspose(h, k)", k=normal(3, 2, 2, 3))
    model, x = load(source), normal(4, 2, 5, 6)
    np.testing.assert_allclose(model.predict(x), reference(source, x=x), atol=1e-4)
    (kernel,), (loss, (gradient,)) = model.get_weights(), model.gradients(x, x, loss="mse")
    step = 1e-4 * gradient / np.linalg.norm(gradient)
    model.set_weights([kernel + 10 * step])
    change = model.gradients(x, x, loss="mse")[0] - loss
    assert change == pytest.approx(10 * (step * gradient).sum(), rel=0.02)
