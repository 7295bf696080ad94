"""Makes each test a task, and runs it again when the daemon discards an attempt."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import subprocess
import unittest
from collections.abc import Generator, Iterator
from typing import Any, Callable

import pytest

from . import caches, held, internals, verdicts
from .library import GateError, Judgement, Library, Outcome
from .marks import Marks, allows_rerun

_FAILURE_TEXT_MAX = 1 << 16


@dataclasses.dataclass
class _Attempt:
    calls: list[held.Call] = dataclasses.field(default_factory=list)
    errors: list[BaseException] = dataclasses.field(default_factory=list)
    failure: str = ""
    obstacle: GateError | None = None  # why the test must not start
    spoiled_fixtures: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)
    fixtures_peak_bytes: int = 0  # its peak when the last shared fixture was ready
    judgement: Judgement = dataclasses.field(default_factory=Judgement)
    outcome: Outcome = Outcome.PASSED  # by what it raised
    reported: Outcome = Outcome.PASSED  # after xfail, forks and other plugins' retries
    admitted: bool = False  # a plugin that reruns failures sets the test up again
    hidden: bool = False  # one of its errors was kept from pytest
    counts: bool = False  # it has failed by itself, and that has been reported

    def note(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self.reported = Outcome.PASSED
        if report.failed:
            self.reported = Outcome.FAILED
        elif report.skipped and self.reported == Outcome.PASSED and not hasattr(report, "context"):
            self.reported = Outcome.SKIPPED


def _failure_text(item: pytest.Item, error: BaseException) -> str:
    """The messages alone: a traceback quotes source, which may mention any error."""
    parts = internals.captured_stderr(item)
    for cause in caches.causes(error):
        with contextlib.suppress(Exception):
            parts.append(f"{type(cause).__name__}: {cause}")
        if isinstance(cause, subprocess.CalledProcessError):
            parts.append(f"{cause.stderr} {cause.output}")
    return "\n".join(part[:_FAILURE_TEXT_MAX] + part[-_FAILURE_TEXT_MAX:] for part in parts)


class Attempts:
    def __init__(self, library: Library, *, may_rerun: bool, stops_early: bool) -> None:
        self._library = library
        self._may_rerun = may_rerun
        self._stops_early = stops_early
        self._marks = Marks()
        self._weighed = False  # the daemon has been told what the framework holds
        self._waited_ms = 0  # over the present test's attempts in this process
        self._is_last_try = False
        self._current: _Attempt | None = None
        # An xdist worker replaces this, to hold a test's last report until the next test is known.
        self.publish: Callable[[list[held.Call]], None] = held.replay
        self.latest = Judgement()  # of the latest test's last attempt in this process
        self.latest_only_skipped = False  # and did not touch the GPU

    def may_rerun(self, item: pytest.Item) -> bool:
        """Other kinds of item, doctests among them, use themselves up."""
        return self._may_rerun and isinstance(item, pytest.Function) and allows_rerun(item)

    def waited_seconds(self) -> float:
        """How long the running test, its children included, has been queued."""
        with contextlib.suppress(GateError):
            return self._library.judge(Outcome.PASSED).waited_ms / 1000
        return 0

    def _judge(self, attempt: _Attempt) -> Judgement:
        with contextlib.suppress(GateError):
            return self._library.judge(attempt.outcome, attempt.failure)
        return Judgement()

    def _is_doomed(self, attempt: _Attempt) -> bool:
        return attempt.hidden or (not attempt.counts and self._judge(attempt).again)

    def _adopt_report(self, attempt: _Attempt, config: pytest.Config) -> None:
        """Where gpugate has nothing to say, its record agrees with pytest's."""
        outcome = attempt.reported
        if config.getoption("setuponly", False) and outcome == Outcome.PASSED:
            outcome = Outcome.SKIPPED  # or its history would say that it needs no memory
        if outcome == attempt.outcome or attempt.hidden:
            return
        judgement = self._judge(attempt)
        if not judgement.again and not judgement.advice:
            attempt.outcome, attempt.failure, attempt.counts = outcome, "", True

    def _end(self, attempt: _Attempt, floor_bytes: int) -> None:
        kept_bytes = self._library.held_bytes() - floor_bytes
        weigh = kept_bytes != 0 or not self._weighed
        with contextlib.suppress(GateError):  # the next test will say that the daemon is gone
            attempt.judgement = self._library.end_task(
                attempt.outcome,
                attempt.failure,
                reported=attempt.counts,
                framework_bytes=caches.framework_bytes() if weigh else None,
                shared_bytes=max(attempt.fixtures_peak_bytes, kept_bytes),
            )
        # The daemon has restarted, or changed its mind at the teardown. One more try is the last.
        if attempt.hidden and not attempt.judgement.again:
            attempt.judgement.again = self._is_last_try = True
        self._weighed = caches.has_started()
        self._waited_ms += attempt.judgement.waited_ms

    def _hold(self, attempt: _Attempt, call: held.Call) -> None:
        """A true failure goes out before the teardown, which -x changes and which may crash."""
        attempt.calls.append(call)
        report = call.report
        if not report:
            return
        attempt.note(report)
        # After a subtest the test goes on, and may yet be a victim.
        if hasattr(report, "context") and not self._stops_early:
            return
        if report.failed and report.when != "teardown" and not self._is_doomed(attempt):
            attempt.counts = True
            calls, attempt.calls = attempt.calls, []
            held.replay(calls)

    @contextlib.contextmanager
    def _attempt(self, item: pytest.Item) -> Iterator[_Attempt]:
        attempt = self._current = _Attempt()
        hold = functools.partial(self._hold, attempt)
        properties = list(item.user_properties)
        floor_bytes = self._library.held_bytes()
        earlier_attempts = 0
        try:
            rerunnable = self.may_rerun(item) and not self._is_last_try
            earlier_attempts = self._library.begin_task(item.nodeid, rerunnable=rerunnable)
        except GateError as error:
            attempt.obstacle = error
        try:
            with held.holding(
                item.session, hold, announce=not (earlier_attempts or self._is_last_try)
            ):
                yield attempt
        finally:
            self._current = None
            caches.drop_locals(attempt.errors)
            attempt.errors.clear()
            # Its memory has to go before the task ends, or it would count as the worker's floor.
            undone = attempt.outcome != Outcome.PASSED and self._is_doomed(attempt)
            if undone:
                internals.reset_for_rerun(item, attempt.spoiled_fixtures)
            caches.release(self._library, floor_bytes)
            self._adopt_report(attempt, item.config)
            self._end(attempt, floor_bytes)
            if attempt.judgement.again:
                item.user_properties[:] = properties
                if not undone:
                    internals.reset_for_rerun(item, attempt.spoiled_fixtures)
                    caches.release(self._library, floor_bytes)
            else:
                reports = (call.report for call in attempt.calls)
                verdicts.add_figures(reports, attempt.judgement.peak_bytes, self._waited_ms)
                self.publish(attempt.calls)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, None]:
        """Outermost, so that a rerun passes through every other plugin afresh."""
        if self._current is not None:
            yield
            return
        self._waited_ms, self._is_last_try = 0, False
        with self._attempt(item) as attempt:
            result = yield
        try:
            while attempt.judgement.again and not attempt.judgement.move and not result.excinfo:
                with self._attempt(item) as attempt:
                    item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        except BaseException as error:
            if not hasattr(result, "force_exception"):  # pluggy before 1.1 lets a wrapper raise
                raise
            result.force_exception(error)
        self.latest = attempt.judgement
        self.latest_only_skipped = (
            attempt.outcome == Outcome.SKIPPED and self.latest.again and not self.latest.peak_bytes
        )

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after the skip marks are evaluated and before any fixture."""
        error = self._current.obstacle if self._current else None
        try:
            if self._current and not error and not self._current.admitted:
                self._library.admit(self._marks.wish_of(item))
                self._current.admitted = True
        except GateError as caught:
            error = caught
        if error:
            pytest.fail(f"gpugate: {error}", pytrace=False)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        result = yield
        attempt = self._current
        if not attempt or fixturedef.scope == "function":
            return
        judgement = self._judge(attempt)
        attempt.fixtures_peak_bytes = judgement.peak_bytes
        # One that met a refusal may have failed, or made do with less.
        if result.excinfo or (judgement.again and not attempt.counts):
            attempt.spoiled_fixtures.append((fixturedef, request))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        attempt = self._current
        error = internals.error_of(item, call)
        judgement = Judgement()
        if attempt and error is not None:
            if attempt.outcome != Outcome.FAILED:
                skipped = isinstance(error, (pytest.skip.Exception, unittest.SkipTest))
                attempt.outcome = Outcome.SKIPPED if skipped else Outcome.FAILED
            attempt.errors.append(error)
            attempt.failure += _failure_text(item, error)
            judgement = self._judge(attempt)
            attempt.hidden |= judgement.again and not attempt.counts
            if attempt.hidden:
                internals.hide_error(item, call)
        result = yield
        if not result.excinfo:
            verdicts.annotate(item, result.get_result(), judgement)
