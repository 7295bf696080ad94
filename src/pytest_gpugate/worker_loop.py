"""A worker's main loop: ask the daemon for a group, run it, and ask again.

Workers ask the daemon directly, not through the controller. An answer then takes one round trip,
and the choice is made only once the previous test's memory is free.
"""

from __future__ import annotations

import copy
import time
from typing import Any, Protocol

import pytest

from . import caches, groups, pytest_private, report_buffer
from .assignments import UNASSIGNED, Assignments
from .attempts import Attempts
from .libgpugate import GateError, Library, Order


class Link(Protocol):
    """The worker's side of its connection to the controller."""

    serial: int

    def told_to_stop(self) -> bool: ...
    def attribute_reports(self, index: int) -> None: ...
    def announce_done(self, index: int, seconds: float) -> None: ...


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
        attempts.publish = self._publish_all_but_teardown

    def run(self, mode: str) -> Order:
        """Returns the order that ended the loop."""
        plan = groups.split(self._session.items, mode)
        order = Order.PLAN_DONE
        try:
            while not self._should_stop():
                order, index = self._library.next_order()
                self.last_order_at = time.monotonic()
                if order == Order.SEND_PLAN:
                    self._send(plan, mode)
                elif order == Order.RUN_GROUP:
                    self._run_group(plan[index])
                else:
                    break
        except GateError as error:
            self._session.shouldfail = f"gpugate: {error}"
        finally:
            self._finish_previous(None)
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
        ordered = prioritized or keeps_order or config.workerinput["workercount"] == 1
        for number, group in enumerate(plan):
            items = [self._session.items[index] for index in group if owners[index] == UNASSIGNED]
            if items:
                names = [item.nodeid for item in items]
                final = not all(map(self._attempts.may_rerun, items))
                self._library.add_to_plan(
                    number, pytest_private.locality(items[0]), names, ordered=ordered, final=final
                )
        self._library.seal_plan()

    def _run_group(self, group: list[int]) -> None:
        has_begun = False
        for index in group:
            item = self._session.items[index]
            self._finish_previous(item)
            if self._should_stop():
                return
            if not self._assignments.take(index, self._link.serial):
                continue
            began = time.perf_counter()
            self._link.attribute_reports(index)
            # The next test is not known yet. A copy of this one keeps all shared fixtures alive.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=copy.copy(item))
            if self._attempts.last_verdict.again:
                self._assignments.put_back(index)
            else:
                self._unfinished = (index, time.perf_counter() - began)
            # A skipped test is tried again on a larger GPU. If its group has begun, the rest stays
            # here although the daemon says to move, because the group's fixtures are built here.
            stays = has_begun and self._attempts.skipped_without_gpu
            if self._attempts.last_verdict.move and not stays:
                return
            has_begun = True

    def _publish_all_but_teardown(self, calls: list[report_buffer.Call]) -> None:
        whens = [call.report.when if call.report else None for call in calls]
        cut = len(whens) - 1 - whens[::-1].index("teardown") if "teardown" in whens else len(whens)
        self._last_calls = calls[cut:]
        report_buffer.replay(calls[:cut])

    def _finish_previous(self, upcoming: pytest.Item | None) -> None:
        calls, self._last_calls = self._last_calls, []
        unfinished, self._unfinished = self._unfinished, None
        if pytest_private.has_teardown_before(self._session, upcoming):
            previous = self._session.items[unfinished[0]] if unfinished else self._session.items[0]
            report = pytest_private.tear_down_before(previous, upcoming)
            first = calls[0].report if calls else None
            if first and not first.failed:
                first.sections = report.sections
                if not report.passed:
                    vars(first).pop("wasxfail", None)
                    vars(first).update(vars(report), duration=first.duration + report.duration)
            caches.release(self._library, self._library.held_bytes())
        report_buffer.replay(calls)
        if unfinished:
            self._link.announce_done(*unfinished)
