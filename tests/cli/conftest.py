import sys
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from adamas.cli import main


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def results(self):
        assert self.code == 0, self.err
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in self.out.splitlines())}

    @property
    def table(self):
        assert self.code == 0, self.err
        return pl.read_csv(self.out.encode(), infer_schema=False)


@pytest.fixture
def adamas(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["adamas", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return CommandResult(end.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def points():
    """300 rows whose class `y` needs both `a` and `b`."""
    a, b = np.random.default_rng(0).normal(size=(2, 300)).round(3)
    return pl.DataFrame({"a": a, "b": b, "y": np.where(a + b > 0, "up", "down")})


@pytest.fixture
def train(adamas):
    """Trains on a table's `y`, as rows.csv, and saves the file `model`."""

    def run(table, *flags, epochs=5):
        table.write_csv("rows.csv")
        limit = ["--epochs", epochs] if epochs else []
        return adamas(
            "train", "rows.csv", "--target", "y", "--out", "model", "--device", "cpu", *limit, *flags
        )

    return run
