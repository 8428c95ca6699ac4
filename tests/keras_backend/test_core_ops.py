import numpy as np
import pytest

from adamas import AdamasError, keras
from tests.keras_backend.traces import eager, traced

ops = keras.ops
either_way = pytest.mark.parametrize("run", [eager, traced])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


@either_way
@pytest.mark.parametrize(("x", "expected"), [(4.0, [4, 0.5]), (-4.0, [8, -2])])
def test_the_branch_not_taken_gives_no_nan(run, x, expected):
    def root_or_negative(x):
        shared = 2 * x
        return ops.cond(x > 0, lambda: ops.sqrt(2 * shared), lambda: -shared)

    np.testing.assert_allclose(
        run(lambda x: (root_or_negative(x), ops.grad(root_or_negative)(x)), x), expected
    )


def test_a_branch_in_a_vectorized_map_gives_no_nan():
    def roots(x):
        return ops.vectorized_map(lambda e: ops.cond(e > 0, lambda: ops.sqrt(e), lambda: -e), x)

    assert ops.grad(roots)(np.array([4.0, -4.0])).tolist() == [0.25, -1]


@either_way
def test_only_the_branch_taken_checks_its_indices(run):
    def guarded(table, index, limit):
        return ops.cond(index < limit, lambda: ops.take(table, index), lambda: -1.0)

    assert run(guarded, [5.0, 6.0], 2, 2) == -1
    with pytest.raises((AdamasError, IndexError), match="range"):
        run(guarded, [5.0, 6.0], 2, 3)


@either_way
@pytest.mark.parametrize(("index", "expected"), [(-1, [11, 2]), (1, [1, 6]), (2, [1, 2]), (7, [1, 2])])
def test_only_the_branch_taken_assigns(run, index, expected):
    first, second = keras.Variable(1.0), keras.Variable(2, dtype="int32")

    def nested(index):
        second.assign_add(1)
        ops.cond(index == 1, lambda: second.assign(second * 2), lambda: second.assign(0))

    def add_ten(_):
        first.assign_add(10)

    def step(index):
        with keras.StatelessScope():
            ops.switch(index, [add_ten, nested, lambda _: None], index)
            return first.value, second.value

    assert list(run(step, index)) == expected


@pytest.mark.slow
def test_an_optimizer_full_of_branches_compiles_to_what_it_does_eagerly():
    found = []
    for run_eagerly in (True, False):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="ones")])
        inner = keras.optimizers.SGD(0.1, gradient_accumulation_steps=2, use_ema=True, ema_momentum=0.5)
        optimizer = keras.optimizers.LossScaleOptimizer(inner, initial_scale=2.0**127, dynamic_growth_steps=2)
        model.compile(optimizer, "mse", run_eagerly=run_eagerly)
        model.fit(normal(40, 3), normal(40, 1), batch_size=4, shuffle=False, verbose=0)
        found.append(np.concatenate([v.numpy().ravel() for v in (*model.weights, *optimizer.variables)]))
        assert 0 < int(inner.iterations) < 5  # The first steps overflow, and are skipped.
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_traced_branches_must_agree():
    with pytest.raises(ValueError, match="one shape"):
        traced(lambda x: ops.cond(x > 0, lambda: ops.ones(2), lambda: ops.ones(1)), 1.0)


@either_way
@pytest.mark.parametrize("reverse", [False, True])
def test_scans_give_running_products(run, reverse):
    for length in (1, 2, 3, 6, 7):
        x, direction = normal(length, 2), -1 if reverse else 1
        expected = np.cumprod(x[::direction], 0)[::direction]
        in_turn = run(
            lambda x: ops.scan(lambda c, e: (c * e, {"y": c * e}), ops.ones(2), x, reverse=reverse), x
        )
        in_pairs = run(lambda x: ops.associative_scan(ops.multiply, x, reverse, axis=1), x.T)
        np.testing.assert_allclose([in_turn[1]["y"], in_pairs.T], [expected] * 2, rtol=1e-6)
        np.testing.assert_allclose(in_turn[0], x.prod(0), rtol=1e-6)


def test_a_map_over_nothing_has_the_shape_of_its_results():
    for loop in (ops.map, ops.vectorized_map):
        assert loop(lambda x: ops.tile(x, 2), np.ones((0, 3))).shape == (0, 6)


