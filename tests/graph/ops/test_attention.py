"""`ops.dot_product_attention` against PyTorch, in each place that ops run, and at its edges."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from adamas.graph.attention.gradients import in_plain_ops
from adamas.graph.gradients import pull_back
from adamas.graph.interpreter import interpret
from tests.support.attention_cases import random_scene
from tests.support.cases import Case
from tests.support.guarded import assert_close

RANDOM = np.random.default_rng(0)
Q, K, V = (RANDOM.standard_normal(shape, np.float32) for shape in [(2, 5, 4, 3), (2, 7, 2, 3), (2, 7, 2, 6)])
BIAS = RANDOM.standard_normal((4, 5, 7), np.float32)
MASK = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 1, 1, 1]], bool)[:, None, None]


def attend(query, key, value, bias):
    return ops.dot_product_attention(query, key, value, bias, MASK, 0.7, is_causal=True)


def test_two_orders_of_gradients_agree_with_pytorch(torch):
    def first(*operands):
        return ad.grad(lambda *xs: ops.sin(attend(*xs)).sum(), (0, 1, 2, 3))(*operands)

    def second(*operands):
        return ad.grad(lambda *xs: sum((g * g).sum() for g in first(*xs)), (0, 1, 2, 3))(*operands)

    operands = q, k, v, bias = [
        torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (Q, K, V, BIAS)
    ]
    hidden = torch.tensor(~(MASK & np.tri(5, 7, dtype=bool)))
    y = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), bias.masked_fill(hidden, -np.inf), scale=0.7, enable_gqa=True
    ).transpose(1, 2)
    firsts = torch.autograd.grad(y.sin().sum(), operands, create_graph=True)
    seconds = torch.autograd.grad(sum((g * g).sum() for g in firsts), operands)
    ours = ad.jit(lambda *xs: (attend(*xs), *first(*xs), *second(*xs)))(Q, K, V, BIAS)
    for actual, expected in zip(ours, (y, *firsts, *seconds), strict=True):
        assert_close(actual, expected.detach().numpy())


@pytest.mark.slow
def test_tensors_of_similar_lengths_share_a_kernel(monkeypatch):
    tensors = [ad.tensor(x, "cpu") for x in (Q, K, V, BIAS)]
    assert_close(attend(*tensors).numpy(), attend(Q, K, V, BIAS))
    monkeypatch.setattr("adamas.tracing.jit.TracedFunction", None)
    shorter = attend(tensors[0][:, :3], *tensors[1:3], tensors[3][:, :3])
    assert_close(shorter.numpy(), attend(Q, K, V, BIAS)[:, :3])


@pytest.mark.parametrize("seed", range(12))
def test_the_plain_ops_give_what_the_fused_ones_do(seed):
    scene = random_scene(seed, lengths=(1, 2, 3, 6))
    case = Case(scene.name, scene, scene.shapes)
    fused, arrays = case.graph(), case.arrays(2)
    if scene.masks or scene.is_causal:
        arrays[f"p{seed % 3}"][0, -1, 0, 0] = np.nan
    (result, *gradients), (plain, *plain_gradients) = (
        interpret(outputs, arrays, 2) for outputs in (fused, in_plain_ops(fused, pull_back))
    )
    np.testing.assert_allclose(plain, result, atol=1e-12)
    for actual, expected in zip(plain_gradients, gradients, strict=True) if np.isfinite(result).all() else ():
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.slow
def test_minus_infinity_hides_a_key_but_the_lowest_number_does_not():
    def result_and_gradients(bias):
        def total(*operands):
            return ops.dot_product_attention(*operands, bias).sum()

        return ops.dot_product_attention(Q, K, V, bias), *ad.grad(total, (0, 1, 2))(Q, K, V)

    compiled = ad.jit(result_and_gradients)
    assert not any(array.any() for array in compiled(np.full(7, -np.inf)))
    result, _, _, by_value = compiled(np.full(7, np.finfo("f4").min))
    assert_close(result, np.broadcast_to(V.mean(1, keepdims=True).repeat(2, 2), result.shape))
    assert_close(by_value, np.full(V.shape, 2 * 5 / 7))


@pytest.mark.slow
def test_dropout_drops_its_share_of_weights_anew_at_each_call_and_repeats_with_the_seed():
    zeros, identity = np.zeros((3, 64, 2, 1)), np.broadcast_to(np.eye(64)[:, None], (3, 64, 2, 64))

    def weights():
        return 64 * ops.dot_product_attention(zeros, zeros, identity, dropout=0.25)

    compiled = ad.jit(weights, seed=0)
    first, second = compiled(), compiled()
    np.testing.assert_array_equal(ad.jit(weights, seed=0)(), first)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(4))):
        assert ((first == 0) & (other == 0)).mean() == pytest.approx(0.25**2, abs=0.01)


def test_long_arrays_are_taken_in_blocks_of_queries(monkeypatch):
    expected = attend(Q, K, V, BIAS)
    monkeypatch.setattr("adamas.graph.attention.reference._SCORES_AT_ONCE", 2 * K[..., 0].size * 2)
    np.testing.assert_allclose(attend(Q, K, V, BIAS), expected, rtol=1e-6)


def test_one_query_may_serve_a_whole_batch_and_the_scale_may_be_an_array():
    expected = ops.dot_product_attention(Q[:1].repeat(2, 0), K, V, scale=2)
    assert_close(ops.dot_product_attention(Q[:1], K, V, scale=np.array([2])), expected)


@pytest.mark.parametrize("wrap", [np.asarray, ad.tensor])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query": Q[0]}, "four axes"),
        ({"key": K[..., :2]}, "same depth"),
        ({"value": V[:, :6]}, "same length and heads"),
        ({"query": Q[:, :, :3]}, "multiple of the key's"),
        ({"query": Q.repeat(2, 0)}, "same batch"),
        ({"mask": MASK[:, 0, 0]}, r"write mask\[:, None, None, :\]"),
        ({"mask": np.where(MASK, 0, -np.inf)}, "negative numbers as the bias"),
        ({"bias": BIAS[:3]}, "must broadcast"),
        ({"scale": np.nan}, "scale must be a finite number"),
        ({"scale": np.ones(3)}, "scale must be one number"),
        ({"dropout": 1}, "dropout must be"),
        ({"is_causal": "no"}, "is_causal must be True or False"),
    ],
)
def test_mistakes_are_explained(changes, message, wrap):
    arguments = {"query": Q, "key": K, "value": V} | changes
    with pytest.raises(ad.AdamasError, match=message):
        ops.dot_product_attention(**arguments | {"query": wrap(arguments["query"])})
