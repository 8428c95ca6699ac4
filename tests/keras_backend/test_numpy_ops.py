"""The ops of `keras.ops.numpy`, `math` and `linalg`, and the operators of a tensor."""

import operator

import numpy as np
import pytest

import adamas as ad
from adamas import keras
from adamas.graph.value import parameter
from keras_adamas import GradientTape
from keras_adamas.src.operands import wrap
from tests.keras_backend.numpy_cases import CASES, CUBE, DEFINITE, PLACES, ROW, X, Y, array, floats

ops, tree = keras.ops, keras.tree


def arrays_in(args):
    return [x for x in tree.flatten(args) if isinstance(x, np.ndarray)]


def with_arrays(args, arrays):
    new = iter(arrays)
    return tree.map_structure(lambda x: next(new) if isinstance(x, np.ndarray) else x, args)


def run(case, arrays):
    return tree.flatten(getattr(ops, case.name)(*with_arrays(case.args, arrays), **case.kwargs))


def reference(case, arrays):
    with np.errstate(all="ignore"):
        return list(map(np.asarray, tree.flatten(case.like(*with_arrays(case.args, arrays), **case.kwargs))))


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    if actual.dtype.kind != "f":
        tolerance = 0
    # A sum's error is in proportion to its largest terms.
    scale = min(np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0), 10)
    np.testing.assert_allclose(np.array(actual, float), expected.astype(float), tolerance, tolerance * scale)


def traced(x, name="x"):
    return wrap(
        parameter(name, x.shape, x.dtype.name if x.dtype.name in ("float32", "bool") else "int32"), x.dtype
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_types_and_gradients(case):
    arrays = arrays_in(case.args)
    expected = reference(case, arrays)
    for actual, wanted in zip(run(case, arrays), expected, strict=True):
        assert actual.dtype == (case.to or wanted.dtype.name.replace("64", "32"))
        assert_close(actual, wanted)

    unknown = [traced(x, str(n)) for n, x in enumerate(arrays)]
    if not case.traces:
        with pytest.raises(ad.AdamasError, match=f"({case.name}|svd|nonzero).* traced"):
            run(case, unknown)
        return
    assert [y.shape for y in run(case, unknown)] == [y.shape for y in expected]

    tensors = [ops.array(x) for x in arrays]
    sources = [n for n, x in enumerate(arrays) if x.dtype == np.float32]
    with GradientTape() as tape:
        tape.watch([tensors[n] for n in sources])
        results = run(case, tensors)
    for actual, wanted in zip(results, expected, strict=True):  # Decompositions now take the graph's ops.
        assert_close(actual, wanted)
    outputs = [n for n, y in enumerate(results) if y.dtype == "float32" and y.size]
    if not (case.smooth and sources and outputs):
        return

    rng = np.random.default_rng(0)
    upstreams = [rng.normal(size=results[n].shape).astype(np.float32) for n in outputs]
    gradients = tape.gradient([results[n] for n in outputs], [tensors[n] for n in sources], upstreams, "zero")
    for source, gradient in zip(sources, gradients, strict=True):
        direction = rng.normal(size=gradient.shape)

        def total(step, source=source, direction=direction):
            moved = [x.astype(float) if n in sources else x for n, x in enumerate(arrays)]
            moved[source] = moved[source] + step * direction
            found = reference(case, moved)
            return sum((found[n] * g).sum() for n, g in zip(outputs, upstreams, strict=True))

        terms = gradient.numpy() * direction
        slope = (total(1e-6) - total(-1e-6)) / 2e-6
        assert terms.sum() == pytest.approx(slope, abs=1e-6 + 1e-4 * np.abs(terms).sum())


KINKS = {
    "abs": lambda o, x: o.numpy.absolute(x),
    "max": lambda o, x: o.numpy.max(x),
    "min with initial": lambda o, x: o.numpy.min(x, initial=-1.0),
    "maximum": lambda o, x: o.numpy.maximum(x, 0.0),
    "clip": lambda o, x: o.numpy.clip(x, 0.0, 2.0),
    "prod": lambda o, x: o.numpy.prod(x),
    "square": lambda o, x: o.numpy.power(x, 2),
    "root": lambda o, x: o.numpy.power(x * x + x, 0.3),
    "exponent": lambda o, x: o.numpy.power(array([0, 0, 2, 0, 1]), x + 2),
    "norm": lambda o, x: o.linalg.norm(x[:, None], axis=1),
}


@pytest.mark.slow
def test_gradients_at_kinks_and_ties_are_jaxs(jax_backend):
    import jax

    x = array([-1, 0, 0.5, 2, 2])
    by_jax = {name: jax.grad(lambda x, f=f: f(jax_backend.ops, x).sum()) for name, f in KINKS.items()}
    expected = jax.jit(lambda x: {name: gradient(x) for name, gradient in by_jax.items()})(x)
    for name, f in KINKS.items():
        actual = ops.grad(lambda x, f=f: f(keras.src.backend.ops, x).sum())(x)
        np.testing.assert_allclose(actual, expected[name], 1e-5, err_msg=name)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ],
)
def test_operators_take_arrays_lists_and_variables_on_either_side(name):
    a, b, op = array([5, 1, 4], "int32"), array([2, 3, 4], "int32"), getattr(operator, name)
    variable = keras.Variable(b, dtype="int32", trainable=False)
    for pair in [(ops.array(a), b), (a, ops.array(b)), (a.tolist(), ops.array(b)), (ops.array(a), variable)]:
        result = op(*pair)
        assert ops.is_tensor(result)
        assert_close(result, np.asarray(op(a, b)))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (-x.T + abs(x).mT.T.swapaxes(0, 1)).reshape(4, -1).transpose(1, 0),
        lambda x: x.clip(max=1).astype("int32").flatten().cumsum()[::5],
        lambda x: np.std(x, axis=1, ddof=1, keepdims=True) + np.var(x) + np.mean(x) + np.max(x) + np.sum(x),
        lambda x: np.squeeze(np.reshape(x, (1, 24)))[np.argmax(x)] * np.transpose(x).any() * np.prod(x[0, 0]),
        lambda x: x[x > 0][x.argmin() % 3] + divmod(x, 2)[1] + np.float32(2) * x[~(x < 9).all(2)].size,
    ],
)
def test_methods_and_numpys_functions_work_as_on_arrays(use):
    assert_close(use(ops.array(CUBE)), use(CUBE))


