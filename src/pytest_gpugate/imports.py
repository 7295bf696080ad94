"""Ends a worker that the daemon retires during its imports, before the failed import is reported.

The worker exits from a hook and not from the refused allocation, so that the suite's code has
unwound and released its locks.
"""

from __future__ import annotations

import collections
import contextlib
import os
import signal
from pathlib import Path

import pytest

from .libgpugate import Library

EXIT_STATUS = 183


def kill_descendants(ancestor: int) -> None:
    """Kills a worker's forks, which would keep its GPU memory and hide its exit from xdist."""
    children = collections.defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(stat.parent.name))
    descendants = children.pop(ancestor, [])
    for pid in descendants:
        descendants.extend(children.pop(pid, ()))
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


class Imports:
    def __init__(self, library: Library) -> None:
        self._library = library

    def exit_if_retired(self) -> None:
        if self._library.is_retired():
            kill_descendants(os.getpid())
            os._exit(EXIT_STATUS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self) -> None:
        self.exit_if_retired()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        self.exit_if_retired()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self.exit_if_retired()
