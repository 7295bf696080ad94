"""Named locks and values, which the processes of one session share through a folder."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from typing import Callable

# A test may replace these, as pyfakefs does.
_lockf, _pread, _pwrite = fcntl.lockf, os.pread, os.pwrite

_VALUE_MAX_BYTES = 1 << 20


def _offset_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7], "big")


class Locks:
    """Each is a record lock on one byte, which ends with its process and is not inherited.

    A lock only saves work, so one that cannot be had for an error counts as held.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.descriptor = os.open(os.path.join(folder, "compiles"), os.O_RDWR | os.O_CREAT, 0o600)

    @contextlib.contextmanager
    def _holding(self, name: str, flags: int) -> Iterator[bool]:
        offset, is_held = _offset_of(name), True
        try:
            _lockf(self.descriptor, fcntl.LOCK_EX | flags, 1, offset)
        except OSError as error:
            is_held = not isinstance(error, (BlockingIOError, PermissionError))
        try:
            yield is_held
        finally:
            with contextlib.suppress(OSError):
                _lockf(self.descriptor, fcntl.LOCK_UN, 1, offset)

    def waiting_for(self, name: str) -> contextlib.AbstractContextManager[bool]:
        return self._holding(name, 0)

    def trying(self, name: str) -> contextlib.AbstractContextManager[bool]:
        """Gives false if another process has the lock."""
        return self._holding(name, fcntl.LOCK_NB)

    def shared_value(self, compute: Callable[[], str]) -> str:
        """The session's one costly value, which the first process to ask for it computes."""
        with self.waiting_for("the shared value"):
            with contextlib.suppress(OSError):
                text, end, _ = _pread(self.descriptor, _VALUE_MAX_BYTES, 0).partition(b"\0")
                if end:
                    return text.decode()
            value = compute()
            with contextlib.suppress(OSError):
                _pwrite(self.descriptor, value.encode() + b"\0", 0)
            return value