def test_other_objects_get_their_turn_at_an_operator():
    x = ops.array(ROW)
    assert (x == None) is False  # noqa: E711
    assert x != "auto"
    assert isinstance(x + keras.Input((4,)), keras.KerasTensor)
    with pytest.raises(TypeError, match="slice_update"):
        x[0] = 1


def test_simple_ops_give_the_graphs_that_adamas_builds():
    x, w, ids = traced(CUBE), traced(floats(4, 2, 3), "w"), traced(PLACES, "ids")
    pairs = [
        (x**2, x.value * x.value),
        (1 - x / 255, 1 - x.value / 255),
        (x * ops.multiply(2.0, 3), x.value * 6),
        (ops.transpose(ops.reshape(ops.cast(x, "float32"), (2, -1, 4)), (0, 1, 2)), x.value),
        (ops.flip(ops.flip(x, 1), 1), x.value),
        (ops.flip(x[:, 1::-1], 1), x.value[:, 1::-1][:, ::-1]),
        (ops.matmul(x, w[:, 0]), x.value @ w.value[:, 0]),
        (ops.einsum("abc,cde->abde", x, w), ad.ops.einsum("abc,cde->abde", x.value, w.value)),
        (ops.mean(x, [1, 2]), x.value.mean((1, 2))),
    ]
    assert [ours.value.digest for ours, _ in pairs] == [own.digest for _, own in pairs]
    lookup = ops.take(w, ids, axis=0).value
    assert (lookup.op, lookup.inputs[0], lookup.inputs[1].shape) == ("take", w.value, ids.shape)


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda i: ops.take(X, i, 0),
        lambda i: ops.take(X, -i - 1, 0),
        lambda i: ops.take_along_axis(X, i[None], 0),
        lambda i: ops.array(X.T)[0, i],
        lambda i: ops.segment_sum(ROW[:1], i, 3),
        lambda i: ops.unravel_index(i, (3, 1))[0],
        lambda i: ops.bincount(-i),
    ],
)
def test_a_bad_index_raises(use, is_computed):
    with pytest.raises(ad.AdamasError, match="out of range"):
        use(ops.array([1]) * 3 if is_computed else ops.array([3])).numpy()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x[x > 0], "mask needs numbers that are not known"),
        (lambda x: x[: x.argmax()], "slice needs numbers"),
        (lambda x: ops.repeat(x, x.argmax(), 0), "repeat needs numbers"),
        (lambda x: ops.take(x, x), "must be integers"),
        (lambda x: x[3], "out of bounds"),
        (lambda x: ops.reshape(x, (5, 2)), r"reshape cannot take .* \(3, 4\)"),
        (lambda x: ops.sum(x, (0, -2)), "each axis once"),
        (lambda x: ops.max(x[:0]), "empty axes"),
        (lambda x: ops.concatenate([x, x[:0, :2]]), "may differ only there"),
        (lambda x: ops.inv(ops.broadcast_to(x[0, 0], (999, 999))), "inv of matrices of size 999"),
    ],
)
def test_errors_in_a_trace_name_the_op(use, message):
    with pytest.raises(ad.AdamasError, match=message):
        use(traced(X))


