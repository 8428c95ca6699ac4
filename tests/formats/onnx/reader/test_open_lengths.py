"""Graphs that compute with their open lengths, at several sizes, against ONNX Runtime."""

import numpy as np
import pytest

import adamas as ad
from tests.support.model_files import interpreted
from tests.support.onnx_graphs import assert_agrees, graph, normal, read, reference

pytestmark = pytest.mark.filterwarnings("error::adamas.DataWarning")

LENGTHS = """shape = Shape(x) n = Gather(shape, zero) t = Gather(shape, one) u = Gather(shape, two)
    ts = Squeeze(t) zs = Squeeze(zero) os = Squeeze(one)"""
ARRAYS = {name: [number] for number, name in enumerate(["zero", "one", "two", "three"])}
ARRAYS |= {
    "minus": [-1],
    "half": np.float32(0.5),
    "table": normal(9, 4),
    "scalar": np.int64(2),
    "far": [2**62],
}
BODIES = {
    "positions": "r = Range(zs, ts, os) p = Gather(table, r) q = Unsqueeze(p, one) y = Add(x, q)",
    "a cropped table": "p = Slice(table, zero, u) y = Mul(x, p)",
    "the end of a table": "m = Neg(u) p = Slice(table, m, far) y = Mul(x, p)",
    "a range with steps": "r = Range(os, ts, scalar) y = Gather<axis=1>(x, r)",
    "the first half": "h = Div(t, two) y = Slice(x, zero, h, one)",
    "backwards from the middle": "h = Div(t, two) m = Neg(far) y = Slice(x, h, m, one, minus)",
    "the last step": "last = Sub(ts, os) y = Gather<axis=1>(x, last)",
    "a length as a number": "f = Cast<to=1>(t) r = Sqrt(f) y = Div(x, r)",
    "a length through floats": """f = Cast<to=1>(t) g = Mul(f, half) c = Ceil(g) h = Cast<to=7>(c)
        y = Slice(x, zero, h, one)""",
    "a causal mask": """s = Concat<axis=0>(t, u) o = ConstantOfShape<value=float[1] {2}>(s)
        l = Trilu<upper=0>(o) m = Unsqueeze(l, two) y = Mul(x, m)""",
    "merged and split": """s = Concat<axis=0>(n, minus, two) a = Reshape(x, s) b = Softmax<axis=1>(a)
        y = Reshape(b, shape)""",
    "swapped by a reshape": "s = Concat<axis=0>(n, u, t, minus) y = Reshape(x, s)",
    "merged with the rows": """m = Mul(n, t) s = Concat<axis=0>(m, minus) a = Reshape(x, s) b = Softmax(a)
        y = Reshape(b, shape)""",
    "a longer axis": """a = Slice(x, zero, one, one) b = Concat<axis=1>(a, x) v = Add(t, one)
        s = Concat<axis=0>(n, v, minus) y = Reshape(b, s)""",
    "expanded": """a = ReduceMax<axes=[1]>(x) s = Concat<axis=0>(minus, t, minus, minus) e = Equal(s, minus)
        w = Where(e, one, s) y = Expand(a, w)""",
    "tiled": "s = Concat<axis=0>(one, two, t, one) y = Tile(x, s)",
    "a constant for each step": "y = ConstantOfShape<value=int32[1] {7}>(shape)",
    "padded to a multiple": """r = Mod(t, three) p = Sub(three, r)
        s = Concat<axis=0>(zero, r, zero, zero, zero, p, one, zero) y = Pad(x, s, half)""",
    **{
        mode: f"""s = Concat<axis=0>(zero, one, zero, zero, zero, two, one, zero)
            y = Pad<mode="{mode}">(x, s)"""
        for mode in ("reflect", "edge")
    },
    "split": "r = Sub(t, one) s = Concat<axis=0>(r, one) a, b = Split<axis=1>(x, s) y = Mul(a, b)",
    "a product over an open axis": "a = Transpose<perm=[0,1,3,2]>(x) y = MatMul(a, x)",
    "sorted": "y, i = TopK<axis=1>(x, t)",
    "the smaller half": "h = Div(u, two) y, i = TopK<axis=2, largest=0>(x, h)",
    "the larger of two shapes": "a = Concat<axis=0>(n, one, u, two) s = Max(a, shape) y = Reshape(x, s)",
    "the last maximum": "a = Floor(x) y = ArgMax<axis=1, select_last_index=1>(a)",
}


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("name", BODIES)
def test_a_graph_computes_with_two_open_lengths(tmp_path, name, batch):
    dtype = {"a constant for each step": "int32", "the last maximum": "int64"}.get(name, "float")
    source = graph(f"float[{batch},T,U,4] x", f"{LENGTHS} {BODIES[name]}", outputs=f"{dtype} y", **ARRAYS)
    contents = read(source, tmp_path)
    for shape in [(2, 3, 5), (3, 8, 2)]:
        assert_agrees(source, contents, x=normal(1 if batch == 1 else shape[0], *shape[1:], 4))


