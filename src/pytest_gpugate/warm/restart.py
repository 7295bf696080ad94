"""Starts the controller again, when it has imported a library too early."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from .. import relaunch
from ..libgpugate import Library, RestartPlan
from .modules import replaced

_VARIABLE = "GPUGATE_RESTARTED"


def has_happened() -> bool:
    """Answers only once, so that the processes which this one starts are not taken for it."""
    return bool(os.environ.pop(_VARIABLE, None))


def is_possible() -> bool:
    """A standard stream that was closed could not be restored."""
    return None not in (sys.__stdin__, sys.__stdout__, sys.__stderr__)


class Restart:
    """Goes back to the command line, variables, folder and streams that the process has now."""

    def __init__(self) -> None:
        self._library = Library(os.environ["GPUGATE_LIBRARY"])
        self._streams = [os.dup(stream) for stream in range(3)]
        self._pid = os.getpid()
        self._is_guarding = False
        variables = [f"{name}={value}" for name, value in {**os.environ, _VARIABLE: "1"}.items()]
        self._plan = RestartPlan.of(relaunch.command_line(), variables, os.getcwd(), self._streams)

    def now(self) -> None:
        self._library.restart(self._plan)

    @contextlib.contextmanager
    def instead_of_dying(self) -> Iterator[None]:
        real_exit = os._exit

        def exit_or_restart(status: int) -> None:
            if self._is_guarding and os.getpid() == self._pid:
                self.now()
            real_exit(status)

        self._is_guarding = True
        self._library.restart_on_death(self._plan)
        try:
            with replaced(os, "_exit", exit_or_restart):
                yield
        except Exception:
            if self._is_guarding:
                self.now()
            raise
        finally:
            self._stop_guarding()

    def _stop_guarding(self) -> None:
        self._is_guarding = False
        self._library.restart_on_death(None)

    def close(self) -> None:
        self._stop_guarding()
        while self._streams:
            os.close(self._streams.pop())
