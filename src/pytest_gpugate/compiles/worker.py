"""A compile worker's process, from the fork to its end."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import gc
import logging
import os
import re
import resource
import signal
import sys
import tempfile
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Callable, NoReturn

from ..libgpugate import Library
from .interface import Compiler, Kernel
from .locks import Locks

_GROWTH_MAX_BYTES = 4 << 30  # of host memory, beyond what the worker was forked with
_F_SETSIG = 10

# A test may replace these.
_exit, _os_fork, _waitpid = os._exit, os.fork, os.waitpid


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python and JAX warn of their threads
        return _os_fork()


def _detach(lifeline: int) -> None:
    """Has the kernel kill this process and its descendants once the pipe can be read."""
    os.setsid()
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, _F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)


def _has_ended(lifeline: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)
        return True
    return False


def _let_go_of_files(kept: Container[int]) -> None:
    """The numbers stay taken, since the objects that owned them are still here."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor != nothing and descriptor not in kept:
            os.dup2(nothing, descriptor, inheritable=descriptor < 3)


def _leave_pytest() -> None:
    gc.freeze()
    sys.settrace(None)
    sys.setprofile(None)
    faulthandler.disable()
    logging.disable()
    for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


def _limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    for kib in re.findall(rb"^VmData:\s*(\d+)", Path("/proc/self/status").read_bytes(), re.M):
        limit = int(kib) * 1024 + _GROWTH_MAX_BYTES
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _capture_output() -> None:
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout = sys.stderr = open(1, "w", closefd=False)  # noqa: SIM115


def _is_silent() -> bool:
    """A kernel whose compile prints is left to its test, which may be looking for that output."""
    sys.stdout.flush()
    return not os.fstat(1).st_size


class Workers:
    """A compile worker and its successors. They end with this object's process, or at stop().

    Each forks a successor before its first compile, so there is always one to take a further
    core, or the place of one that has crashed. None is a child of the process that runs the tests,
    which may wait for all of its children.
    """

    def __init__(
        self,
        library: Library,
        compiler: Compiler,
        locks: Locks,
        find: Callable[[str], Kernel],
        audience: int = 0,
    ) -> None:
        self._library = library
        self._compiler = compiler
        self._locks = locks
        self._find = find
        self._audience = audience
        self._lifeline, self._end = os.pipe()
        self._pipe = os.fstat(self._end)
        try:
            pid = _fork()
            if pid == 0:
                self._run(self._lifeline)
            with contextlib.suppress(ChildProcessError):
                _waitpid(pid, 0)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Writes to the pipe, because a fork that a test has left running would keep it open."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._end), self._pipe):  # a test may have closed it
                os.write(self._end, b"\0")
                os.close(self._end)
                os.close(self._lifeline)

    def _run(self, lifeline: int) -> NoReturn:
        try:
            if _fork() == 0:
                _detach(lifeline)
                _let_go_of_files({lifeline, self._locks.descriptor})
                if not _has_ended(lifeline):
                    self._prepare()
                    while self._serve():
                        pass
        finally:
            _exit(0)

    def _prepare(self) -> None:
        _leave_pytest()
        _limit_memory()
        tempfile.tempdir = os.environ["TMPDIR"] = self._locks.folder
        self._compiler.become_worker(_is_silent)

    def _serve(self) -> bool:
        """Returns true in a successor, and false when there is no more to do."""
        self._library.observe()
        has_successor = has_compiled = False
        while (name := self._library.next_kernel(self._audience, has_compiled)) is not None:
            has_compiled = False
            with contextlib.suppress(Exception):
                kernel = self._find(name)
                if kernel.is_cached():
                    continue
                if not has_successor and _fork() == 0:
                    return True
                has_successor = True
                has_compiled = self._compile(kernel)
        return False

    def _compile(self, kernel: Kernel) -> bool:
        with self._locks.waiting_for(kernel.key):
            if kernel.is_cached():
                return False
            _capture_output()
            self._compiler.compile(kernel)
            return True
