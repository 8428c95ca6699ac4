import json
from importlib.util import find_spec

import numpy as np
import pytest

from adamas.bench.contenders.keras_style import outputs_of, set_initial_weights
from adamas.bench.contenders.with_adamas import AdamasTrainer, network
from tests.bench.small import NETWORKS, losses, rows_of
from tests.conftest import missing
from tests.support.processes import output_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ours():
    found = np.array(losses(AdamasTrainer))
    assert (found[:, 1] < 0.98 * found[:, 0]).all()
    return found


def assert_alike(theirs, ours):
    np.testing.assert_allclose(np.array(theirs)[:, 0], ours[:, 0], rtol=1e-5)
    np.testing.assert_allclose(theirs, ours, rtol=5e-3)


def test_pytorch_trains_the_same_networks_from_the_same_weights(torch, ours, monkeypatch):
    from adamas.bench.contenders.with_torch import TorchTrainer

    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)  # It would outlast the test.
    assert_alike(losses(TorchTrainer), ours)


def test_jax_trains_the_same_networks_from_the_same_weights(ours):
    if not find_spec("jax"):
        missing("JAX is not installed")
    script = """
        from adamas.bench.contenders.with_jax import JaxTrainer
        from tests.bench.small import losses
        print(losses(JaxTrainer))
    """
    assert_alike(
        json.loads(output_of(script, JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_backend_optimization_level=0")),
        ours,
    )


@pytest.mark.parametrize("workload", NETWORKS)
def test_keras_builds_the_same_networks_with_the_same_weights(workload, keras):
    inputs, (x, _) = keras.Input(workload.input_shape), rows_of(workload)
    model = keras.Model(inputs, outputs_of(workload, inputs, keras.layers))
    set_initial_weights(workload, model)
    np.testing.assert_allclose(model.predict(x, verbose=0), network(workload).predict(x), atol=1e-5)
