"""Ends a worker that the daemon has retired in its imports, before anyone hears of their failure.

By then the refused allocation has unwound the suite's code, and with it any lock that it held.
"""

from __future__ import annotations

import collections
import contextlib
import os
import signal
from pathlib import Path

import pytest

from .library import Library

EXIT_STATUS = 183


def kill_descendants(ancestor: int) -> None:
    """A fork would keep a worker's GPU memory, and the pipe whose end tells xdist of its exit."""
    children = collections.defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(stat.parent.name))
    doomed = children.pop(ancestor, [])
    for pid in doomed:
        doomed.extend(children.pop(pid, ()))
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


class Imports:
    def __init__(self, library: Library) -> None:
        self._library = library

    def leave_if_retired(self) -> None:
        if self._library.is_retired():
            kill_descendants(os.getpid())
            os._exit(EXIT_STATUS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self) -> None:
        self.leave_if_retired()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        self.leave_if_retired()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self.leave_if_retired()
