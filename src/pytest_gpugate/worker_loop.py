"""A worker's main loop: ask the daemon for a group, run it, and ask again.

Workers ask the daemon directly, not through the controller. An answer then takes one round trip,
and the choice is made only once the previous test's memory is free.
"""

from __future__ import annotations

import copy
import time
from typing import Any, Protocol

import pytest

from . import groups, pytest_private, report_buffer, teardowns
from .assignments import UNASSIGNED, Assignments
from .attempts import Attempts
from .libgpugate import GateError, Library, Order, VerdictInfo
from .marks import allows_compile_ahead
from .replay import Replay


class Link(Protocol):
    """The worker's side of its connection to the controller."""

    serial: int

    def told_to_stop(self) -> bool: ...
    def attribute_reports(self, index: int) -> None: ...
    def announce_done(self, index: int, seconds: float) -> None: ...


def _last_teardown(calls: list[report_buffer.Call]) -> int:
    """The place of the last teardown's report, or else the end."""
    places = [i for i, call in enumerate(calls) if call.report and call.report.when == "teardown"]
    return places[-1] if places else len(calls)


def _merge_teardown(calls: list[report_buffer.Call], shared: pytest.TestReport) -> None:
    """Adds the teardown of shared fixtures to the report of the test's own."""
    own = next((call.report for call in calls[_last_teardown(calls) :]), None)
    if own is None:
        return
    if own.failed:
        if shared.failed:
            own.longrepr = f"{own.longrepr}\n\n{shared.longrepr}"
        return
    own.sections = shared.sections
    if not shared.passed:
        vars(own).pop("wasxfail", None)
        added = [each for each in shared.user_properties if each not in own.user_properties]
        properties = own.user_properties + added
        duration = own.duration + shared.duration
        vars(own).update(vars(shared), duration=duration, user_properties=properties)


class WorkerLoop:
    def __init__(
        self,
        session: pytest.Session,
        library: Library,
        attempts: Attempts,
        shared: Assignments,
        link: Link,
    ) -> None:
        self.last_order_at = time.monotonic()
        self._session = session
        self._library = library
        self._attempts = attempts
        self._assignments = shared
        self._link = link
        # The latest test's teardown goes on until it is known which fixtures the next one shares.
        self._unfinished: tuple[int, float] | None = None
        self._last_calls: list[report_buffer.Call] = []
        self._latest_index = 0
        self._has_run_a_test = False
        self._replay: Replay | None = session.config.pluginmanager.get_plugin("gpugate-replay")
        attempts.publish = self._publish_what_is_settled

    def run(self, mode: str) -> Order:
        """Returns the order that ended the loop."""
        items = self._session.items
        order = Order.PLAN_DONE
        try:
            plan = self._replay.groups(items) if self._replay else groups.split(items, mode)
            while not self._should_stop():
                order, index = self._library.next_order()
                self.last_order_at = time.monotonic()
                if order == Order.SEND_PLAN:
                    self._send(plan, mode)
                elif order == Order.RUN_GROUP:
                    self._run_group(plan[index], mode)
                else:
                    break
                if self._replay and self._has_run_a_test:
                    order = Order.RETIRE
                    break
        except GateError as error:
            self._session.shouldfail = f"gpugate: {error}"
        except pytest.UsageError as error:
            self._session.shouldfail = str(error)
        finally:
            self._finish_previous(None)
        if order == Order.RETIRE and self._attempts.last_verdict.again:
            self._attempts.kill_children()
        if order == Order.INTERRUPTED:
            raise KeyboardInterrupt
        return order

    def _should_stop(self) -> bool:
        return (
            bool(self._session.shouldfail or self._session.shouldstop) or self._link.told_to_stop()
        )

    def _send(self, plan: list[list[int]], mode: str) -> None:
        owners = self._assignments.owners()
        config: Any = self._session.config
        prioritized = any(config.getoption(name, False) for name in ("failedfirst", "newfirst"))
        keeps_groups = mode not in ("load", "worksteal")
        keeps_order = keeps_groups and not config.getoption("loadscopereorder", True)
        ordered = (
            prioritized
            or keeps_order
            or bool(self._replay)
            or config.workerinput["workercount"] == 1
        )
        for number, group in enumerate(plan):
            items = [self._session.items[index] for index in group if owners[index] == UNASSIGNED]
            if items:
                self._library.add_to_plan(
                    number,
                    pytest_private.locality(items[0]),
                    [item.nodeid for item in items],
                    ordered=ordered,
                    final=not all(map(self._attempts.may_rerun, items)),
                    own_compiles=not all(map(allows_compile_ahead, items)),
                )
        self._library.seal_plan()

    def _run_group(self, group: list[int], mode: str) -> None:
        has_begun = False
        for index in group:
            item = self._session.items[index]
            if not self._finish_previous(item) or self._should_stop():
                return
            if not self._assignments.take(index, self._link.serial):
                continue
            self._attempts.in_group = bool(self._replay) or groups.GROUPINGS[mode](item) is not None
            self._run_test(index)
            # A skipped test is tried again on a larger GPU. If its group has begun, the rest stays
            # here although the daemon says to move, because the group's fixtures are built here.
            stays = has_begun and self._attempts.skipped_without_gpu
            if self._attempts.last_verdict.move and not stays:
                return
            has_begun = True

    def _run_test(self, index: int) -> None:
        item = self._session.items[index]
        began, self._latest_index = time.perf_counter(), index
        self._has_run_a_test = True
        self._link.attribute_reports(index)
        # The next test is not known yet. A copy of this one keeps all shared fixtures alive.
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=copy.copy(item))
        if self._attempts.last_verdict.again:
            self._assignments.put_back(index)
        else:
            self._unfinished = (index, time.perf_counter() - began)

    def _run_previous_again(self, verdict: VerdictInfo, upcoming: pytest.Item | None) -> bool:
        if verdict.move:
            self._assignments.put_back(self._latest_index)
            return False
        self._attempts.runs_before_here = 1
        self._run_test(self._latest_index)
        return self._finish_previous(upcoming) and not self._attempts.last_verdict.move

    def _publish_what_is_settled(self, calls: list[report_buffer.Call]) -> None:
        """The teardown of a shared fixture may yet make the whole attempt void."""
        cut = 0 if self._attempts.fixtures.any_alive else _last_teardown(calls)
        self._last_calls = calls[cut:]
        report_buffer.replay(calls[:cut])

    def _finish_previous(self, upcoming: pytest.Item | None) -> bool:
        """Returns false if the teardown was void, and this worker has to be replaced."""
        calls, self._last_calls = self._last_calls, []
        unfinished, self._unfinished = self._unfinished, None
        if pytest_private.has_teardown_before(self._session, upcoming):
            previous = self._session.items[self._latest_index]
            rerunnable = (
                unfinished is not None
                and self._attempts.may_rerun(previous)
                and not self._attempts.last_was_reported
                and not self._should_stop()
            )
            try:
                report = teardowns.tear_down(
                    self._library, self._attempts, previous, upcoming, rerunnable=rerunnable
                )
            except BaseException:
                report_buffer.replay(calls)
                raise
            if isinstance(report, VerdictInfo):
                return self._run_previous_again(report, upcoming)
            _merge_teardown(calls, report)
        report_buffer.replay(calls)
        if unfinished:
            self._link.announce_done(*unfinished)
        return True
