from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest

import adamas as ad
from adamas.compiler.plan import launches
from adamas.devices.cpu.device import CpuDevice
from tests.support.guarded import assert_close
from tests.support.layouts import assert_same

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(9, 20)).astype(np.float32), RANDOM.normal(size=(20, 7)).astype(np.float32)
Frozen = make_dataclass("Frozen", ["array"], frozen=True)

FUNCTIONS = {
    "network": lambda x, w, ops: (ops.tanh(x @ w + w[0]) ** 2).mean(),
    "transposes": lambda x, w, ops: ((x.T @ x) @ (w @ w.T)).sum() + (w.T @ x.T).max(),
    "vectors": lambda x, w, ops: x[0] @ w @ w[1] + (x @ w[:, 0]).sum(),
    "stacks": lambda x, w, ops: (x.reshape(3, 3, 20) @ w[:, :6].T.reshape(3, 20, 2)).sum(),
    "softmax": lambda x, w, ops: (ops.softmax(x @ w, 0) * w[:9]).sum(),
    "powers": lambda x, w, ops: (abs(x[:, :7]) ** w[:9] + 2 ** w[:9]).mean(),
    "choices": lambda x, w, ops: ops.where(x > 0, x, ops.exp(x)).sum(0)[::2] @ w[::2, 0],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_pytorchs_at_once_or_compiled(device, name, torch):
    def function(x, w):
        return FUNCTIONS[name](x, w, ad.ops)

    theirs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (X, W)]
    expected = FUNCTIONS[name](*theirs, torch)
    expected.backward()
    x, w = ad.tensor(X, device), ad.tensor(np.asfortranarray(W), device)
    value, gradients = ad.grad(function, (0, 1), with_value=True)(x, w)
    for found in (function(x, w), ad.jit(function)(x, W), value):
        assert found.device == x.device
        assert_close(found.numpy(), expected.item())
    for found, wanted in zip(gradients, theirs, strict=True):
        assert_close(found.numpy(), wanted.grad.numpy())


def test_a_product_with_an_operand_that_is_constant(device):
    gradient = ad.grad(lambda x: (x @ W).sum())(ad.tensor(X, device))
    assert_close(gradient.numpy(), np.tile(W.sum(1), (9, 1)))


def test_a_chain_of_elementwise_ops_is_one_kernel(monkeypatch):
    programs, build = [], CpuDevice.build
    monkeypatch.setattr(CpuDevice, "build", lambda *given: programs.append(build(*given)) or programs[-1])
    y = ad.jit(lambda x, w: ad.ops.sigmoid(2 * x + w[:, 0]) - x * x)(X, W)
    assert type(y) is np.ndarray
    assert_close(y, 1 / (1 + np.exp(-2 * X - W[:, 0])) - X * X)
    assert len(list(launches(programs[0].plan.step))) == 1


def test_it_is_traced_once_for_each_set_of_shapes_and_settings():
    traces = []

    @ad.jit
    def scaled(x, factor, axis=None):
        traces.append(x.shape)
        return x.sum(axis) * factor

    for factor in (0.5, 2.0, np.float32(3)):
        assert_close(scaled(X, factor, axis=0), X.sum(0) * factor)
    assert len(traces) == 1
    assert_close(scaled(X, 2.0, axis=1), X.sum(1) * 2)
    assert_close(scaled(W[::-1], 2.0, axis=1), W[::-1].sum(1) * 2)
    assert scaled([1, 2, 3], 2) == 12
    assert (len(traces), scaled.__name__) == (4, "scaled")


def test_arguments_and_results_may_be_nested(device):
    pair = namedtuple("pair", "first second")

    @ad.jit
    def turned(given, flag):
        a, b = given["pair"].first
        return {
            "sum": pair(a + b, None),
            "rest": [given["pair"].second > 0, given["pair"].second, 1.5, flag | flag],
        }

    x = ad.tensor(X, device)
    found = turned({"pair": pair(x[:2], x[3:].T)}, x[0] > 0)
    assert_same(found["sum"].first, X[0] + X[1])
    for each, wanted in zip(found["rest"], [X[3:].T > 0, X[3:].T, np.float32(1.5), X[0] > 0], strict=True):
        assert_same(each, wanted)
    found["rest"][1][...] = 0
    assert_same(x, X)


def test_a_change_to_an_array_or_a_tensor_from_outside_is_seen(device):
    outside, tensor = W.copy(), ad.tensor(W[0], device)

    def function(x):
        return (x @ outside * (ad.ops.exp(tensor * 0) + tensor) + (outside[:9] == x[:, :7])).sum()

    x, compiled, gradient = ad.tensor(X, device), ad.jit(function), ad.grad(function)
    first = compiled(x)
    assert_close(first.numpy(), (X @ W * (1 + W[0])).sum())
    assert_close(gradient(x).numpy()[0], W @ (1 + W[0]))
    outside *= 2
    assert_same(compiled(x), 2 * first.numpy())
    assert_close(gradient(x).numpy()[0], 2 * W @ (1 + W[0]))
    tensor += 1
    assert_close(compiled(x).numpy(), (2 * X @ W * (2 + W[0])).sum())