def test_an_op_on_the_host_refuses_a_gradient():
    with pytest.raises(ad.AdamasError, match="gradient of eigh"):
        ops.grad(lambda x: ops.eigh(x)[0].sum())(DEFINITE)
    gradient = ops.grad(lambda x: ops.svd(ops.stop_gradient(x), compute_uv=False)[0] * x.sum())(X)
    assert_close(gradient, np.full(X.shape, np.linalg.norm(X, 2)))


def test_gradients_pass_through_ops_that_read_their_operand():
    x = array([3, -1, 3, 2])
    assert ops.grad(lambda x: (ops.unique(x) ** 2).sum() + x[x > 0].sum())(x).tolist() == [7, -2, 1, 5]


def test_jvp():
    y, along, aux = ops.jvp(lambda a, b: (ops.sin(a) * b, a), (X, ROW), (Y, -ROW), has_aux=True)
    assert_close(y, np.sin(X) * ROW)
    assert_close(along, np.cos(X) * Y * ROW - np.sin(X) * ROW)
    assert_close(aux, X)


def test_vectorize():
    def power_sum(row, count, scale):
        return sum(row**n for n in range(count)).sum() * scale

    function = ops.vectorize(power_sum, excluded={1}, signature="(n),()->()")
    assert_close(function(CUBE, 2, ROW[:3]), (1 + CUBE).sum(-1) * ROW[:3])


@pytest.mark.slow
def test_a_compiled_step_gives_the_eager_values_and_gradients():
    def features(x):
        matrices = x[:, :, :2] @ x[:, :, :2].mT + ops.eye(3)
        return [
            ops.rfft(x, 300)[1][..., 7],
            ops.solve(matrices, x[..., 2]) * ops.cholesky(matrices)[:, 1],
            ops.quantile(x, 0.4, -1) + ops.erfinv(x[..., 0] / 3) + 10 ** abs(x[..., 1]),
            x[ops.arange(2), ops.argmin(x[..., 0], 1), :3],
        ]

    class Features(keras.Model):
        def call(self, x):
            return [*features(x), ops.grad(lambda x: sum(features(x)).sum())(x)]

    model = Features()
    for compiled, eager in zip(model.predict_on_batch(CUBE), model(CUBE), strict=True):
        assert_close(compiled, eager.numpy())
