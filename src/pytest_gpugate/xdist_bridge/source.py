"""Starts, replaces and ends workers. A launcher may supply their processes."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import IO, Any, Protocol

import pytest
from execnet import gateway_io

from .. import imports, processes

_EXIT_TIMEOUT_SECONDS = 10  # as in xdist
_STATUS_TIMEOUT_SECONDS = 30


class Process(Protocol):
    """The part of subprocess.Popen that execnet and this file use."""

    @property
    def pid(self) -> int: ...
    @property
    def stdin(self) -> IO[bytes]: ...
    @property
    def stdout(self) -> IO[bytes]: ...
    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def send_signal(self, number: int) -> None: ...
    def kill(self) -> None: ...


class Launcher(Protocol):
    def launch(self, config: pytest.Config) -> Process | None:
        """Returns a process that runs the first line of its input, or None to have one spawned."""

    def decline(self, reason: str) -> None:
        """Workers are spawned, for this reason, without asking the launcher."""


class _LaunchedIO(gateway_io.Popen2IOMaster):
    def __init__(self, process: Process, execmodel: Any) -> None:
        self.popen: Any = process
        super(gateway_io.Popen2IOMaster, self).__init__(process.stdin, process.stdout, execmodel)


def _process_of(node: Any) -> Process:
    process: Process = node.gateway._io.popen
    return process


class Source:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: Any = config.pluginmanager.get_plugin("dsession")
        self._released: list[Process] = []

    @contextlib.contextmanager
    def launching_with(self, launcher: Launcher) -> Iterator[None]:
        """This covers the workers that xdist starts itself, at first and after a crash."""
        create_io = gateway_io.create_io

        def launch(spec: Any, execmodel: Any) -> Any:
            if any(spec is own for own in getattr(self._session.nodemanager, "specs", ())):
                if spec.python or spec.dont_write_bytecode:
                    launcher.decline("--tx sets their interpreter")
                elif process := launcher.launch(self._config):
                    return _LaunchedIO(process, execmodel)
            return create_io(spec, execmodel)

        gateway_io.create_io = launch
        try:
            yield
        finally:
            gateway_io.create_io = create_io

    @property
    def count(self) -> int:
        """How many workers the user has asked for."""
        return len(self._session.nodemanager.specs)

    @property
    def nodes(self) -> set[Any]:
        """The workers that have been started, and have not ended."""
        return set(self._session._active_nodes)

    def replace(self, node: Any) -> Any:
        """Starts a worker in the node's place, which xdist does not count as a restart.

        The worker keeps the node's id, because suites derive GPUs and folders from the id.
        """
        successor = self._session.nodemanager.setup_node(node.gateway.spec, self._session.queue.put)
        self._session._active_nodes.add(successor)
        return successor

    def release(self, node: Any) -> None:
        """Lets a worker that is done exit, which frees its floor."""
        self._session._active_nodes.discard(node)
        node.ensure_teardown()
        self._released = [each for each in self._released if each.poll() is None]
        self._released.append(_process_of(node))

    def await_released(self) -> None:
        """xdist waits for the exit handlers only of the workers that it has ended itself."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        for process in self._released:
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()

    def dismiss(self, node: Any, *, has_session: bool) -> None:
        """Ends a worker. One whose session has begun is interrupted, so that its clean-up runs."""
        with contextlib.suppress(OSError):
            process = _process_of(node)
            if has_session:
                process.send_signal(signal.SIGINT)
            elif process.poll() is None:
                process.send_signal(signal.SIGSTOP)
                processes.kill_descendants(process.pid)
                process.kill()

    def left_during_imports(self, node: Any) -> bool:
        """Waits for the exit of a worker whose channel has closed."""
        node.ensure_teardown()  # after an error in xdist's own code, the process waits for this
        with contextlib.suppress(subprocess.TimeoutExpired):
            return _process_of(node).wait(_STATUS_TIMEOUT_SECONDS) == imports.EXIT_STATUS
        return False
