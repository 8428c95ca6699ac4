"""Products of stacks in exported C."""

import json

import numpy as np
import pytest

import adamas as ad
from tests.support.c_programs import SANITIZED, Program, difference
from tests.support.model_files import RELEASED


@pytest.mark.slow
def test_products_of_stacks_agree_with_the_model():
    ad.load(RELEASED / "products-v4.safetensors").export("m.c")
    expected = json.loads((RELEASED / "products-v4.json").read_text())
    assert difference(Program(SANITIZED)(np.array(expected["x"])), np.array(expected["predict"])) < 1e-5
