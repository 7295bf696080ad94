"""Stops pytest-timeout's clock while a test is queued, in both its signal and its thread mode."""

from __future__ import annotations

import functools
import signal
import sys
import threading
import time
from typing import Any

import pytest

from .attempts import Attempts

_RECHECK_SECONDS = 0.05

# A test may replace the clock, so the real one is kept in an object that freezegun does not search.
_now = functools.partial(time.monotonic)


class Timeouts:
    """Wraps the two functions that an expired timer calls, so that they act only when due."""

    def __init__(self, config: pytest.Config, attempts: Attempts, module: Any) -> None:
        self._attempts = attempts
        self._deadline = 0.0  # on a clock that stops while the test is queued
        self._cancelled = threading.Event()
        self._fail_by_signal = module.timeout_sigalrm
        self._fail_by_thread = module.timeout_timer
        patch = pytest.MonkeyPatch()
        patch.setattr(module, "timeout_sigalrm", self._on_alarm)
        patch.setattr(module, "timeout_timer", self._on_timer)
        config.add_cleanup(patch.undo)

    @classmethod
    def for_config(cls, config: pytest.Config, attempts: Attempts) -> Timeouts | None:
        module = sys.modules.get("pytest_timeout")
        hooked = hasattr(config.hook, "pytest_timeout_set_timer")
        wrappable = hasattr(module, "timeout_sigalrm") and hasattr(module, "timeout_timer")
        return cls(config, attempts, module) if hooked and wrappable else None

    def _running_seconds(self) -> float:
        return _now() - self._attempts.waited_seconds()

    def _seconds_left(self) -> float:
        left = self._deadline - self._running_seconds()
        return max(left, _RECHECK_SECONDS) if left > 0 else 0

    def _on_alarm(self, *arguments: Any) -> None:
        __tracebackhide__ = True
        left = self._seconds_left()
        if left:
            signal.setitimer(signal.ITIMER_REAL, left)
        else:
            self._fail_by_signal(*arguments)

    def _on_timer(self, *arguments: Any) -> None:
        cancelled = self._cancelled
        while left := self._seconds_left():
            if cancelled.wait(left):
                return
        self._fail_by_thread(*arguments)

    @pytest.hookimpl(tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._deadline = self._running_seconds() + settings.timeout
        self._cancelled = threading.Event()

    @pytest.hookimpl(tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._cancelled.set()
