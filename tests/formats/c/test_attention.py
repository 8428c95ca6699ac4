import numpy as np
import pytest

from tests.support.attention_cases import padded_sequences, transformer
from tests.support.c_programs import Program, difference, stirred
from tests.support.model_files import interpreted_model

pytestmark = pytest.mark.slow


def test_masked_attention_agrees_in_c_and_has_a_jacobian():
    model, x = stirred(transformer(5)), padded_sequences(5)
    model.export("m.c")
    assert difference(Program()(x), interpreted_model(model, x)) < 1e-5
    direction = np.random.default_rng(0).standard_normal(x.shape) * (x != 0)
    ahead, behind = (interpreted_model(model, x + by * direction)[0] for by in (1e-6, -1e-6))
    jacobian = model.jacobian(x).reshape(len(x), 2, -1)
    slopes = np.einsum("roi,ri->ro", jacobian, direction.reshape(len(x), -1))
    np.testing.assert_allclose(slopes, (ahead - behind) / 2e-6, atol=1e-4)