@either_way
def test_loops_have_gradients(run):
    def doubled_past_ten(x):
        return ops.while_loop(lambda x: x < 10, lambda x: 2 * x, x, maximum_iterations=6)

    def all_of(x):
        counted = ops.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x), (0, 1.0))[1]
        summed = ops.fori_loop(1, 4, lambda i, y: y + i * x, 0.0)
        return doubled_past_ten(x), ops.grad(doubled_past_ten)(x), doubled_past_ten(x / 64), counted, summed

    assert list(run(all_of, 3.0)) == [12, 4, 3, 27, 18]


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        (lambda x: ops.while_loop(lambda x: x < 9, lambda x: x + 1, x), "no maximum_iterations"),
        (lambda x: ops.fori_loop(0, x, lambda _, y: y, x), "traced bounds"),
        (lambda x: ops.fori_loop(0, 10**9, lambda _, y: y, x), "more than 1,024 turns"),
    ],
)
def test_a_loop_that_cannot_be_unrolled_is_refused(loop, words):
    with pytest.raises(AdamasError, match=words):
        traced(loop, 1)


KERNEL = normal(2, 2, 3, 2)
MAPPED = {
    "elementwise": lambda x: ops.where(x > 0, ops.exp(x), x[0]) * KERNEL[0, 0, :, 0] + ops.sum(x),
    "moves": lambda x: ops.concatenate([ops.pad(x, 1).T[1:4, ::2, 1], ops.ones((3, 1))], 1),
    "reductions": lambda x: (ops.softmax(x, 0), ops.cumsum(x, 1), ops.argmax(x), ops.sort(x), ops.any(x > 2)),
    "products": lambda x: (x @ KERNEL[0, 0], x[0].T @ x[1], x @ x.transpose(0, 2, 1), KERNEL @ x[0, :2]),
    "lookups": lambda x: (x[ops.argmax(x[:, 0, 0])], ops.take(KERNEL, ops.argmax(x[:2, 0], 0), 0)),
    "scatters": lambda x: ops.segment_sum(x, ops.argmax(x[:, 0], 1), 3),
    "windows": lambda x: (
        ops.max_pool(ops.conv(x[None], KERNEL), 2),
        ops.conv(KERNEL, x[:1, :2, :, None][..., :2, :]),
    ),
    "gradients": lambda x: ops.grad(lambda k: ops.tanh(ops.conv(x[None], k) @ k[0, 0, :2]))(KERNEL),
    "branches": lambda x: ops.cond(x[0, 0, 0] > 0, lambda: x, lambda: -x),
    "constant": lambda x: ops.ones(2),
}


@pytest.mark.filterwarnings("ignore:vectorized_map repeats the op conv")
@pytest.mark.parametrize("name", MAPPED)
def test_a_vectorized_map_calls_its_function_once(name):
    x, calls = normal(5, 4, 4, 3), []
    found = eager(lambda x: ops.vectorized_map(lambda e: calls.append(e) or MAPPED[name](e), x), x)
    expected = eager(lambda x: ops.map(MAPPED[name], x), x)
    assert len(calls) == 1
    for one, other in zip(*map(keras.tree.flatten, (found, expected)), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (
            lambda x: keras.layers.GRU(1, kernel_initializer="ones", recurrent_initializer="ones")(x),
            "recurrent",
        ),
        (lambda x: ops.conv(ops.ones((1, 3, 2)), x), "the op conv"),
    ],
)
def test_a_vectorized_map_says_when_it_must_loop(function, words):
    x = normal(3, 2, 2, 2)
    with pytest.warns(UserWarning, match=words):
        found = ops.vectorized_map(function, x)
    np.testing.assert_allclose(found, ops.map(function, x), rtol=1e-5)


@either_way
@pytest.mark.parametrize(("given", "start"), [((1, 2), (1, 2)), ((9, -4), (2, 1))])
def test_a_block_stays_inside_its_tensor(run, given, start):
    x, block = normal(4, 5), normal(2, 3)
    inside, replaced = np.s_[start[0] : start[0] + 2, start[1] : start[1] + 3], x.copy()
    replaced[inside] = block

    def both(x, at):
        return [(ops.slice(x, each, (2, 3)), ops.slice_update(x, each, block)) for each in (at, given)]

    for read, written in run(both, x, given):
        np.testing.assert_array_equal(read, x[inside])
        np.testing.assert_array_equal(written, replaced)


@either_way
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_scatters_combine_the_updates_of_one_place(run, dtype):
    x, updates = (10 * normal(2, 3, 2)).astype(dtype), (10 * normal(6, 2)).astype(dtype)
    indices = np.array([[0, 1], [1, 2], [0, 1], [1, -1], [0, 1], [0, 0]])
    for reduction, ufunc in {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}.items():
        expected = x.copy()
        ufunc.at(expected, tuple(indices.T), updates)
        found = run(lambda *given, how=reduction: ops.scatter_update(*given, how), x, indices, updates)
        np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
    assert run(lambda at, v: ops.scatter(at, v, (3,)), [[2], [0], [2]], [1, 2, 4]).tolist() == [2, 0, 5]
