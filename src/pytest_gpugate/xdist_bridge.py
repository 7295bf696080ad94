"""Everything that touches xdist's private names.

The controller checks each worker's collection, lets it start, and replaces it when it retires.
Which test runs where is between the workers and the daemon; see worker_loop.py.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import Any, cast

import pytest
import xdist
from xdist.report import report_collection_diff

from . import assignments, crash_stderr, groups, imports, pytest_private
from .attempts import Attempts
from .crashes import Crashes
from .libgpugate import GateError, Library, Order
from .summary import Summary
from .worker_loop import WorkerLoop

OLDEST_TESTED = (3, 1)
NEWEST_TESTED = (3, 9)

_SERIAL = "gpugate_serial"
_MODE = "gpugate_mode"
_LAST_ORDER = "gpugate_last_order"
_EXIT_TIMEOUT_SECONDS = 30


def _reason_not_to_schedule(config: pytest.Config) -> str | None:
    """Returns why xdist has to keep its own scheduler, or None."""
    version = tuple(int(part) for part in xdist.__version__.split(".")[:2] if part.isdigit())
    makers = config.hook.pytest_xdist_make_scheduler.get_hookimpls()
    if not OLDEST_TESTED <= version <= NEWEST_TESTED:
        return f"xdist {xdist.__version__} is untested"
    if config.getoption("dist") not in groups.GROUPINGS:
        return f"of --dist {config.getoption('dist')}"
    if not all(spec.split("*")[-1].split("//")[0] == "popen" for spec in config.getoption("tx")):
        return "some workers are remote"
    if any(maker.plugin_name not in ("dsession", "gpugate-controller") for maker in makers):
        return "another plugin has its own scheduler"
    return None


def _exit_status(node: Any) -> int | None:
    """Waits for the exit status of a worker whose channel has closed."""
    with contextlib.suppress(AttributeError, subprocess.TimeoutExpired):
        return int(node.gateway._io.popen.wait(_EXIT_TIMEOUT_SECONDS))
    return None


def _dismiss(process: subprocess.Popen[bytes], *, has_session: bool) -> None:
    """Ends a worker. One whose session has begun is interrupted, so that its clean-up runs."""
    if has_session:
        process.send_signal(signal.SIGINT)
    elif process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        imports.kill_descendants(process.pid)
        process.kill()


class Controller:
    def __init__(self, config: pytest.Config, library: Library, summary: Summary) -> None:
        self._library = library
        self._crashes = Crashes(config, library)
        self._summary = summary
        self._assignments: assignments.Assignments | None = None
        self._serials = itertools.count(1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if not config.pluginmanager.has_plugin("dsession"):
            return
        reason = _reason_not_to_schedule(config)
        if reason:
            self._summary.notes.append(
                f"tests were gated, but not ordered and no worker was retired, because {reason}"
            )
            return
        folder = tempfile.TemporaryDirectory(prefix="gpugate-board-")
        os.environ[assignments.VARIABLE] = os.path.join(folder.name, "board")
        self._assignments = assignments.Assignments(os.environ[assignments.VARIABLE])
        with contextlib.suppress(GateError):  # on an error, each worker probes for itself
            os.environ.update(self._library.list_gpus())
        config.pluginmanager.register(self._crashes, "gpugate-crashes")
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(self._assignments.close)
        config.add_cleanup(self._unset_variable)

    def _unset_variable(self) -> None:
        os.environ.pop(assignments.VARIABLE, None)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SERIAL] = next(self._serials)
        node.workerinput[_MODE] = node.config.getoption("dist")

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> Scheduler | None:
        return Scheduler(config, self._assignments, self._crashes) if self._assignments else None


class Scheduler:
    """Implements xdist's scheduler interface."""

    # xdist reprints its banner for each new worker unless it believes that tests are out.
    has_pending = True

    def __init__(
        self, config: pytest.Config, shared: assignments.Assignments, crashes: Crashes
    ) -> None:
        self.config = config
        self._crashes = crashes
        self._assignments = shared
        self._session = cast(Any, config.pluginmanager.get_plugin("dsession"))
        self.nodes: list[Any] = []
        self.collection: list[str] | None = None
        self._first_id = ""
        self._completed: set[int] = set()
        self._starting: set[Any] = set()  # replacements that have yet to collect
        self._dismissed: set[Any] = set()
        self._xdist_on_finished = self._session.worker_workerfinished
        self._xdist_on_crashed = self._session.worker_errordown
        self._xdist_on_collect_report = self._session.worker_collectreport
        self._session.worker_collectreport = self._on_collect_report
        self._session.worker_workerfinished = self._on_finished
        self._session.worker_errordown = self._on_crashed

    @property
    def collection_is_completed(self) -> bool:
        """One worker's collection is enough, as the others may be waiting for its memory."""
        return self.collection is not None

    @property
    def tests_finished(self) -> bool:
        finished = self.collection is not None and len(self._completed) == len(self.collection)
        if finished or self._session.shuttingdown:
            self._dismiss_replacements()
        return finished

    def add_node(self, node: Any) -> None:
        self.nodes.append(node)

    def add_node_collection(self, node: Any, collection: Sequence[str], *_: object) -> None:
        self._starting.discard(node)
        if self.collection is None:
            self.collection = list(collection)
            self._first_id = node.gateway.id
            self._assignments.resize(len(collection))
            self._print_banner(len(collection))
        difference = report_collection_diff(
            self.collection, list(collection), self._first_id, node.gateway.id
        )
        if difference:
            report = pytest.CollectReport(node.gateway.id, "failed", difference, [])
            self.config.hook.pytest_collectreport(report=report)
            self._session.shouldstop = "the workers collected different tests"
        else:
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

    def _running_index(self, node: Any) -> int | None:
        for index, serial in enumerate(self._assignments.owners()):
            if serial == node.workerinput[_SERIAL] and index not in self._completed:
                return index
        return None

    def _print_banner(self, tests: int) -> None:
        """Prints the banner once, as xdist would rewrite it over the tests' output."""
        terminal, option = self._session.terminal, self.config.option
        if not terminal:
            return
        status = self._session.trdist
        workers = len(self._session.nodemanager.specs)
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
        self._starting.discard(node)
        if self._forget_dismissed(node):
            return
        index = self._running_index(node)
        if index is None and _exit_status(node) == imports.EXIT_STATUS:
            self._replace_quietly(node)
            return
        if index is not None and self.collection:
            stderr = self._assignments.stderr_tail(node.workerinput[_SERIAL])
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
        self._starting.discard(node)
        if self._forget_dismissed(node):
            return
        self._xdist_on_finished(node)
        node.ensure_teardown()  # ends the process, which frees its floor
        order = node.workeroutput.get(_LAST_ORDER)
        # Tests can be left over after a crash. A new worker offers them to the daemon again.
        was_last = order == Order.PLAN_DONE and not self._session._active_nodes
        stopping = self._session.shuttingdown or self._session.shouldstop
        if (
            (order == Order.RETIRE or was_last)
            and not stopping
            and assignments.UNASSIGNED in self._assignments.owners()
        ):
            self._replace(node)

    def _replace(self, node: Any) -> None:
        """Starts a worker in the node's place, which xdist does not count as a restart.

        The worker keeps the node's id, because suites derive GPUs and folders from the id.
        """
        manager = self._session.nodemanager
        replacement = manager.setup_node(node.gateway.spec, self._session.queue.put)
        self._session._active_nodes.add(replacement)
        self._starting.add(replacement)

    def _replace_quietly(self, node: Any) -> None:
        """Replaces a dead worker without reporting a crash to xdist."""
        self._forget(node)
        node.ensure_teardown()
        if not self._session.shuttingdown:
            self._replace(node)

    def _dismiss_replacements(self) -> None:
        """Ends the replacements that are still collecting, so that the run need not wait."""
        for node in self._starting:
            with contextlib.suppress(AttributeError, OSError):
                _dismiss(node.gateway._io.popen, has_session=node in self.nodes)
        self._dismissed |= self._starting
        self._starting.clear()

    def _forget(self, node: Any) -> None:
        self._session._active_nodes.discard(node)
        if node in self.nodes:
            self.nodes.remove(node)

    def _forget_dismissed(self, node: Any) -> bool:
        if node in self._dismissed:
            self._forget(node)
            node.ensure_teardown()  # another worker may be waiting for this one's floor
        return node in self._dismissed


