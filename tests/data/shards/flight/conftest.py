import numpy as np
import polars as pl
import pytest

from adamas import data
from tests.support.servers import serve_here, write
from tests.support.streams import cut, small_parts  # noqa: F401


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("ADAMAS_TOKEN", raising=False)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    table = pl.DataFrame({"energy": random.normal(size=300), "kind": ["low", "high", "high"] * 100})
    x = {"pixels": random.integers(0, 256, (90, 2, 3), np.uint8), "flags": random.random((90, 3)) > 0.5}
    write(root / "events")
    write(root / "table", table, data.Pipeline([data.Standardize()], target="kind").fit(table))
    write(root / "odd one", cut(x, np.arange(90) + 2**60))
    return root


@pytest.fixture(scope="session")
def server(folders):
    logged = []
    with serve_here(folders / "events", folders / "table", folders / "odd one", log=logged.append) as server:
        yield server
    assert logged == []