def test_gradients_nest_without_confusing_their_variables():
    assert ad.grad(lambda x: x**3)(2) == 12
    assert ad.jit(ad.grad(ad.grad(ad.jit(lambda x: x**3))))(5.0) == 30
    assert ad.grad(lambda x: x * ad.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ad.jit(lambda x: ad.grad(lambda a, b: a * b)(x, x))(3.0) == 3
    assert ad.grad(lambda a, b: a * 2, (1, 0))(1.0, 2.0) == (0, 2)


def test_other_results_come_with_the_gradient_and_can_be_differentiated():
    def cube(x):
        return x**3, {"square": x * x, "nothing": None, "one": 1}

    assert ad.grad(cube, has_aux=True)(2.0) == (12, {"square": 4, "nothing": None, "one": 1})
    (value, others), gradients = ad.grad(cube, (0,), with_value=True, has_aux=True)(2.0)
    assert (value, others["square"], gradients) == (8, 4, (12,))
    assert ad.grad(lambda x: ad.grad(cube, has_aux=True)(x)[1]["square"])(5.0) == 10


def test_a_value_that_leaves_an_inner_gradient_by_a_closure_keeps_its_own_gradient():
    def outer(x):
        kept = []
        slope = ad.grad(lambda y: kept.append(y * y) or kept[0])(x)
        return slope * kept[0]

    assert ad.grad(outer)(3.0) == 6 * 3**2


def test_an_exponent_that_is_an_argument_has_the_right_gradients_at_zero():
    gradient = ad.grad(lambda x, p: x**p)
    assert [gradient(0.0, p) for p in (1.0, 2.0, 3.0)] == [1, 0, 0]
    assert [ad.grad(gradient)(0.0, p) for p in (1.0, 2.0, 3.0)] == [0, 2, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, flag: x / len(x),
        lambda x, flag: ad.ops.where(flag, x, 0) * flag,
        lambda x, flag: (x[0, :2] != [float(X[0, 0]), 0]) & flag,
        lambda x, flag: ad.ops.softmax(x[:, :1]),
        lambda x, flag: ad.ops.reshape(x, -1),
    ],
)
def test_what_runs_at_once_compiles_too(function):
    assert_close(ad.jit(function)(X, True), function(ad.tensor(X), True).numpy())


@pytest.mark.slow
def test_a_hessian_vector_product(torch):
    def energy(w, x, tanh):
        return (tanh(x @ w) ** 2).sum()

    found = ad.grad(lambda w: (ad.grad(energy)(w, X, ad.ops.tanh) * W[::-1]).sum())(W / 5)
    x, w, direction = (torch.tensor(each.astype(float)) for each in (X, W / 5, W[::-1]))
    _, expected = torch.autograd.functional.hvp(lambda w: energy(w, x, torch.tanh), w, direction)
    assert_close(found, expected.numpy())


def test_a_compiled_descent_fits_a_line(device):
    x = ad.tensor(X.reshape(-1), device)
    gradient = ad.grad(lambda p: ((p["a"] * x + p["b"] - (3 * x - 1)) ** 2).mean())
    step = ad.jit(lambda p, rate: {name: p[name] - rate * g for name, g in gradient(p).items()})
    p = {"a": ad.tensor(0, device), "b": 0.0}
    for _ in range(40):
        p = step(p, 0.3)
    assert [p["a"].item(), p["b"].item()] == pytest.approx([3, -1], rel=1e-5)


def test_a_compiled_function_serves_as_an_activation():
    model = ad.Sequential(
        [ad.Input((20,)), ad.Activation(ad.jit(lambda x: x - x.mean(-1, keepdims=True)))], device="cpu"
    )
    assert_close(model.predict(X), X - X.mean(-1, keepdims=True))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ad.jit(3), "takes a function"),
        (lambda: ad.jit(lambda x: np.exp(x))(X), "adamas.ops, not NumPy"),
        (lambda: ad.jit(lambda x: x if x.sum() > 0 else -x)(X), "ops.where"),
        (lambda: ad.jit(lambda x: x @ x)(X), r"\(9, 20\) and \(9, 20\)"),
        (lambda: ad.jit(lambda x: None)(X), "gave no array"),
        (lambda: ad.jit(lambda x: "text")(X), "real numbers"),
        (lambda: ad.jit(lambda x, s: x)(X, set()), "one is a set"),
        (lambda: ad.jit(lambda x, s: x)(X, Frozen(X)), "one is a Frozen"),
        (lambda: ad.jit(lambda x: x ^ 2)(X), "take integers or conditions"),
        (lambda: ad.jit(lambda x: x.__setitem__(0, 1))(X), "cannot be changed in place"),
        (lambda: ad.jit(lambda x: x.argsort())(X), "called with stand-ins"),
        (lambda: ad.grad(lambda x: x, holomorphic=True), "does not support the argument holomorphic"),
        (lambda: ad.grad(lambda x: x.sum(), has_aux=True)(X), "must return a pair"),
        (lambda: ad.jit(lambda x: x)(X[:0]), "empty array"),
        (lambda: ad.jit(lambda x: ad.matmul(x, W, out=np.zeros((9, 7))))(X), "no out inside"),
        (lambda: ad.grad(lambda x: x)(X), r"one number, but it gave shape \(9, 20\)"),
        (lambda: ad.grad(lambda x: x, 1)(X), "only 1 came"),
        (lambda: ad.grad(lambda x: x, (0, 0)), "argnums"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ad.AdamasError, match=message):
        mistake()


def test_a_stand_in_that_outlives_its_function_is_refused():
    kept = []
    ad.jit(lambda x: kept.append(x) or x)(X)
    with pytest.raises(ad.AdamasError, match="from another"):
        ad.jit(lambda y: y + kept[0])(X * 2)
