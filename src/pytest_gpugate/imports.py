"""Ends a process that must not finish its imports, before the failed import is reported.

That is a worker that the daemon has retired, or a process that a shared library does not suit. It
exits from a hook and not from the import, so that the suite's code has released its locks.
"""

from __future__ import annotations

import os
from typing import Callable

import pytest

from . import processes
from .libgpugate import Library

EXIT_STATUS = 183


def exit_if_retired(library: Library) -> None:
    if library.is_retired():
        # The worker's forks would keep its GPU memory, and hide its exit from xdist.
        processes.kill_descendants(os.getpid())
        os._exit(EXIT_STATUS)


class _Checks:
    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self) -> None:
        self._check()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        self._check()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self._check()


def check_during_start_up(config: pytest.Config, check: Callable[[], None]) -> None:
    """Calls `check` wherever pytest goes on after an error in an import."""
    config.pluginmanager.register(_Checks(check))
    # After an error in a conftest, pytest calls no hook and runs only the cleanups.
    config.add_cleanup(check)
