"""Integers are exact, overflow as ONNX Runtime's do, and keep their types."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import adamas as ad
from tests.support.model_files import interpreted
from tests.support.onnx_graphs import assert_agrees, graph, normal, read, references

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
OPERATORS = ["Add", "Sub", "Mul", "Div", "Mod", "Mod<fmod=1>", "Max", "BitwiseAnd", "BitwiseXor"]


def numbers(dtype, seed):
    limits = np.iinfo(dtype)
    drawn = np.random.default_rng(seed).integers(limits.min, limits.max, (3, 8), dtype) >> 2 * seed
    return np.where(drawn == 0, 3, drawn).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arithmetic_overflows_in_the_files_type(tmp_path, dtype):
    x, z = numbers(dtype, 0), numbers(dtype, 1)
    for name in OPERATORS:
        body = f"a = {name}(x, z) b = BitwiseNot(a) y = Div(b, three)"
        source = graph(f"{dtype}[N,8] x, {dtype}[N,8] z", body, 18, f"{dtype} y", three=np.array(3, dtype))
        (expected,) = ReferenceEvaluator(source).run(None, {"x": x, "z": z})
        assert interpreted(read(source, tmp_path), x, z)[0].tolist() == expected.tolist(), name


@pytest.mark.parametrize("to", [*INTEGERS, "bool"])
def test_casts_wrap_round(tmp_path, to):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))
    for dtype in INTEGERS:
        source = graph(f"{dtype}[N,8] x", f"y = Cast<to={code}>(x)", outputs=f"{to} y")
        assert_agrees(source, read(source, tmp_path), x=numbers(dtype, 0))


@pytest.mark.slow
def test_large_integers_pass_through_a_compiled_model_exactly(tmp_path):
    body = """a = Mul(x, x) b = Add(a, big) i = Mod(x, two) c = GatherElements<axis=1>(b, i) y = Add(b, c)
        odd = Equal(i, one) p = Pow(x, two)"""
    arrays = {"big": [2**53 + 1, 3], "two": np.int64(2), "one": np.int64(1)}
    onnx.save(
        source := graph("int64[N,2] x", body, 17, "int64 y, bool odd, int64 p", **arrays), tmp_path / "m.onnx"
    )
    x = np.array([[2**24 + 1, -7], [2**26 + 2, 5]])
    for ours, expected in zip(
        ad.load(tmp_path / "m.onnx", "cpu").predict(x), references(source, x=x), strict=True
    ):
        assert (ours.dtype, ours.tolist()) == (expected.dtype, expected.tolist())


def test_float64_is_computed_in_float32_and_says_so(tmp_path):
    source = graph("double[N,3] x", "y = MatMul(x, w)", outputs="double y", w=normal(3, 2).astype(float))
    with pytest.warns(ad.DataWarning, match="computed in float32"):
        assert_agrees(source, read(source, tmp_path), x=normal(2, 3).astype(float))
