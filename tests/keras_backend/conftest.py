"""These tests run in a process of their own, since Keras has one back end in a process."""

import importlib
import os
import tempfile

import pytest

from tests.conftest import missing

_HOME = tempfile.TemporaryDirectory()
os.environ["KERAS_HOME"] = _HOME.name  # The user's settings must not count.
importlib.import_module("adamas.keras")


@pytest.fixture(scope="session")
def jax_backend():
    """Keras's JAX back end as a reference, as in `jax_backend.ops.numpy.add`. Give it NumPy's arrays."""
    try:
        return importlib.import_module("keras.src.backend.jax")
    except ImportError:
        missing("JAX is not installed")
