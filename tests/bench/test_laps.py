from unittest.mock import Mock

import numpy as np
import pytest

from adamas.bench import laps
from adamas.bench.rows import Rows
from adamas.bench.workloads import EPOCH_ROWS


@pytest.mark.parametrize(("step_ms", "seconds"), [(10, 0.5), (0.05, 0.5), (0.05, 20)])
def test_a_lap_lasts_as_long_as_was_asked_though_an_epoch_is_shorter(step_ms, seconds, tmp_path, monkeypatch):
    lengths = []

    def timed_epoch(trainer, inputs, labels, batch_size):
        lengths.append(len(labels))
        return step_ms, 0.5

    monkeypatch.setattr(laps, "first_call", lambda *_: (Mock(), 1, 0.7))
    monkeypatch.setattr(laps, "timed_epoch", timed_epoch)
    monkeypatch.setattr(laps, "_runners", {})
    (tmp_path / "higgs_mlp").mkdir()
    Rows(*[np.zeros(512, np.float32)] * 4).save(tmp_path / "higgs_mlp")
    laps.get_ready("adamas", "higgs_mlp", tmp_path, seconds)
    lengths.clear()
    assert laps.lap("adamas") == pytest.approx((step_ms, 0.5))
    assert sum(lengths) / 128 * step_ms / 1000 == pytest.approx(seconds, rel=0.1)
    assert max(lengths) <= EPOCH_ROWS["atlas"]
