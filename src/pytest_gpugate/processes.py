"""Ends the processes that a worker or a test has started."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Container
from pathlib import Path

_PARENT_FIELD, _START_FIELD = 1, 19  # of /proc/PID/stat, counted from the one after the name
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")

# A test may replace the clock, so the real one is kept in an object that freezegun does not search.
_uptime = functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)


def now_ticks() -> int:
    """The time on the clock by which the kernel says when a process started."""
    return int(_uptime() * _TICKS_PER_SECOND)


def kill_descendants(
    ancestor: int, since_ticks: int = 0, among: Container[int] | None = None
) -> None:
    """Kills the children that started at that time or later, and all that those have started."""
    children = collections.defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):  # any process may end at any moment
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            parent = int(fields[_PARENT_FIELD])
            if parent != ancestor or int(fields[_START_FIELD]) >= since_ticks:
                children[parent].append(int(name))
    descendants = [pid for pid in children.pop(ancestor, []) if among is None or pid in among]
    for pid in descendants:
        descendants.extend(children.pop(pid, ()))
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def kill_multiprocessing_children(since_ticks: int) -> None:
    """Python would wait for these at its exit."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing:
        pids = {child.pid for child in multiprocessing.active_children()}
        kill_descendants(os.getpid(), since_ticks, pids)
