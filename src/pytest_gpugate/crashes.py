"""The verdict on a test whose worker has died, as one does of a fault on an AMD GPU."""

from __future__ import annotations

import contextlib
from typing import Any

import pytest

from . import internals, verdicts
from .library import GateError, Judgement, Library


class Crashes:
    """A plugin of the controller."""

    def __init__(self, config: pytest.Config, library: Library) -> None:
        self._config = config
        self._library = library
        self._last_reported: dict[Any, str] = {}  # by worker
        self._findings: dict[str, tuple[Judgement, str]] = {}  # by test

    def judge(self, node: Any, test: str, last_words: str) -> Judgement:
        judgement = Judgement()
        reported = self._last_reported.pop(node, None) == test
        with contextlib.suppress(GateError):
            judgement = self._library.autopsy(test, last_words, reported=reported)
        if not judgement.again:
            self._findings[test] = judgement, last_words
        return judgement

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._last_reported[getattr(report, "node", None)] = report.nodeid

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        judgement, last_words = self._findings.pop(crashitem, (Judgement(), ""))
        if last_words:
            report.sections.append(("Captured stderr call", last_words))
        if judgement.advice:
            report.longrepr = f"{report.longrepr}\n{verdicts.line(judgement)}"
            internals.add_junit_properties(self._config, report, verdicts.properties(judgement))
