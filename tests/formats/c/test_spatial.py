"""Transposed convolutions, volumes and resizing, in exported C."""

import numpy as np
import pytest

from tests.support.c_programs import SANITIZED, Program, difference
from tests.support.model_files import interpreted_model
from tests.support.spatial_networks import image_unet, volume_unet


@pytest.mark.slow
@pytest.mark.parametrize(("make", "shape"), [(image_unet, (4, 8, 2)), (volume_unet, (2, 4, 2, 2))])
def test_a_u_net_agrees_and_stays_within_its_arrays(make, shape):
    model, x = make(shape), np.random.default_rng(0).normal(size=(2, *shape))
    model.export("m.c")
    assert difference(Program(SANITIZED)(x), interpreted_model(model, x)) < 1e-5
