import numpy as np
import pytest

from adamas.training.inputs.feed import ArrayFeed
from adamas.training.inputs.shard_feed import ShardFeed


@pytest.fixture
def held_out(monkeypatch):
    """A list that gains, at each validation of arrays or shards, the first feature of its rows."""
    found = []

    def recording(in_order):
        def wrapper(*arguments, **keywords):
            parts = list(in_order(*arguments, **keywords))
            found.append(np.concatenate([part.x[0][part.rows_in(slice(None)), 0] for part in parts]))
            yield from parts

        return wrapper

    for feed in (ArrayFeed, ShardFeed):
        monkeypatch.setattr(feed, "in_order", recording(feed.in_order))
    return found
