"""Ranks whose sums pass through pinned memory, on the stand-in driver."""

import pytest

from tests.support.jobs import job

pytestmark = pytest.mark.slow

SCRIPT = """
import adamas as ad
from adamas.compiler import exchanges
from tests.devices.cuda import scenes
from tests.devices.cuda.standin import control as gpu
from tests.distributed.sparing import spare_the_cores
spare_the_cores()
exchanges._BUCKET_BYTES = 100  # So that several are under way at once.

def trained(device, **options):
    layers = [ad.Conv2D(4, 3, use_bias=False), ad.BatchNormalization(), ad.Dropout(0.25), ad.Flatten()]
    layers = [ad.Input((7, 7, 1)), ad.Rescaling(1 / 255), *layers, ad.Dense(3, "softmax")]
    model = ad.Sequential(layers, seed=0, device=device)
    return model, model.fit(*scenes.images(17), 5, 2, False, optimizer=ad.SGD(0.01), **options)["loss"]

(model, losses), (reference, wanted) = trained("cuda", distributed=True), trained("cpu")
scenes.assert_close(losses, wanted)
scenes.assert_same_weights(model, reference)
assert not (broken := gpu.violations()), broken
"""


def test_two_ranks_reach_one_cpus_weights(standin, tmp_path):
    done = job(2, "-c", SCRIPT, cwd=tmp_path, **standin)
    assert done.returncode == 0, done.stderr
