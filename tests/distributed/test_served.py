"""Ranks that read from a server."""

from tests.support.jobs import job
from tests.support.servers import SMALL, write

SCRIPT = """
from contextlib import ExitStack
import numpy as np, adamas as ad
from adamas.distributed.world import world
from tests.support.servers import Served

def fit(source, **options):
    model = ad.Sequential([ad.Input((4,)), ad.Dense(3, "softmax")], seed=0, device="cpu")
    history = model.fit(source, None, 25, 3, False, validation=0.2, distributed=True, **options)
    return model.get_weights(), history["val_loss"]

class Restart(ad.Callback):
    def on_epoch_end(self, epoch, logs):
        if (ad.rank(), epoch) == (0, 0):
            server.stop()
            stack.push(Served("events", port=server.port))

with ExitStack() as stack:
    server = None if ad.rank() else stack.enter_context(Served("events"))
    address = world().gather("serving", server and server.address)[0]
    served = fit(address, callbacks=[Restart()])
np.testing.assert_equal(served, fit("events"))
"""


def test_ranks_ride_out_a_restart_and_end_as_from_the_folder(tmp_path):
    write(tmp_path / "events")
    done = job(3, "-c", SMALL + SCRIPT, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
