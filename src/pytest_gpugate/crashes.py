"""Gets the verdict on a test whose worker has died, such as by a GPU fault."""

from __future__ import annotations

import contextlib
from typing import Any

import pytest

from . import pytest_private, verdicts
from .libgpugate import GateError, Library, VerdictInfo


class Crashes:
    """A plugin of the controller."""

    def __init__(self, config: pytest.Config, library: Library) -> None:
        self._config = config
        self._library = library
        self._last_reported: dict[Any, str] = {}  # by worker
        self._verdicts: dict[str, tuple[VerdictInfo, str]] = {}  # by test

    def judge(self, node: Any, test: str, crash_stderr: str) -> VerdictInfo:
        verdict = VerdictInfo()
        reported = self._last_reported.pop(node, None) == test
        with contextlib.suppress(GateError):
            verdict = self._library.judge_lost_task(test, crash_stderr, reported=reported)
        if not verdict.again:
            self._verdicts[test] = verdict, crash_stderr
        return verdict

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._last_reported[getattr(report, "node", None)] = report.nodeid

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        verdict, crash_stderr = self._verdicts.pop(crashitem, (VerdictInfo(), ""))
        if crash_stderr:
            report.sections.append(("Captured stderr call", crash_stderr))
        if verdict.advice:
            report.longrepr = f"{report.longrepr}\n{verdicts.line(verdict)}"
            pytest_private.add_junit_properties(self._config, report, verdicts.properties(verdict))
