"""Undoes imports, which Python cannot do: a fork from before them takes the process's place."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable

from . import resources
from .history import Entry
from .link import Link

# A snapshot is renewed while snapshots have cost less than this share of the imports' time.
_COST_SHARE = 0.05
_FREE_SECONDS = 0.1


class Snapshot:
    def __init__(self, controller: Link, in_copy: Callable[[], bool]) -> None:
        """`in_copy` is called first in each copy, and tells whether it copies the controller."""
        self._controller = controller
        self._in_copy = in_copy
        self._copy: tuple[int, Link] | None = None
        self._is_current = False
        self._credit_seconds = _FREE_SECONDS

    def outdate(self, import_seconds: float) -> None:
        self._is_current = False
        self._credit_seconds += import_seconds * _COST_SHARE

    def is_due(self) -> bool:
        return self._copy is None or (not self._is_current and self._credit_seconds > 0)

    def take(self) -> list[Entry] | None:
        """Returns None at once, and the latest lesson in the copy if that takes over."""
        began = time.monotonic()
        self.discard()
        original = os.getpid()
        ours, theirs = Link.pair()
        pid = resources.fork()
        if pid:
            theirs.close()
            self._copy, self._is_current = (pid, ours), True
            self._credit_seconds -= time.monotonic() - began
            return None
        ours.close()
        with contextlib.closing(theirs):
            return self._stand_by(theirs, None if self._in_copy() else original)

    def _stand_by(self, original: Link, pid: int | None) -> list[Entry]:
        """If the controller goes, this ends the original too, whose import may never return."""
        lesson: list[Entry] = []
        while not self._controller.ends_before_news_on(original):
            try:
                lesson = original.receive()
            except EOFError:
                return lesson
        if os.getppid() == pid:
            os.kill(os.getppid(), signal.SIGKILL)
        os._exit(1)

    def tell(self, lesson: list[Entry]) -> None:
        """Says what the copy is to learn if it takes over, which it does if this process dies."""
        if self._copy:
            with contextlib.suppress(OSError):
                self._copy[1].send(lesson)

    def hand_over(self, lesson: list[Entry]) -> None:
        self.tell(lesson)
        if self._copy:
            self._copy[1].hang_up()
            self._copy[1].close()
        self._copy = None

    def discard(self) -> None:
        if self._copy:
            pid, link = self._copy
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            link.close()
        self._copy = None
