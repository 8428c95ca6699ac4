import pytest


@pytest.fixture(params=[3, 1 << 15], ids=["small parts", "one part"])
def _any_parts(request, monkeypatch):
    """No value may depend on where a table is cut."""
    monkeypatch.setattr("adamas.data.pipeline.execution.MAX_CHUNK_ROWS", request.param)
