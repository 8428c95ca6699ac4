"""ONNX models written as text, and comparing what Adamas makes of them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from adamas.formats import foreign
from adamas.graph.walk import topological
from tests.support.model_files import interpreted


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def graph(inputs, body, opset=17, outputs="float y", **arrays):
    domains = ', "ai.onnx.ml": 1' if "ai.onnx.ml" in body else ""
    header = f'<ir_version: 8, opset_import: ["": {opset}{domains}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    for info in (info for info in model.graph.output if info.type.HasField("tensor_type")):
        info.type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items())
    return model


def references(model, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def reference(model, **inputs):
    return references(model, **inputs)[0]


def read(model, folder):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return foreign.read(folder / "m.onnx")


def assert_agrees(model, contents, **inputs):
    """The interpreter gives ONNX Runtime's outputs: exactly, unless they are floats."""
    for ours, expected in zip(
        interpreted(contents, *inputs.values()), references(model, **inputs), strict=True
    ):
        assert ours.shape == expected.shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours, expected, 1e-5, 1e-5)
        else:
            assert ours.tolist() == expected.tolist()


def ops_in(network):
    return [value.op for value in topological(port.value for port in network.outputs)]


def small_encoder(vocabulary):
    """One block of width 8, with MiniLM's inputs and output, as PyTorch's older exporter spells BERT."""
    heads = " ".join(
        f"{x}0 = MatMul(e, w{x}) {x}1 = Reshape({x}0, split) {x} = Transpose<perm={order}>({x}1)"
        for x, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    body = f"""m0 = Unsqueeze<axes=[1,2]>(attention_mask) m1 = Cast<to=1>(m0) m2 = Sub(unit, m1)
        bias = Mul(m2, lowest) shape = Shape(input_ids) length = Gather(shape, one)
        places = Slice(all_places, zero, length, one) words = Gather(table, input_ids)
        kinds = Gather(kind_table, token_type_ids) where = Gather(place_table, places) e0 = Add(words, kinds)
        e = Add(e0, where) split = Concat<axis=0>(shape, halves) {heads} s0 = MatMul(q, k) s1 = Div(s0, root)
        s2 = Add(s1, bias) p = Softmax<axis=3>(s2) a0 = MatMul(p, v) a1 = Transpose<perm=[0,2,1,3]>(a0)
        whole = Shape(e) a = Reshape(a1, whole) last_hidden_state = Add(a, e)"""
    inputs = ", ".join(f"int64[N,T] {name}" for name in ("input_ids", "attention_mask", "token_type_ids"))
    arrays = dict(zip(("wq", "wk", "wv"), normal(3, 8, 8) / 3, strict=True))
    arrays |= {"table": normal(vocabulary, 8), "kind_table": normal(2, 8), "place_table": normal(16, 8)}
    arrays |= {"unit": np.float32(1), "root": np.float32(2), "lowest": np.finfo(np.float32).min}
    arrays |= {"zero": [0], "one": [1], "halves": [2, 4], "all_places": [range(16)]}
    return graph(inputs, body, 11, "float last_hidden_state", **arrays)
