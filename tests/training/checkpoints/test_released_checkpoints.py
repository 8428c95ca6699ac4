"""Checkpoints of format 3 resume with the split and the pipeline that they had."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.released_runs import RUNS

RELEASED = Path(__file__).parents[2] / "formats" / "released"


@pytest.mark.parametrize("name", RUNS)
def test_a_released_checkpoint_ends_as_its_run_would_have(tmp_path, name):
    expected = json.loads((RELEASED / "checkpoint-v3.json").read_text())[name]
    path = shutil.copy(RELEASED / f"checkpoint-v3-{name}.safetensors", tmp_path / "run")
    RUNS[name](3, path)  # It still resumes once this version has written it again.
    model, history = RUNS[name](4, path)
    assert list(history) == list(expected["history"])
    for key, results in history.items():
        np.testing.assert_allclose(results, expected["history"][key], rtol=1e-5)
    for weight, then in zip(model.get_weights(), expected["weights"], strict=True):
        np.testing.assert_allclose(weight, then, atol=1e-5)
    assert RUNS[name](4, tmp_path / "afresh")[1]["val_loss"] != pytest.approx(history["val_loss"], rel=1e-3)
