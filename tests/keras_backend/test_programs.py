"""Whole programs give the losses that they give on Keras's JAX back end, from the same initial weights."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.keras_backend import programs
from tests.support.processes import ROOT


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.usefixtures("jax_backend")
def test_programs_give_the_losses_of_jax(tmp_path):
    """This is one test, so that JAX's process starts once however many workers there are."""
    command = [sys.executable, "-m", programs.__name__, tmp_path / "jax.json"]
    quick_compiles = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    environment = os.environ | {"KERAS_BACKEND": "jax", "XLA_FLAGS": quick_compiles}
    with subprocess.Popen(command, cwd=ROOT, env=environment) as process:
        found = {name: run() for name, run in programs.PROGRAMS.items()}
    assert process.returncode == 0
    expected = json.loads((tmp_path / "jax.json").read_text("utf-8"))
    assert expected.pop("backend") == "jax"
    for name, losses in found.items():
        assert losses[2] < losses[0], name
        np.testing.assert_allclose(losses, expected[name], rtol=1e-4, err_msg=name)
