"""The controller's side of the link to the warm parent."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .history import History
from .link import Link
from .measured import Measured
from .parent import Fork, Poll, Refusal

_POLL_SECONDS = 0.002
_UNKNOWN_STATUS = 255
# A worker has these in any case, and they are the same in each.
_NEW_PARENT = """
import sys
sys.path.insert(0, sys.argv.pop())
from pytest_gpugate.warm import parent
del sys.path[0]
import execnet, pytest
parent.main()
"""


class ParentLink:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()  # execnet waits for each worker in a thread

    @classmethod
    def to_new_interpreter(cls, history: History, measured: Measured | None) -> ParentLink:
        ours, theirs = Link.pair()
        command = [sys.executable, "-u", "-c", _NEW_PARENT, str(Path(__file__).parents[2])]
        streams = [
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_RDWR, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        with contextlib.closing(theirs), contextlib.suppress(OSError):  # ask() will say so
            os.posix_spawn(sys.executable, command, os.environ, file_actions=streams)
        parent = cls(ours)
        parent.tell((history, measured))
        return parent

    def tell(self, message: object) -> None:
        with contextlib.suppress(OSError):
            self._link.send(message)

    def ask(self, request: object, descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            try:
                self._link.send(request, descriptors)
                return self._link.receive()
            except (OSError, EOFError):
                return Refusal("the parent has ended")
            except BaseException:  # after Ctrl-C, the answer would be taken for the next one
                self._link.close()
                raise

    def fork(self, mismatch_path: str) -> Forked | Refusal:
        their_input, our_output = os.pipe()
        our_input, their_output = os.pipe()
        answer = self.ask(Fork(dict(os.environ), mismatch_path), (their_input, their_output, 2))
        os.close(their_input)
        os.close(their_output)
        if isinstance(answer, Refusal):
            os.close(our_input)
            os.close(our_output)
            return answer
        return Forked(self, answer, our_output, our_input)

    def close(self) -> None:
        """The parent exits on this, even in the middle of an import."""
        self._link.hang_up()
        self._link.close()


class Forked:
    """A worker, with as much of subprocess.Popen as execnet and the bridge use."""

    def __init__(self, parent: ParentLink, pid: int, stdin: int, stdout: int) -> None:
        self.pid = pid
        self.stdin = os.fdopen(stdin, "wb")
        self.stdout = os.fdopen(stdout, "rb")
        self.returncode: int | None = None
        self._parent = parent
        self._lock = threading.Lock()

    def _is_running(self) -> bool:
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2][1:2] != b"Z"
        return False

    def poll(self) -> int | None:
        with self._lock:
            if self.returncode is None:
                answer = self._parent.ask(Poll(self.pid))
                if not isinstance(answer, Refusal):
                    self.returncode = answer
                elif not self._is_running():
                    self.returncode = _UNKNOWN_STATUS
            return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        began = time.monotonic()
        while (status := self.poll()) is None:
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(_POLL_SECONDS + waited / 16)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
