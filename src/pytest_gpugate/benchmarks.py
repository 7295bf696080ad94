"""Keeps pytest-benchmark on under xdist, for the tests that have the GPU to themselves.

That plugin turns itself off, as other workers would spoil its timings. Here a worker times an
exclusive test, and its report takes the timings to the controller, which prints and saves them.
"""

from __future__ import annotations

import json
import sys
import types
from collections.abc import Generator
from typing import Any

import pytest

from .marks import Marks
from .summary import Summary

_PLAIN_FIELDS = ("name", "fullname", "group", "param", "params", "extra_info", "iterations")


def _pack(benchmark: Any) -> dict[str, Any]:
    profile = getattr(benchmark.cprofile_stats, "stats", {})
    return {
        **{field: getattr(benchmark, field) for field in _PLAIN_FIELDS},
        "options": benchmark.as_dict(stats=False)["options"],
        "data": benchmark.stats.data,
        "has_error": benchmark.has_error,
        "profile": [(function, figures[:4]) for function, figures in profile.items()],
    }


def _unpack(packed: dict[str, Any]) -> Any:
    profile = {tuple(function): figures for function, figures in packed["profile"]}
    fixture = types.SimpleNamespace(
        **packed, cprofile_stats=types.SimpleNamespace(stats=profile) if profile else None
    )
    metadata = sys.modules["pytest_benchmark.stats"].Metadata
    benchmark = metadata(fixture, packed["iterations"], packed["options"])
    benchmark.stats.data.extend(packed["data"])
    return benchmark


def _hide_xdist_from(session_class: Any, config: pytest.Config) -> None:
    initialize = session_class.__init__

    def initialize_without_xdist(session: Any, config: pytest.Config) -> None:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(config.option, "dist", "no")
            patch.delenv("PYTEST_XDIST_WORKER", raising=False)
            initialize(session, config)

    patch = pytest.MonkeyPatch()
    patch.setattr(session_class, "__init__", initialize_without_xdist)
    config.add_cleanup(patch.undo)


class Benchmarks:
    def __init__(self, config: pytest.Config, marks: Marks, summary: Summary) -> None:
        self._config: Any = config
        self._marks = marks
        self._summary = summary
        self._is_worker = hasattr(config, "workerinput")
        self._is_wanted = False
        _hide_xdist_from(sys.modules["pytest_benchmark.session"].BenchmarkSession, config)

    @staticmethod
    def are_needed(config: pytest.Config) -> bool:
        is_parallel = hasattr(config, "workerinput") or config.getoption("dist", "no") != "no"
        is_loaded = "pytest_benchmark.session" in sys.modules
        return is_parallel and is_loaded and hasattr(config.option, "benchmark_disable")

    def pytest_sessionstart(self) -> None:
        """A worker stays off between tests, or it would complain that it has nothing to save."""
        session = self._config._benchmarksession
        self._is_wanted = not session.disabled and not session.skip
        session.disabled |= self._is_worker

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not self._is_wanted or "benchmark" not in getattr(item, "fixturenames", ()):
            return
        if self._marks.is_exclusive(item):
            self._config._benchmarksession.disabled = False
        else:
            self._summary.findings.add(
                "benchmarks that shared the GPU were not timed; give --exclusive-marker benchmark"
            )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        result = yield
        session = self._config._benchmarksession
        if call.when != "teardown" or result.excinfo:
            return
        if session.benchmarks:
            dumps = sys.modules["pytest_benchmark.utils"].safe_dumps
            result.get_result().gpugate_benchmarks = dumps(list(map(_pack, session.benchmarks)))
        session.benchmarks.clear()
        session.disabled = True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker:
            packed = json.loads(getattr(report, "gpugate_benchmarks", "[]"))
            self._config._benchmarksession.benchmarks.extend(map(_unpack, packed))
