"""The pytest plug-in that chooses tests, seeds them, and records each result as soon as it is known."""

import faulthandler
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.keras_suite.results import Result, append_results, read_results
from benchmarks.keras_suite.selection import is_sampled, why_left_out

_TEST_SECONDS = 90
_PREFIX = "keras/src/"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", type=Path)
    parser.addoption("--sample", type=float)
    parser.addoption("--seconds", type=float)
    parser.addoption("--again", action="append", default=[])
    parser.addoption("--failed-in", type=Path)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder(config))


def _name(item: pytest.Item) -> str:
    return item.nodeid.removeprefix(_PREFIX)


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.options = config.option
        self.deadline = time.monotonic() + self.options.seconds
        self.result = Result("", "not run")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        path = self.options.results
        known = read_results(path)
        append_results(path, *(Result(_name(item), "not run") for item in items if _name(item) not in known))
        known = read_results(path)
        others = read_results(self.options.failed_in) if self.options.failed_in else None

        def is_wanted(test: str) -> bool:
            if others is not None and (test not in others or others[test].outcome in ("passed", "not run")):
                return False
            is_due = known[test].outcome in ("not run", *self.options.again)
            return is_due and is_sampled(test, self.options.sample) and not why_left_out(test)

        items[:] = [item for item in items if is_wanted(_name(item))]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        if time.monotonic() > self.deadline:
            pytest.exit("The time is up. Run the command again to resume.", returncode=0)
        # This result stands if the process dies, so that the next run goes on to the next test.
        append_results(self.options.results, Result(_name(item), "crashed", error="It crashed or hung."))
        random.seed(0)
        np.random.seed(0)
        self.result = Result(_name(item), "passed")
        started = time.process_time()
        faulthandler.dump_traceback_later(_TEST_SECONDS, exit=True)
        finished = yield
        faulthandler.cancel_dump_traceback_later()
        append_results(self.options.results, replace(self.result, seconds=time.process_time() - started))
        return finished

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo) -> Iterator[None]:
        report = yield
        if not report.passed and self.result.outcome != "failed":
            error = place = ""
            if call.excinfo:
                error = f"{call.excinfo.typename}: {str(call.excinfo.value).strip()}"[:1000]
                place = f"{call.excinfo.traceback[-1].path}:{call.excinfo.traceback[-1].lineno + 1}"
            self.result = replace(self.result, outcome=report.outcome, error=error, place=place)
        return report
