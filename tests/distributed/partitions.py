"""Random graphs whose first input is a batch that the ranks share. As a script, it checks some seeds."""

import sys

import numpy as np

from adamas.compiler.partition import partitioned
from adamas.compiler.plan import Computation
from adamas.devices.choice import open_device
from adamas.distributed.world import world
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.interpreter import interpret
from adamas.graph.value import ANY, Value, constant, name_of, parameter
from adamas.graph.walk import substitute, topological
from adamas.nn.weight_store import upload
from adamas.training.forward import ORDER
from tests.distributed.sparing import spare_the_cores
from tests.support.guarded import assert_close
from tests.support.random_graphs import WIDTH, random_graph


def check(seed, device_name="cpu"):
    """Check this rank's results against the interpreter's on the whole batch. Shares are drawn at random."""
    ranks, random = world(), np.random.default_rng(seed)
    writes = random_graph(seed)
    values = substitute(writes.values(), {FIRST_ROW: constant(0, "uint32")})
    parameters = [value for value in topological(values) if value.op == "parameter"]
    arrays = {name_of(v): np.asarray(random.standard_normal(v.shape), np.float32) for v in parameters}
    arrays[name_of(RANDOM_KEY)] = np.array(5, np.uint32)
    expected = interpret(values, arrays)

    batch = max((v for v in parameters if name_of(v).startswith("input")), key=len)
    gathered = Value("gather", (parameter("table", (ANY, WIDTH)), ORDER), batch.shape, "float32")
    writes = dict(zip(writes, substitute(values, {batch: gathered}), strict=True))
    cuts = (0, *sorted(random.integers(1, len(batch) + 1, ranks.count - 1).tolist()), len(batch))
    computation = partitioned(Computation(writes, len(batch)), cuts, ranks)

    device = open_device(device_name)
    order = (cuts[ranks.rank] + np.arange(computation.batch, dtype=np.int64)) % len(batch)
    memory = {
        name: device.share(array) for name, array in (arrays | {"table": arrays[name_of(batch)]}).items()
    }
    memory |= {name: upload(device, arrays.get(name, np.zeros(v.shape))) for name, v in writes.items()}
    device.build(computation).run(memory | {name_of(ORDER): order}, len(order))
    for name, wanted in zip(writes, expected, strict=True):
        assert_close(device.read(memory[name]), wanted, floor=1)


if __name__ == "__main__":
    spare_the_cores()
    with world().in_lockstep():
        for seed in range(*map(int, sys.argv[1].split(":"))):
            check(seed, *sys.argv[2:])
