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


def _judge(library: Library, outcome: Outcome, failure: str, *, ends: bool) -> VerdictInfo:
    with contextlib.suppress(GateError):
        if not ends:
            return library.judge(outcome, failure)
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
) -> pytest.TestReport | VerdictInfo:
    """Returns the verdict in place of a report, if `previous` has to run again."""
    is_task = attempts.fixtures.any_alive
    if is_task:
        task = Task.of(
            previous.nodeid,
            attempts.fixtures.bytes_used_by(previous),
            rerunnable=rerunnable,
            in_group=attempts.in_group,
            is_teardown=True,
        )
        with contextlib.suppress(GateError):
            library.begin_task(task)
    around = attempts.interruption.allowed(is_teardown=True)
    call = pytest_private.tear_down_before(previous, upcoming, around)
    errors = [call.excinfo.value] if call.excinfo else []
    outcome = Outcome.FAILED if errors else Outcome.PASSED
    failure = "".join(failure_text(previous, error) for error in errors)
    # Nobody is told of a void error. Its memory is freed first, or it would count as a leak.
    is_void = is_task and bool(errors) and _judge(library, outcome, failure, ends=False).again
    report = None if is_void else _report_of(previous, call)
    caches.drop_locals(errors)
    caches.release(library, 0 if errors else library.held_bytes())
    verdict = _judge(library, outcome, failure, ends=True) if is_task else VerdictInfo()
    if verdict.again:
        pytest_private.reset_for_rerun(previous, [])
        return verdict
    report = report or _report_of(previous, call)
    verdicts.annotate(previous, report, verdict)
    return report
