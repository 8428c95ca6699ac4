import importlib

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def example(monkeypatch):
    """A function that imports a script of examples/ by its name."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module
