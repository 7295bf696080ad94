"""Interrupts a test whose attempt is void, and which does not end by itself.

Such a test waits for a child that died of a refusal, or swallows the error and asks again. The
supervisor then keeps sending SIGURG, which is ignored wherever nobody handles it.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
import threading
import time
import weakref
from collections.abc import Generator, Iterator
from typing import Any, Callable, NoReturn

import pytest

_UNWIND_SECONDS = 2  # that clean-up code may take before it is interrupted in turn
_MESSAGE = "gpugate: this attempt was refused memory, and did not end"

# A test may replace these, so the real ones are kept in objects that freezegun does not search.
_now = functools.partial(time.monotonic)
_thread_id = functools.partial(threading.get_ident)
_get_handler = functools.partial(signal.getsignal, signal.SIGURG)
_set_handler = functools.partial(signal.signal, signal.SIGURG)


class Interruption:
    """A plugin whose wrappers are the innermost, so that only the suite's code is interrupted."""

    def __init__(self, is_void: Callable[[], bool]) -> None:
        self._is_void = is_void
        self._main_thread_id = threading.main_thread().ident
        self._spared_until = 0.0
        self._raised: weakref.ref[BaseException] | None = None
        self.has_happened = False

    def _on_signal(self, *_: object) -> None:
        if _now() < self._spared_until or not self._is_void():
            return
        self._spared_until = _now() + _UNWIND_SECONDS
        self.has_happened = True
        self._raise()

    def _raise(self, *_: object) -> NoReturn:
        raise self._watched(pytest.fail.Exception(_MESSAGE, pytrace=False))

    def _watched(self, error: BaseException) -> BaseException:
        self._raised = weakref.ref(error, self._on_swallowed)
        return error

    def _on_swallowed(self, _: object) -> None:
        """Raises again at the next line of the function that has dropped the exception.

        A loop with a bare `except:` catches what each signal raises. That line is outside its
        `try`. The tracer of a debugger or of coverage is left in place.
        """
        frame = sys._getframe(1)
        in_pytest = frame.f_globals.get("__name__", "").startswith(("_pytest.", "pluggy."))
        if not in_pytest and _thread_id() == self._main_thread_id and sys.gettrace() is None:
            frame.f_trace = self._raise
            sys.settrace(lambda *_: None)  # Python removes this when the frame's tracer raises

    @contextlib.contextmanager
    def allowed(self, *, is_teardown: bool) -> Iterator[None]:
        in_main_thread = _thread_id() == self._main_thread_id
        if not in_main_thread or _get_handler() != signal.SIG_DFL:
            yield
            return
        self._spared_until = _now() + _UNWIND_SECONDS if is_teardown else 0
        _set_handler(self._on_signal)
        try:
            yield
        finally:
            self._spared_until, self._raised = float("inf"), None
            if _get_handler() == self._on_signal:
                _set_handler(signal.SIG_DFL)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        with self.allowed(is_teardown=False):
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        with self.allowed(is_teardown=False):
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        with self.allowed(is_teardown=True):
            yield
