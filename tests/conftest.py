import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from adamas import AdamasError
from adamas.devices.choice import open_device

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


_SLOW_FIXTURES = {"opencl", "torch", "keras"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that imports a peer or compiles for OpenCL is slow, whether or not it says so."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_opencl = any(isinstance(each, str) and each == "opencl" for each in parameters)
        if on_opencl or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_configure():
    """Workers and subprocesses inherit this. BLAS's own threads would spin on the other workers' cores."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_ignore_collect(collection_path, config):
    """Keras has one back end in a process, so the tests of ours run only when nothing else is asked for."""
    if collection_path == Path(__file__).parent / "keras_backend":
        asked = [(config.invocation_params.dir / each).resolve() for each in config.args]
        return not all(path.is_relative_to(collection_path.resolve()) for path in asked) or None
    return None


def pytest_collection():
    """Collecting makes many objects that last, so the garbage collector should seldom look at them."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    """Keep the garbage collector from walking every module and test again and again."""
    gc.collect()
    gc.freeze()


def missing(reason):
    """Skip a test whose optional part is absent, except in CI, which must have every part."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(pytestconfig):
    """All tests, workers and runs share one kernel cache, which is not the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADAMAS_CACHE", str(pytestconfig.cache.mkdir("adamas")))
        patch.setenv(
            "POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR") or str(pytestconfig.cache.mkdir("pocl"))
        )
        patch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")  # PoCL then compiles far faster.
        yield


@pytest.fixture(scope="session")
def opencl():
    """The name of an OpenCL device, which need not be a GPU."""
    try:
        return open_device("opencl").name
    except AdamasError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def shared_data():
    """A folder of public data sets that is too large for the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ADAMAS_TEST_DATA", default))
    if not folder.is_dir():
        missing("set ADAMAS_TEST_DATA to a folder with the full data sets")
    return folder


@pytest.fixture(scope="session")
def torch():
    try:
        import torch
    except ImportError:
        missing("PyTorch is not installed")
    torch.set_num_threads(1)
    return torch


@pytest.fixture(scope="session")
def keras(torch, tmp_path_factory):
    """Keras 3 on PyTorch, with none of the user's settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "torch")
        patch.setenv("KERAS_TORCH_DEVICE", "cpu")
        patch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
        try:
            import keras
        except ImportError:
            missing("Keras is not installed")
    assert keras.backend.backend() == "torch", "Run tests/keras_backend apart from the other tests."
    return keras


@pytest.fixture(scope="session")
def sklearn():
    try:
        import sklearn.metrics
    except ImportError:
        missing("scikit-learn is not installed")
    return sklearn


@pytest.fixture(scope="session", autouse=True)
def _no_windows():
    """A plot that is shown would wait for someone to close it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPLBACKEND", "agg")
        yield


@pytest.fixture
def no_later_snapshot(monkeypatch):
    """However slow the machine, divergence goes back to where `fit` began."""
    monkeypatch.setattr("adamas.training.snapshot.SECONDS_BETWEEN", float("inf"))


@pytest.fixture
def nothing_compiled_ahead(monkeypatch):
    """A small model compiles `predict` when it is made, which tests in the interpreter need not wait for."""
    monkeypatch.setattr("adamas.inference.predictor.Predictor.prepare", lambda *_, **__: None)


@pytest.fixture
def default_signal_handlers():
    """A test runner in the background may have been started with Ctrl-C ignored."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    for number, handler in previous.items():
        signal.signal(number, handler)
