"""Notices a plugin that runs the tests in its own way: in forks, in threads, or phase by phase."""

from __future__ import annotations

import mmap
import os
import threading

_FORKS, _UNFOLLOWED = range(2)
_NOTES = {
    _FORKS: "another plugin forks its own workers, so the tests were not ordered, and no rerun "
    "had a fresh process; use pytest-xdist's -n",
    _UNFOLLOWED: "cannot follow the tests that another plugin runs in threads or in a loop of its "
    "own. They have no history, rerun or verdict, and may run each other out of memory; use "
    "pytest-xdist's -n",
}


class OtherRunners:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._thread = threading.current_thread()
        self._seen = mmap.mmap(-1, len(_NOTES))  # which forks share with this process

    def can_follow(self) -> bool:
        """A process has one task at a time, so tests in other threads would be taken for one."""
        if threading.current_thread() is not self._thread:
            return False
        if os.getpid() != self._pid:
            self._seen[_FORKS] = 1
        return True

    def note_bypass(self) -> None:
        """A test is being set up outside any attempt."""
        self._seen[_UNFOLLOWED] = 1

    def notes(self) -> list[str]:
        return [note for kind, note in _NOTES.items() if self._seen[kind]]
