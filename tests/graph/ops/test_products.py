"""Products of stacks and einsum, against NumPy."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.graph.composites import expand
from adamas.graph.value import ROWS, parameter
from adamas.graph.walk import topological
from tests.support.cases import Case
from tests.support.guarded import CHIPS, check_case, guarded_device

SUBSCRIPTS = [
    ("ij,jk", (3, 5), (5, 6)),
    ("ba", (3, 5)),
    ("ii", (4, 4)),
    ("iji->ij", (4, 3, 4)),
    ("iii->i", (3, 3, 3)),
    ("i,j->ji", (3,), (5,)),
    (",i", (), (5,)),
    ("...ij,...jk", (2, 1, 5, 6), (3, 6, 7)),
    ("i...j, j... -> ...i", (5, 2, 3, 6), (6, 3)),
    ("bij,bjk->bik", (1, 5, 1), (2, 6, 7)),
    ("abcd,dbxy->yacx", (2, 3, 4, 5), (5, 3, 2, 6)),
    ("bi,ij,bj->b", (4, 5), (5, 6), (4, 6)),
    ("ab,cd,bc,de,A->Aea", (2, 3), (4, 5), (3, 4), (5, 6), (2,)),
]


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(np.float32) for shape in shapes]


def ops_of(subscripts, *shapes):
    operands = [parameter(str(n), shape) for n, shape in enumerate(shapes)]
    return [value.op for value in topological(expand([ops.einsum(subscripts, *operands)], training=False))]


@pytest.mark.parametrize("case", SUBSCRIPTS, ids=lambda case: case[0])
def test_einsum_is_numpys(case):
    arrays = normal(*case[1:])
    np.testing.assert_allclose(ops.einsum(case[0], *arrays), np.einsum(case[0], *arrays), 1e-5, 1e-5)


def test_random_subscripts_give_numpys_results():
    random = np.random.default_rng(1)
    for _ in range(150):
        lengths = dict(zip("abcde", random.integers(1, 7, 5), strict=True))
        terms = [
            "".join(random.choice(list(lengths), random.integers(4))) for _ in range(random.integers(1, 5))
        ]
        used = random.permutation(sorted(set("".join(terms))))
        subscripts = f"{','.join(terms)}->{''.join(used[: random.integers(len(used) + 1)])}"
        arrays = normal(*([lengths[label] for label in term] for term in terms))
        exact = np.einsum(subscripts, *(np.float64(array) for array in arrays))
        np.testing.assert_allclose(ops.einsum(subscripts, *arrays), exact, 1e-6, 1e-6, err_msg=subscripts)


@pytest.mark.parametrize(
    ("name", "shapes", "arguments"),
    [
        ("matmul", [(2, 1, 5, 6), (3, 6, 7)], ()),
        ("matmul", [(5, 6), (3, 6, 7)], ()),
        ("matmul", [(3, 5, 6), (1, 1, 6, 7)], ()),
        ("matmul", [(6,), (3, 6, 7)], ()),
        ("dot", [(2, 3, 4), (5, 4, 6)], ()),
        ("dot", [(), (5,)], ()),
        ("outer", [(2, 3), (4,)], ()),
        ("tensordot", [(2, 3, 4), (3, 4, 5)], ()),
        ("tensordot", [(2, 3), (4,)], (0,)),
        ("tensordot", [(2, 3, 4), (4, 5, 3)], (([-1, 1], [0, 2]),)),
    ],
)
def test_the_other_products_are_numpys(name, shapes, arguments):
    arrays = normal(*shapes)
    expected = getattr(np, name)(*arrays, *arguments)
    np.testing.assert_allclose(getattr(ops, name)(*arrays, *arguments), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.einsum(x, x), "subscripts such as"),
        (lambda x: ops.einsum("b1j", x), "subscripts such as"),
        (lambda x: ops.einsum("bij,bjk", x), "an array for each term"),
        (lambda x: ops.einsum("bi", x), "does not fit"),
        (lambda x: ops.einsum("bij->bik", x), "only once"),
        (lambda x: ops.einsum("b...->b", x), "needs a `...`"),
        (lambda x: ops.einsum("bij,bji->b", x, x), "different lengths"),
        (lambda x: ops.einsum("bii->b", x), "different lengths"),
        (lambda x: ops.einsum("aij,bij->ab", x, x), "can pair rows"),
        (lambda x: ops.outer(x, x), "would mix the rows"),
        (lambda x: ops.tensordot(x, np.ones((5, 2)), 1), "equal lengths"),
        (lambda x: ops.tensordot(x, x, 10**12), "has no axis"),
        (lambda x: ops.tensordot(x, x, ([[1], 2], [1])), "has no axis"),
        (lambda x: x @ x, "matmul needs shapes"),
        (lambda x: x @ np.ones((2, 6, 7)), "do not broadcast"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ad.AdamasError, match=words):
        call(ad.Input((5, 6)))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("btd,dhe->bthe", [(ROWS, 9, 8), (8, 2, 5)]),
        ("hed,bthe->btd", [(2, 5, 8), (ROWS, 9, 2, 5)]),
        ("ts,bsd->btd", [(7, 9), (ROWS, 9, 8)]),
    ],
)
def test_a_product_with_a_weight_is_one_dense_matmul(subscripts, shapes):
    found = ops_of(subscripts, *shapes)
    assert found.count("matmul") == 1
    assert not {"batched_matmul", "multiply", "sum"} & set(found)


def test_the_order_of_products_keeps_results_small():
    vector, wide, tall = (parameter(str(n), s) for n, s in enumerate([(ROWS, 5000), (5000, 2), (2, 5000)]))
    assert max(v.size for v in topological([ops.einsum("ij,jk,bi->bk", wide, tall, vector)])) == 10000


@pytest.mark.slow
def test_tensors_and_jit_agree_with_numpy():
    arrays, subscripts = normal((9, 5, 2, 6), (9, 7, 2, 6)), "bthd,bshd->hbts"
    expected = np.einsum(subscripts, *arrays)
    np.testing.assert_allclose(ops.einsum(subscripts, *map(ad.tensor, arrays)).numpy(), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(ad.jit(lambda *xs: ops.einsum(subscripts, *xs))(*arrays), expected, 1e-5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "subscripts", "shapes"),
    [
        (0, "sji,skj->sik", ((1, 270, 150), (2, 133, 270))),
        (1, "isj,jks->sik", ((33, 3, 5), (5, 19, 3))),
    ],
)
def test_stacks_without_rows_stay_within_their_buffers(chip, subscripts, shapes):
    case = Case(subscripts, lambda a, b: ops.einsum(subscripts, a, b) / 16, shapes)
    check_case(case, guarded_device(list(CHIPS)[chip], threads=3))


def attend(x):
    weights = ops.softmax(ops.einsum("btd,bsd->bts", x, x))
    return (
        ops.einsum("bts,bsd->bd", weights, x)
        + ops.mean(weights @ x, 1)
        + ops.einsum("btt->b", weights)[:, None]
    )


@pytest.mark.slow
def test_padding_and_open_lengths_change_nothing():
    model = ad.Sequential([ad.Input((None, 6)), ad.Masking(), ad.Lambda(attend)])
    (x,) = normal((2, 9, 6))
    x[0, 5:] = 0
    expected = [attend(x[:1, :5])[0], attend(x[1:])[0]]
    np.testing.assert_allclose(model.predict(x), expected, 1e-5, 1e-5)


@pytest.mark.slow
def test_a_checkpoint_that_spells_a_product_as_a_sum_resumes_to_the_same_bits(tmp_path, monkeypatch):
    def trained(epochs, name, product):
        layers = [ad.Input((5, 6)), ad.Dense(6), ad.Lambda(lambda x: product(x, x.transpose(0, 2, 1)))]
        model = ad.Sequential(layers, seed=0)
        model.fit(
            *normal((8, 5, 6), (8, 5, 5)),
            loss="mse",
            epochs=epochs,
            checkpoint=tmp_path / name,
            resume=True,
            verbose=False,
        )
        return model.get_weights()[0]

    def as_released(a, b):
        return ops.sum(a[..., None] * b[..., None, :, :], -2)

    with monkeypatch.context() as patch:  # Only a run that an earlier release began may change its graph.
        patch.setattr("adamas.training.checkpoints.resuming.VERSION", 3)
        trained(1, "resumed.safetensors", as_released)
    resumed = trained(2, "resumed.safetensors", ops.matmul)
    np.testing.assert_array_equal(resumed, trained(2, "whole.safetensors", as_released))