def test_inputs_that_share_a_length_are_held_to_it(tmp_path):
    body = "s = Shape(z) a = Relu(x) b = Reshape(a, s) y = Concat<axis=2>(b, z)"
    contents = read(source := graph("float[N,T,2] x, float[N,T,2] z", body), tmp_path)
    assert_agrees(source, contents, x=normal(2, 5, 2), z=-normal(2, 5, 2))
    with pytest.raises(ad.AdamasError, match="cannot take inputs of shape"):
        interpreted(contents, normal(2, 5, 2), normal(2, 4, 2))


def test_a_length_of_one_is_broadcast_even_if_the_file_names_it_like_another(tmp_path):
    body = "a = Add(z, x) s = Shape(a) t = Gather(s, one) f = Cast<to=1>(t) y = Mul(a, f)"
    contents = read(source := graph("float[N,T] x, float[N,T] z", body, one=[1]), tmp_path)
    assert_agrees(source, contents, x=normal(2, 5), z=normal(2, 1))
    assert_agrees(source, contents, x=normal(2, 1), z=normal(2, 5))


def test_a_sequence_longer_than_its_table_is_refused(tmp_path):
    source = graph("float[N,T,U,4] x", f"{LENGTHS} {BODIES['a cropped table']}", **ARRAYS)
    with pytest.raises(ad.AdamasError, match="only 9"):
        interpreted(read(source, tmp_path), normal(1, 2, 10, 4))


@pytest.mark.parametrize("batch", ["N", 2, 1])
def test_recurrent_states_are_inputs_and_can_be_fed_back(tmp_path, batch):
    body = """first = Slice(h, one, two, zero) a, last, carry = LSTM<hidden_size=3>(x, w, r, , , first, c)
        y = Concat<axis=0>(first, last)"""
    arrays = {"w": normal(1, 12, 2), "r": normal(1, 12, 3), "zero": [0], "one": [1], "two": [2]}
    inputs = f"float[T,{batch},2] x, float[2,{batch},3] h, float[1,{batch},3] c"
    source, rows = graph(inputs, body, **arrays), 1 if batch == 1 else 2
    with pytest.warns(ad.DataWarning) as notes:
        contents = read(source, tmp_path)
    assert any("The input h has the" in str(note.message) for note in notes)
    x, h, c = normal(4, rows, 2), normal(2, rows, 3), normal(1, rows, 3)

    def rows_first(array):
        return array.swapaxes(0, 1) if batch != 1 or len(array) == 1 else array[None]

    (state,) = interpreted(contents, *map(rows_first, (x, h, c)))
    (again,) = interpreted(contents, rows_first(x), state, rows_first(c))
    expected = reference(source, x=x, h=reference(source, x=x, h=h, c=c), c=c)
    np.testing.assert_allclose(again, rows_first(expected), atol=1e-5)
