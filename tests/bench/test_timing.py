from unittest.mock import Mock

import numpy as np
import pytest

from adamas.bench import timing
from adamas.bench.data import BenchData
from adamas.bench.workloads import EPOCH_ROWS


@pytest.mark.parametrize(("step_ms", "seconds"), [(10, 0.5), (0.05, 0.5), (0.05, 20)])
def test_a_round_lasts_as_long_as_was_asked_though_an_epoch_is_shorter(
    step_ms, seconds, tmp_path, monkeypatch
):
    lengths = []

    def time_epoch(trainer, inputs, labels, batch_size):
        lengths.append(len(labels))
        return step_ms, 0.5

    monkeypatch.setattr(timing, "warm_up", lambda *_: (Mock(), 1, 0.7))
    monkeypatch.setattr(timing, "time_epoch", time_epoch)
    monkeypatch.setattr(timing, "_calibrated", None)
    BenchData(*[np.zeros(512, np.float32)] * 4).save(tmp_path)
    timing.calibrate("adamas", "higgs_mlp", tmp_path, seconds)
    lengths.clear()
    assert timing.time_round() == pytest.approx((step_ms, 0.5))
    assert sum(lengths) / 128 * step_ms / 1000 == pytest.approx(seconds, rel=0.1)
    assert max(lengths) <= EPOCH_ROWS["atlas"]
