"""Ranks that read from a server."""

import pytest

from tests.support.jobs import job
from tests.support.servers import SMALL, write

SCRIPT = """
from contextlib import ExitStack
from pathlib import Path
import numpy as np, adamas as ad
from adamas.distributed.world import world
from tests.support.servers import serve_here

def fit(source, **options):
    model = ad.Sequential([ad.Input((4,)), ad.Dense(3, "softmax")], seed=0, device="cpu")
    options |= {"validation": 0.2, "distributed": True}
    history = model.fit(source, batch_size=25, epochs=2, verbose=False, **options)
    return model.get_weights(), history["val_loss"]

class Restart(ad.Callback):
    def on_epoch_end(self, epoch, logs):
        if (ad.rank(), epoch) == (0, 0):
            port = server.port
            server.shutdown()
            stack.enter_context(serve_here(Path("events"), port=port))

with ExitStack() as stack:
    server = None if ad.rank() else stack.enter_context(serve_here(Path("events")))
    address = world().gather("serving", server and server.address)[0]
    served = fit(address, callbacks=[Restart()])
np.testing.assert_equal(served, fit("events"))
"""


@pytest.mark.slow
def test_ranks_ride_out_a_restart_and_end_as_from_the_folder(tmp_path):
    write(tmp_path / "events")
    done = job(2, "-c", SMALL + SCRIPT, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
