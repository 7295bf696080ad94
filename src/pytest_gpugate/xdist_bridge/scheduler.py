"""Checks each worker's collection, lets it start, and sees to the tests of one that has gone."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, cast

import pytest
import xdist.report

from .. import assignments
from ..crashes import Crashes
from ..libgpugate import Order
from . import LAST_ORDER, LAST_ORDER_AT, SERIAL
from .source import Source


class Scheduler:
    """Implements xdist's scheduler interface."""

    # xdist reprints its banner for each new worker unless it believes that tests are out.
    has_pending = True

    def __init__(
        self,
        config: pytest.Config,
        source: Source,
        shared: assignments.Assignments,
        crashes: Crashes,
    ) -> None:
        self.config = config
        self._source = source
        self._crashes = crashes
        self._assignments = shared
        self._session = cast(Any, config.pluginmanager.get_plugin("dsession"))
        self.nodes: list[Any] = []
        self.collection: list[str] | None = None
        self._first_id = ""
        self._completed: set[int] = set()
        self._starting: dict[Any, float] = {}  # replacements yet to collect, and since when
        self._start_seconds: list[float] = []
        self._collected: set[Any] = set()
        self._dismissed: set[Any] = set()
        self._xdist_on_finished = self._session.worker_workerfinished
        self._xdist_on_crashed = self._session.worker_errordown
        self._xdist_on_collect_report = self._session.worker_collectreport
        self._session.worker_collectreport = self._on_collect_report
        self._session.worker_workerfinished = self._on_finished
        self._session.worker_errordown = self._on_crashed

    @property
    def numnodes(self) -> int:
        return self._source.count

    @property
    def collection_is_completed(self) -> bool:
        """One worker's collection is enough, as the others may be waiting for its memory."""
        return self.collection is not None

    @property
    def tests_finished(self) -> bool:
        """Once this is true xdist ignores collections, and so would miss one that differs."""
        if self._all_have_run or self._session.shuttingdown:
            self._dismiss_replacements()
        if not self._all_have_run:
            return False
        for node in self._source.nodes & self._collected:  # the others may need its memory
            if not node.shutting_down:
                node.shutdown()
        return self._source.nodes <= self._collected | self._dismissed

    @property
    def _all_have_run(self) -> bool:
        return self.collection is not None and len(self._completed) == len(self.collection)

    def add_node(self, node: Any) -> None:
        self.nodes.append(node)

    def add_node_collection(self, node: Any, collection: Sequence[str], *_: object) -> None:
        if node in self._dismissed:  # its collection was interrupted
            return
        self._collected.add(node)
        if node in self._starting:
            self._start_seconds.append(time.monotonic() - self._starting.pop(node))
        if self.collection is None:
            self.collection = list(collection)
            self._first_id = node.gateway.id
            self._assignments.resize(len(collection))
            self._print_banner(len(collection))
        difference = xdist.report.report_collection_diff(
            self.collection, list(collection), self._first_id, node.gateway.id
        )
        if difference:
            report = pytest.CollectReport(node.gateway.id, "failed", difference, [])
            self.config.hook.pytest_collectreport(report=report)
            self._session.triggershutdown()
        elif not self._all_have_run:
            node.sendcommand("runtests_all")  # a gated worker takes this as its signal to start

    def schedule(self) -> None:
        """Does nothing, because the workers get their tests from the daemon."""

    def mark_test_complete(self, node: Any, index: int, duration: float = 0) -> None:
        self._completed.add(index)

    def mark_test_pending(self, item: str) -> None:
        """Makes a crashed test run again, at another plugin's request."""
        index = (self.collection or []).index(item)
        self._completed.discard(index)
        self._assignments.put_back(index)

    def remove_node(self, node: Any) -> str | None:
        """Returns the test that the node was running."""
        if node not in self.nodes:
            raise KeyError(node)
        self.nodes.remove(node)
        index = self._running_index(node)
        if index is None:
            return None
        self._completed.add(index)
        return (self.collection or [])[index]

    def notes(self) -> list[str]:
        if not self._start_seconds:
            return []
        times = sorted(self._start_seconds)
        median, longest = times[len(times) // 2], times[-1]
        return [f"a worker's successor was ready after {median:.1f} s, or at most {longest:.1f} s"]

    def _running_index(self, node: Any) -> int | None:
        for index, serial in enumerate(self._assignments.owners()):
            if serial == node.workerinput[SERIAL] and index not in self._completed:
                return index
        return None

    def _print_banner(self, tests: int) -> None:
        """Prints the banner once, as xdist would rewrite it over the tests' output."""
        terminal, option = self._session.terminal, self.config.option
        if not terminal:
            return
        status = self._session.trdist
        workers = self.numnodes
        if option.verbose >= 0 and not option.no_header:
            line = f"{workers} worker{'s' * (workers != 1)} [{tests} item{'s' * (tests != 1)}]"
            if status._isatty:
                status.rewrite(line, newline=True)
            else:
                terminal.write_line(line)
        status._isatty = False
        terminal.write_line("")

    def _on_collect_report(self, node: Any, rep: pytest.CollectReport) -> None:
        """Ignores a dismissed worker, whose interrupt pytest 7 reports as a collection error."""
        if node not in self._dismissed:
            self._xdist_on_collect_report(node, rep)

    def _on_crashed(self, node: Any, error: object) -> None:
        self._starting.pop(node, None)
        if self._forget_dismissed(node):
            return
        index = self._running_index(node)
        if index is None and self._source.left_during_imports(node):
            self._replace_quietly(node)
            return
        if index is not None and self.collection:
            stderr = self._assignments.stderr_tail(node.workerinput[SERIAL])
            verdict = self._crashes.judge(node, self.collection[index], stderr)
            if verdict.again:
                self._assignments.put_back(index)
                self._replace_quietly(node)
                return
            # A crash with a known cause does not count towards xdist's default limit on restarts.
            if verdict.advice and self.config.getoption("maxworkerrestart") is None:
                self._session._failed_nodes_count -= 1
        self._xdist_on_crashed(node, error)

    def _on_finished(self, node: Any) -> None:
        self._starting.pop(node, None)
        if self._forget_dismissed(node):
            return
        self._xdist_on_finished(node)
        self._source.release(node)
        order = node.workeroutput.get(LAST_ORDER)
        # Tests can be left over after a crash. A new worker offers them to the daemon again.
        was_last = order == Order.PLAN_DONE and not self._source.nodes
        stopping = self._session.shuttingdown or self._session.shouldstop
        if (
            (order == Order.RETIRE or was_last)
            and not stopping
            and assignments.UNASSIGNED in self._assignments.owners()
        ):
            self._replace(node, node.workeroutput[LAST_ORDER_AT])

    def _replace(self, node: Any, since: float) -> None:
        self._starting[self._source.replace(node)] = since

    def _replace_quietly(self, node: Any) -> None:
        """Replaces a dead worker without reporting a crash to xdist."""
        self._forget(node)
        if not self._session.shuttingdown and not self._all_have_run:
            self._replace(node, time.monotonic())

    def _dismiss_replacements(self) -> None:
        """Ends the replacements that are still collecting, so that the run need not wait."""
        for node in self._starting:
            self._source.dismiss(node, has_session=node in self.nodes)
        self._dismissed.update(self._starting)
        self._starting.clear()

    def _forget(self, node: Any) -> None:
        self._source.release(node)
        if node in self.nodes:
            self.nodes.remove(node)

    def _forget_dismissed(self, node: Any) -> bool:
        if node in self._dismissed:
            self._forget(node)
        return node in self._dismissed
