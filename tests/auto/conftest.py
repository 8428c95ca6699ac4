"""Most of these tests go through the commands, which are the public way to `adamas.auto`."""

import pytest

from tests.cli.conftest import adamas, points, train

__all__ = ["adamas", "points", "train"]


@pytest.fixture
def prepare(adamas):
    """Prepares a table for its `y`. This makes the choices that `train` does, and compiles no network."""

    def run(table, *flags):
        table.write_csv("rows.csv")
        return adamas("prepare", "rows.csv", "--target", "y", "--out", "shards", "--overwrite", *flags)

    return run
