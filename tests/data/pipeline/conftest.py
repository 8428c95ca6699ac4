import pytest


@pytest.fixture(params=[3, 1 << 15], ids=["small parts", "one part"])
def _any_parts(request, monkeypatch):
    """No value may depend on where a table is cut."""
    monkeypatch.setattr("adamas.data.pipeline.running._MOST_ROWS", request.param)
