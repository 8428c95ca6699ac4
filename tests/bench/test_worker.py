import os
import time

import pytest

from adamas.bench.worker import ChildError, TimeLimitError, Worker
from tests.support.processes import output_of

pytestmark = pytest.mark.slow


@pytest.fixture
def worker():
    with Worker({"ONLY_THERE": "yes"}) as worker:
        yield worker


def test_one_process_answers_whatever_it_prints_and_outlives_an_exception(worker):
    process = worker.call(os.getpid)
    assert worker.call(print, '{"result": 1}') is None
    with pytest.raises(ChildError, match="ValueError"):
        worker.call(int, "one")
    assert (worker.call(os.getenv, "ONLY_THERE"), worker.call(os.getpid)) == ("yes", process)
    assert process != os.getpid()


def test_after_a_crash_or_a_hang_there_is_a_new_process(worker):
    with pytest.raises(ChildError, match="exit status 7"):
        worker.call(os._exit, 7)
    with pytest.raises(TimeLimitError):
        worker.call(time.sleep, 600, timeout=0.1)
    assert worker.call(int, "1") == 1


def test_a_file_in_the_users_folder_is_not_imported(worker, tmp_path, monkeypatch):
    (tmp_path / "queue.py").write_text("raise SystemExit(3)")
    paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, paths)))
    monkeypatch.chdir(tmp_path)
    assert worker.call(int, "1") == 1


def test_a_kind_of_device_whose_package_is_not_installed_has_none_and_is_no_failure():
    script = """
    import sys
    sys.modules.update(dict.fromkeys(["pyopencl", "cuda"]))
    from adamas.bench import discovery
    print(discovery.list_devices("opencl"), discovery.list_devices("cuda"))
    """
    assert output_of(script) == "[] []"
