import pytest


@pytest.fixture
def in_this_process(monkeypatch):
    """Make a benchmark's module call its measurements directly, which saves starting Python for each."""

    def patch(module):
        monkeypatch.setattr(
            module, "call_in_fresh_process", lambda _, function, *arguments: function(*arguments)
        )

    return patch
