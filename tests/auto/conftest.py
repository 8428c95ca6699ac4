"""Most of these tests go through `adamas train`, which is the public way to `adamas.auto`."""

from tests.cli.conftest import adamas, points, train

__all__ = ["adamas", "points", "train"]
