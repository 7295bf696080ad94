"""A worker's main loop: ask the daemon for a unit, run it, and ask again.

Workers ask the daemon directly, not through the controller. An answer then takes one round trip,
and the choice is made only once the previous test's memory is free.
"""

from __future__ import annotations

import copy
import time
from typing import Any, Protocol

import pytest

from . import caches, held, internals, units
from .attempts import Attempts
from .board import FREE, Board
from .library import GateError, Library, Order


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
        board: Board,
        link: Link,
    ) -> None:
        self._session = session
        self._library = library
        self._attempts = attempts
        self._board = board
        self._link = link
        # The latest test's teardown goes on until it is known which fixtures the next one shares.
        self._unfinished: tuple[int, float] | None = None
        self._last_calls: list[held.Call] = []
        attempts.publish = self._publish_all_but_teardown

    def run(self, mode: str) -> Order:
        """Returns the order that ended the loop."""
        plan = units.split(self._session.items, mode)
        order = Order.PLAN_DONE
        try:
            while not self._should_stop():
                order, index = self._library.next_order()
                if order == Order.SEND_PLAN:
                    self._send(plan)
                elif order == Order.RUN_UNIT:
                    self._run_unit(plan[index])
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

    def _send(self, plan: list[list[int]]) -> None:
        takers = self._board.takers()
        config: Any = self._session.config
        prioritized = any(config.getoption(name, False) for name in ("failedfirst", "newfirst"))
        ordered = prioritized or config.workerinput["workercount"] == 1
        for number, unit in enumerate(plan):
            items = [self._session.items[index] for index in unit if takers[index] == FREE]
            if items:
                names = [item.nodeid for item in items]
                final = not all(map(self._attempts.may_rerun, items))
                self._library.add_to_plan(
                    number, internals.locality(items[0]), names, ordered=ordered, final=final
                )
        self._library.seal_plan()

    def _run_unit(self, unit: list[int]) -> None:
        has_begun = False
        for index in unit:
            item = self._session.items[index]
            self._finish_previous(item)
            if self._should_stop():
                return
            if not self._board.take(index, self._link.serial):
                continue
            began = time.perf_counter()
            self._link.attribute_reports(index)
            # The next test is not known yet. A twin in its place keeps all shared fixtures alive.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=copy.copy(item))
            if self._attempts.latest.again:
                self._board.put_back(index)
            else:
                self._unfinished = (index, time.perf_counter() - began)
            # A skip is tried again on a larger card, but its group stays with what it has built.
            stays = has_begun and self._attempts.latest_only_skipped
            if self._attempts.latest.move and not stays:
                return
            has_begun = True

    def _publish_all_but_teardown(self, calls: list[held.Call]) -> None:
        whens = [call.report.when if call.report else None for call in calls]
        cut = len(whens) - 1 - whens[::-1].index("teardown") if "teardown" in whens else len(whens)
        self._last_calls = calls[cut:]
        held.replay(calls[:cut])

    def _finish_previous(self, upcoming: pytest.Item | None) -> None:
        calls, self._last_calls = self._last_calls, []
        unfinished, self._unfinished = self._unfinished, None
        if internals.has_teardown_before(self._session, upcoming):
            previous = self._session.items[unfinished[0]] if unfinished else self._session.items[0]
            report = internals.tear_down_before(previous, upcoming)
            first = calls[0].report if calls else None
            if first and not first.failed:
                first.sections = report.sections
                if not report.passed:
                    vars(first).pop("wasxfail", None)
                    vars(first).update(vars(report), duration=first.duration + report.duration)
            caches.release(self._library, self._library.held_bytes())
        held.replay(calls)
        if unfinished:
            self._link.announce_done(*unfinished)
