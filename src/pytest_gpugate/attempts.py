"""Makes each test a task, and runs it again when the daemon discards an attempt."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import subprocess
import unittest
from collections.abc import Generator, Iterator
from typing import Any, Callable

import pytest

from . import caches, processes, pytest_private, report_buffer, verdicts
from .interruption import Interruption
from .libgpugate import AttemptInfo, GateError, Library, Outcome, Task, VerdictInfo
from .marks import Marks, allows_rerun
from .other_runners import OtherRunners
from .retry_process import Starter
from .shared_fixtures import SharedFixtures

_FAILURE_TEXT_MAX = 1 << 16


@dataclasses.dataclass
class _Attempt:
    calls: list[report_buffer.Call] = dataclasses.field(default_factory=list)
    errors: list[BaseException] = dataclasses.field(default_factory=list)
    failure: str = ""
    info: AttemptInfo = dataclasses.field(default_factory=AttemptInfo)
    # The processes that start from now on are the test's own, and no shared fixture's.
    own_since_ticks: int = dataclasses.field(default_factory=processes.now_ticks)
    start_error: GateError | None = None  # why the test must not start
    stale_fixtures: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)
    fixtures_peak_bytes: int = 0  # the peak when the last shared fixture was ready
    verdict: VerdictInfo = dataclasses.field(default_factory=VerdictInfo)
    outcome: Outcome = Outcome.PASSED  # by what the test raised
    reported: Outcome = Outcome.PASSED  # after xfail, forks and other plugins' retries
    admitted: bool = False  # asked once only, though another plugin may repeat the setup
    error_hidden: bool = False  # an error was kept from pytest, so the test must run again
    is_final: bool = False  # the outcome has been reported, so the attempt cannot be discarded
    is_cancelled: bool = False

    @property
    def is_failure(self) -> bool:
        """True if pytest has a failure to report, which --retry-alone may yet discard."""
        return self.reported == Outcome.FAILED

    def note(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self.reported = Outcome.PASSED
        if report.failed:
            self.reported = Outcome.FAILED
        elif report.skipped and self.reported == Outcome.PASSED and not hasattr(report, "context"):
            self.reported = Outcome.SKIPPED


def failure_text(item: pytest.Item, error: BaseException) -> str:
    """Returns stderr and the messages, but no traceback: quoted source may mention any error."""
    parts = pytest_private.captured_stderr(item)
    for cause in caches.causes(error):
        with contextlib.suppress(Exception):
            parts.append(f"{type(cause).__name__}: {cause}")
        if isinstance(cause, subprocess.CalledProcessError):
            parts.append(f"{cause.stderr} {cause.output}")
    return "\n".join(part[:_FAILURE_TEXT_MAX] + part[-_FAILURE_TEXT_MAX:] for part in parts)


class Attempts:
    def __init__(
        self,
        library: Library,
        marks: Marks,
        starter: Starter | None,
        *,
        may_rerun: bool,
        stops_early: bool,
    ) -> None:
        """With a `starter`, each failure is retried alone."""
        self._library = library
        self._may_rerun = may_rerun
        self._stops_early = stops_early
        self._marks = marks
        self._starter = starter
        self._framework_measured = False  # the daemon has been told what the framework holds
        self._waited_ms = 0  # summed over the current test's attempts in this process
        self._is_last_attempt = False
        self._runs_here = 0  # the current test's attempts in this process, this one included
        self._current: _Attempt | None = None
        self._last = _Attempt()
        self.runs_before_here = 0  # of the next test, if it is run again for a void teardown
        self.other_runners = OtherRunners()
        self.fixtures = SharedFixtures(library)
        self.interruption = Interruption(self._is_void)
        self.in_group = False  # an xdist worker sets this for a test that --dist keeps with others
        # An xdist worker replaces `publish`, to delay a test's last report until the next is known.
        self.publish: Callable[[list[report_buffer.Call]], None] = report_buffer.replay

    @property
    def last_verdict(self) -> VerdictInfo:
        """On the latest attempt in this process."""
        return self._last.verdict

    @property
    def last_was_reported(self) -> bool:
        return self._last.is_final

    @property
    def skipped_without_gpu(self) -> bool:
        """True if that attempt skipped, and the daemon wants the test tried on a larger GPU."""
        verdict = self._last.verdict
        return self._last.outcome == Outcome.SKIPPED and verdict.again and not verdict.peak_bytes

    def kill_children(self) -> None:
        """Kills what the latest attempt started, and was kept from cleaning up."""
        processes.kill_descendants(os.getpid(), self._last.own_since_ticks)

    def may_rerun(self, item: pytest.Item) -> bool:
        """Only functions are rerun, because a run uses up a doctest or another kind of item."""
        return self._may_rerun and isinstance(item, pytest.Function) and allows_rerun(item)

    def waited_seconds(self) -> float:
        """How long the running test, its children included, has been queued."""
        with contextlib.suppress(GateError):
            return self._library.judge(Outcome.PASSED).waited_ms / 1000
        return 0

    def _is_void(self) -> bool:
        with contextlib.suppress(GateError):
            return self._library.judge(Outcome.PASSED).again
        return False

    def _judge(self, attempt: _Attempt, *, built_fixture: bool = False) -> VerdictInfo:
        with contextlib.suppress(GateError):
            return self._library.judge(
                attempt.outcome,
                attempt.failure,
                built_fixture=built_fixture,
                is_failure=attempt.is_failure,
            )
        return VerdictInfo()

    def _will_rerun(self, attempt: _Attempt) -> bool:
        return attempt.error_hidden or (not attempt.is_final and self._judge(attempt).again)

    def _take_reported_outcome(self, attempt: _Attempt, config: pytest.Config) -> None:
        """The history gets the outcome that pytest reported, unless the daemon has a finding."""
        outcome = attempt.reported
        if config.getoption("setuponly", False) and outcome == Outcome.PASSED:
            outcome = Outcome.SKIPPED  # as a pass, the test would seem to need no memory
        if outcome == attempt.outcome or attempt.error_hidden or attempt.info.is_retry:
            return
        verdict = self._judge(attempt)
        if not verdict.again and not verdict.advice:
            attempt.outcome, attempt.failure, attempt.is_final = outcome, "", True

    def _end(self, attempt: _Attempt, floor_bytes: int) -> None:
        kept_bytes = self._library.held_bytes() - floor_bytes
        measure = kept_bytes != 0 or not self._framework_measured
        with contextlib.suppress(GateError):  # the next test will say that the daemon is gone
            attempt.verdict = self._library.end_task(
                attempt.outcome,
                attempt.failure,
                reported=attempt.is_final,
                framework_bytes=caches.framework_bytes() if measure else None,
                shared_bytes=max(attempt.fixtures_peak_bytes, kept_bytes),
                is_failure=attempt.is_failure,
                is_cancelled=attempt.is_cancelled,
            )
        # An attempt with a hidden error has no true report, so the test gets one last attempt even
        # if the daemon asks for none, as after a restart or a new verdict at the teardown.
        if attempt.error_hidden and not attempt.verdict.again and not attempt.is_cancelled:
            attempt.verdict.again = self._is_last_attempt = True
        self._framework_measured = caches.torch_has_started()
        self._waited_ms += attempt.verdict.waited_ms

    def _buffer(self, attempt: _Attempt, call: report_buffer.Call) -> None:
        """Keeps a hook call until the attempt is known to count.

        A failure that counts is published at once, because -x changes what the teardown does, and
        because the teardown may crash.
        """
        attempt.calls.append(call)
        report = call.report
        if not report:
            return
        attempt.note(report)
        # A subtest's report stays in the buffer, because the test goes on and may yet be a victim.
        if hasattr(report, "context") and not self._stops_early:
            return
        if report.failed and report.when != "teardown" and not self._will_rerun(attempt):
            attempt.is_final = True
            calls, attempt.calls = attempt.calls, []
            report_buffer.replay(calls)

    def _begin(self, item: pytest.Item) -> _Attempt:
        attempt = self._current = self._last = _Attempt()
        self._runs_here += 1
        self.interruption.has_happened = False
        task = Task.of(
            item.nodeid,
            self.fixtures.bytes_used_by(item),
            rerunnable=self.may_rerun(item) and not self._is_last_attempt,
            in_group=self.in_group,
            retries=self.may_rerun(item) and self._starter is not None,
        )
        try:
            attempt.info = self._library.begin_task(task)
        except GateError as error:
            attempt.start_error = error
        return attempt

    def _runs(self, attempt: _Attempt) -> int:
        """How often the test has run, in any process."""
        return max(attempt.info.runs_before + 1, self._runs_here)

    def _publish(self, attempt: _Attempt) -> None:
        verdict = attempt.verdict
        added: list[tuple[str, object]] = [
            ("gpugate_peak_bytes", verdict.peak_bytes),
            ("gpugate_waited_ms", self._waited_ms),
        ]
        added += verdicts.rerun_properties(
            self._runs(attempt), in_process=self._runs_here > 1 and not attempt.info.is_retry
        )
        if attempt.info.is_retry:
            added.append(("gpugate_retried_alone", "true"))
        if verdict.advice:
            added += verdicts.properties(verdict)
        verdicts.add_to_junit((call.report for call in attempt.calls), added)
        self.publish(attempt.calls)

    @contextlib.contextmanager
    def _attempt(self, item: pytest.Item) -> Iterator[_Attempt]:
        properties = list(item.user_properties)
        floor_bytes = self._library.held_bytes()
        attempt = self._begin(item)
        buffer = functools.partial(self._buffer, attempt)
        is_first = not attempt.info.number and self._runs_here == 1
        try:
            with report_buffer.buffering(item.session, buffer, announce=is_first):
                yield attempt
        except KeyboardInterrupt:
            attempt.is_cancelled = True
            raise
        finally:
            self._current = None
            caches.drop_locals(attempt.errors)
            attempt.errors.clear()
            # The attempt's memory is freed before the task ends, or it would count as the floor.
            was_reset = attempt.outcome != Outcome.PASSED and self._will_rerun(attempt)
            if was_reset:
                pytest_private.reset_for_rerun(item, attempt.stale_fixtures)
            if self.interruption.has_happened and self.fixtures.any_used_by(item):
                # A shared fixture may have started a server for this test, and will use it again.
                processes.kill_multiprocessing_children(attempt.own_since_ticks)
            elif self.interruption.has_happened:
                self.kill_children()
            caches.release(self._library, floor_bytes)
            self._take_reported_outcome(attempt, item.config)
            self._end(attempt, floor_bytes)
            if attempt.verdict.again:
                item.user_properties[:] = properties
                if not was_reset:
                    pytest_private.reset_for_rerun(item, attempt.stale_fixtures)
                    caches.release(self._library, floor_bytes)
            else:
                self._publish(attempt)

    def _retry_in_new_process(self, item: pytest.Item, attempt: _Attempt, failed: _Attempt) -> None:
        """Unless the retry passes, the first failure is reported.

        The retry may have failed only because this process still has its shared fixtures.
        """
        assert self._starter
        with contextlib.suppress(GateError):  # the test's own allocations will say the same
            self._library.admit(self._marks.request_of(item))
        reports, output = self._starter.run(item)
        has_passed = any(report.passed and report.when == "call" for report in reports)
        if has_passed and not any(report.failed for report in reports):
            for report in reports:
                item.ihook.pytest_runtest_logreport(report=report)
            item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
            return
        attempt.outcome = attempt.reported = Outcome.FAILED
        attempt.failure = failed.failure
        attempt.calls = list(failed.calls)
        for call in attempt.calls:
            if call.report and call.report.failed:
                call.report.sections = [*call.report.sections, ("gpugate: the retry alone", output)]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, None]:
        """This wrapper is the outermost, so that a rerun passes through every other plugin."""
        if not self.other_runners.can_follow() or self._current is not None:
            yield
            return
        self._waited_ms, self._is_last_attempt = 0, False
        self._runs_here, self.runs_before_here = self.runs_before_here, 0
        with self._attempt(item) as attempt:
            result = yield
            attempt.is_cancelled = bool(result.excinfo) and result.excinfo[0] is KeyboardInterrupt
        failed = attempt
        try:
            while attempt.verdict.again and not attempt.verdict.move and not result.excinfo:
                failed = failed if attempt.info.is_retry else attempt
                with self._attempt(item) as attempt:
                    if attempt.info.is_retry:
                        self._retry_in_new_process(item, attempt, failed)
                    else:
                        item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        except BaseException as error:
            if not hasattr(result, "force_exception"):  # pluggy before 1.1 lets a wrapper raise
                raise
            result.force_exception(error)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Waits for admission, after the skip marks are evaluated and before any fixture."""
        error = self._current.start_error if self._current else None
        if not self._current:
            self.other_runners.note_bypass()
        try:
            if self._current and not error and not self._current.admitted:
                self._library.admit(self._marks.request_of(item))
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
        verdict = self._judge(attempt, built_fixture=not result.excinfo)
        attempt.fixtures_peak_bytes = verdict.peak_bytes
        if not result.excinfo and not verdict.again:
            attempt.own_since_ticks = processes.now_ticks() + 1
        # A rerun rebuilds a shared fixture that failed or was refused memory, because a refused
        # fixture may have made do with less.
        if result.excinfo or (verdict.again and not attempt.is_final):
            attempt.stale_fixtures.append((fixturedef, request))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if self._current and self._current.info.ends_fixtures:
            pytest_private.tear_down_all(item.session)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        attempt = self._current
        error = pytest_private.error_of(item, call)
        verdict = VerdictInfo()
        if attempt and error is not None:
            if attempt.outcome != Outcome.FAILED:
                skipped = isinstance(error, (pytest.skip.Exception, unittest.SkipTest))
                attempt.outcome = Outcome.SKIPPED if skipped else Outcome.FAILED
            attempt.errors.append(error)
            attempt.failure += failure_text(item, error)
            verdict = self._judge(attempt)
            is_retried = verdict.is_retry and not attempt.info.is_retry  # and may yet be reported
            attempt.error_hidden |= verdict.again and not is_retried and not attempt.is_final
            if attempt.error_hidden:
                pytest_private.hide_error(item, call)
        result = yield
        if result.excinfo:
            return
        report = result.get_result()
        verdicts.annotate(item, report, verdict)
        # The teardown of a shared fixture comes after its test's attempt.
        if (runs := self._runs(self._last)) > 1 and not self._last.info.is_retry:
            verdicts.label_rerun(report, runs, in_process=self._runs_here > 1)