class Worker:
    """Takes the place of xdist's loop, which will not run a test before it has the next one."""

    def __init__(
        self, config: Any, library: Library, attempts: Attempts, shared: assignments.Assignments
    ) -> None:
        self.serial: int = config.workerinput[_SERIAL]
        self._config = config
        self._library = library
        self._attempts = attempts
        self._assignments = shared
        self._got_command = threading.Event()
        self._stop = False
        self._interactor: Any = None

    def told_to_stop(self) -> bool:
        return self._stop

    def attribute_reports(self, index: int) -> None:
        self._interactor.item_index = index

    def announce_done(self, index: int, seconds: float) -> None:
        self._interactor.sendevent("runtest_protocol_complete", item_index=index, duration=seconds)

    def _on_command(self, command: tuple[str, object] | None) -> None:
        self._stop |= command is None or command[0] == "shutdown"
        self._got_command.set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        plugins = self._config.pluginmanager.get_plugins()
        self._interactor = next(p for p in plugins if type(p).__name__ == "WorkerInteractor")
        self._interactor.channel.setcallback(self._on_command, endmarker=None)
        self._got_command.wait()
        if self.serial > self._config.workerinput["workercount"]:
            pytest_private.use_own_temporary_folder(self._config, str(self.serial))
        crash_stderr.keep_in(self._config, self._assignments.stderr_path(self.serial))
        loop = WorkerLoop(session, self._library, self._attempts, self._assignments, self)
        self._config.workeroutput[_LAST_ORDER] = int(loop.run(self._config.workerinput[_MODE]))
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """Spares Python its slow garbage collections at exit, while others wait for this floor."""
        gc.collect()
        gc.freeze()
