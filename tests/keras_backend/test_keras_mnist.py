"""The classic Keras script, and the contender that races Keras on this back end."""

import numpy as np
import pytest

from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.contenders.with_keras import KerasTrainer
from benchmarks.race import listing
from tests.bench.small import NETWORKS, rows_of

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore:Do not pass an `input_shape`")
def test_the_classic_script_learns_and_prints_a_line_for_each_epoch(capsys):
    figures = listing.measure(["--rows=128", "--epochs=12"])
    printed = capsys.readouterr().out
    assert printed.count("1/1 - ") == 12
    assert f"test accuracy {figures['accuracy']:.4f}" in printed
    assert figures["loss"] < 1
    assert figures["accuracy"] > 0.6


def test_the_contender_has_the_losses_of_fit():
    workload = NETWORKS[-1]
    rows = rows_of(workload)
    theirs, ours = (
        [*(trainer.fit(*rows) for _ in range(5)), trainer.evaluate(*rows)]
        for trainer in (KerasTrainer(workload, 0), AdamasTrainer(workload, 0))
    )
    np.testing.assert_allclose(theirs, ours, rtol=1e-5)
