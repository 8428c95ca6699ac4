import operator

import numpy as np
import pytest

from adamas import keras
from keras_adamas import GradientTape


@pytest.fixture
def run_on_jax(jax_backend):
    """Calls a function under `jax.jit`, without the optimizations, which would take most of the time."""
    import jax

    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    return lambda function, *arrays: jax.jit(function, compiler_options=options)(*arrays)


@pytest.fixture
def agrees_with_jax(jax_backend, run_on_jax):
    """Checks an op's value, and its gradients by the arrays of floats. A tuple stands for a random array."""
    import jax

    def check(name, *operands, atol=2e-5, gradients=True, **settings):
        random = np.random.default_rng(0)
        arrays = [random.normal(size=x).astype("float32") if isinstance(x, tuple) else x for x in operands]
        places = [n for n, x in enumerate(arrays) if gradients and getattr(x, "dtype", None) == "float32"]

        def call(backend, floats):
            given = dict(enumerate(arrays)) | dict(zip(places, floats, strict=True))
            return operator.attrgetter(name)(backend.ops)(*given.values(), **settings)

        variables = [keras.Variable(arrays[n]) for n in places]
        with GradientTape() as tape:
            found = call(keras.src.backend, variables)
            upstream = random.normal(size=found.shape).astype("float32")
            total = keras.ops.sum(found * upstream) if places else None

        def reference(*floats):
            y, pull_back = jax.vjp(lambda *each: call(jax_backend, each), *floats)
            return y, pull_back(upstream) if places else ()

        expected, slopes = run_on_jax(reference, *(arrays[n] for n in places))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype.name)
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=atol)
        for ours, theirs in zip(tape.gradient(total, variables) if places else (), slopes, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=5 * atol)

    return check
