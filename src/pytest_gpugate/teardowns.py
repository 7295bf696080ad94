"""Ends a worker's shared fixtures, once it is known which of them the next test does not use.

The teardown counts for the test before it. It is a task of its own, because it may need memory and
be refused some, which makes that test's attempt void as any other refusal would.
"""

from __future__ import annotations

import contextlib

import pytest

from . import caches, pytest_private, verdicts
from .attempts import Attempts, failure_text
from .libgpugate import GateError, Library, Outcome, Task, VerdictInfo


def _report_of(item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
    if call.excinfo is None:
        return pytest.TestReport.from_item_and_call(item, call)
    report: pytest.TestReport = item.ihook.pytest_runtest_makereport(item=item, call=call)
    return report


def _end_task(library: Library, item: pytest.Item, call: pytest.CallInfo[None]) -> VerdictInfo:
    failure = failure_text(item, call.excinfo.value) if call.excinfo else ""
    outcome = Outcome.FAILED if call.excinfo else Outcome.PASSED
    with contextlib.suppress(GateError):
        return library.end_task(
            outcome, failure, reported=False, framework_bytes=None, shared_bytes=0
        )
    return VerdictInfo()


def tear_down(
    library: Library,
    attempts: Attempts,
    previous: pytest.Item,
    upcoming: pytest.Item | None,
    *,
    rerunnable: bool,
) -> pytest.TestReport | None:
    """Returns None if `previous` has to run again, and this worker has to be replaced."""
    is_task = attempts.fixtures.any_alive
    if is_task:
        fixture_bytes = attempts.fixtures.bytes_used_by(previous)
        with contextlib.suppress(GateError):
            library.begin_task(
                Task.for_teardown(previous.nodeid, fixture_bytes, rerunnable=rerunnable)
            )
    around = attempts.interruption.allowed(is_teardown=True)
    call = pytest_private.tear_down_before(previous, upcoming, around)
    caches.release(library, library.held_bytes())
    verdict = _end_task(library, previous, call) if is_task else VerdictInfo()
    if verdict.again:
        return None
    report = _report_of(previous, call)
    verdicts.annotate(previous, report, verdict)
    return report
