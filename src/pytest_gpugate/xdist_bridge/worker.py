"""A worker's plugin, and its side of the connection to the controller."""

from __future__ import annotations

import gc
import threading
from typing import Any

import pytest

from .. import assignments, crash_stderr, pytest_private
from ..attempts import Attempts
from ..libgpugate import Library
from ..warm import worker as warm_worker
from ..worker_loop import WorkerLoop
from . import LAST_ORDER, LAST_ORDER_AT, MODE, SERIAL


class Worker:
    """Takes the place of xdist's loop, which will not run a test before it has the next one."""

    def __init__(
        self, config: Any, library: Library, attempts: Attempts, shared: assignments.Assignments
    ) -> None:
        self.serial: int = config.workerinput[SERIAL]
        self._config = config
        self._library = library
        self._attempts = attempts
        self._assignments = shared
        self._got_command = threading.Event()
        self._stop = threading.Event()
        self._interactor: Any = None

    def told_to_stop(self) -> bool:
        return self._stop.is_set()

    def attribute_reports(self, index: int) -> None:
        self._interactor.item_index = index

    def announce_done(self, index: int, seconds: float) -> None:
        self._interactor.sendevent("runtest_protocol_complete", item_index=index, duration=seconds)

    def _on_command(self, command: tuple[str, object] | None) -> None:
        if command is None or command[0] == "shutdown":
            self._stop.set()
        self._got_command.set()

    def _wait_for_ramp(self) -> None:
        """Under --ramp each worker has a delay of its own, which a replacement does not repeat."""
        self._stop.wait(self._config.workerinput.get("rampdelay", 0))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        plugins = self._config.pluginmanager.get_plugins()
        self._interactor = next(p for p in plugins if type(p).__name__ == "WorkerInteractor")
        self._interactor.channel.setcallback(self._on_command, endmarker=None)
        self._got_command.wait()
        if self.serial > self._config.workerinput["workercount"]:
            pytest_private.use_own_temporary_folder(self._config, str(self.serial))
        crash_stderr.keep_in(self._config, self._assignments.stderr_path(self.serial))
        self._wait_for_ramp()
        loop = WorkerLoop(session, self._library, self._attempts, self._assignments, self)
        self._config.workeroutput[LAST_ORDER] = int(loop.run(self._config.workerinput[MODE]))
        self._config.workeroutput[LAST_ORDER_AT] = loop.last_order_at
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """Spares Python its slow garbage collections at exit, while others wait for this floor."""
        if not warm_worker.held:  # a forked worker leaves out all of that
            gc.collect()
            gc.freeze()
