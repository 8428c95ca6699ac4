"""Indices that the network computes, which ONNX's own cases pass as constants."""

import numpy as np
import pytest

import adamas as ad
from tests.support.model_files import interpreted
from tests.support.onnx_graphs import assert_agrees, graph, normal, read

pytestmark = pytest.mark.filterwarnings("error::adamas.DataWarning")

ROWS = """shape = Shape(x) n = Gather(shape, zero) count = Squeeze(n) first = Squeeze(zero)
    step = Squeeze(one) r = Range(first, count, step)"""
BODIES = [
    "y = GatherElements<axis=1>(x, i)",
    "a = Transpose<perm=[0,2,1]>(x) y = GatherElements<axis=2>(a, i)",
    "y = GatherND<batch_dims=1>(x, i)",
    "a = Slice(i, zero, one, two) y = GatherND<batch_dims=1>(x, a)",
    "y = GatherND(table, i)",
    "a = Neg(i) b = Gather<axis=1>(table, a) y = Transpose<perm=[1,0,2,3]>(b)",
    f"""{ROWS} c = Unsqueeze(r, one) k = ReduceMax<axes=[1,2]>(i) j = Squeeze(k, one) t = Concat<axis=1>(c, j)
        y = GatherND(x, t)""",
    f"""{ROWS} t = Gather(shape, one) m = Mul(r, t) k = ReduceMax<axes=[1,2], keepdims=0>(i) j = Add(k, m)
        f = Flatten<axis=2>(x) y = Gather(f, j)""",
    'u = Cast<to=1>(i) y = ScatterElements<axis=1, reduction="add">(x, i, u)',
    "v, j = TopK<axis=1>(x, two) a = GatherElements<axis=1>(x, j) y = Add(a, v)",
    "y, j = TopK<axis=1, largest=0>(x, two)",
    'y = Einsum<equation="bij,bik,jl->bkl">(x, x, table)',
    """a = Transpose<perm=[2,0,1]>(x) u = Slice(a, zero, one) s = ScatterND(a, place, u)
        y = Transpose<perm=[1,2,0]>(s)""",
]
ARRAYS = {"zero": [0], "one": [1], "two": [2], "table": normal(3, 3), "place": [[2]]}
INDICES = np.array([[[0, 2], [-1, 1]], [[1, 1], [2, -2]]])


@pytest.mark.parametrize("shape", ["N,T,3", "N,4,3", "2,4,3", "1,4,3"])
@pytest.mark.parametrize("body", BODIES)
def test_computed_indices(tmp_path, body, shape):
    if "Range" in body and shape == "2,4,3":
        shape = "N,4,3"  # With a fixed batch, the rows' numbers are a constant that treats them differently.
    source = graph(f"float[{shape}] x, int64[{shape[0]},2,2] i", body, **ARRAYS)
    rows = 1 if shape[0] == "1" else 2
    assert_agrees(source, read(source, tmp_path), x=normal(rows, 4, 3), i=INDICES[:rows])


def test_a_tuple_with_one_index_out_of_range_gives_nan_and_not_a_neighbour(tmp_path):
    contents = read(graph("float[N,4,3] x, int64[N,3,2] i", "y = GatherND<batch_dims=1>(x, i)"), tmp_path)
    (y,) = interpreted(contents, x := normal(1, 4, 3), np.array([[[0, 3], [1, -4], [-4, 2]]]))
    np.testing.assert_array_equal(y, [[np.nan, np.nan, x[0, 0, 2]]])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Gather<axis=1>(x, i)", "mix the rows"),
        (f"{ROWS} y = Cast<to=1>(r)", "mix the rows"),
        ("y = GatherND(x, i)", "mix the rows"),
        ("y = GatherElements(x, i)", "mix the rows"),
        ('y = Einsum<equation="aij,bij->ab">(x, x)', "mix the rows"),
        ("y, j = TopK(x, nine)", "9"),
        ("y = Gather<axis=2>(x, nine)", "outside the 3 entries"),
    ],
)
def test_refusals(tmp_path, body, words):
    with pytest.raises(ad.AdamasError, match=words):
        read(graph("float[N,2,3] x, int64[N,2,2] i", body, nine=[9], **ARRAYS), tmp_path)
