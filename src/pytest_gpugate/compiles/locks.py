"""Named locks and one value, which the processes of a session share through a folder."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Callable

# A test may replace these, as pyfakefs and freezegun do.
_lockf, _pread, _pwrite, _fstat = fcntl.lockf, os.pread, os.pwrite, os.fstat
_sleep = functools.partial(time.sleep)

_VALUE_MAX_BYTES = 1 << 20
_POLL_SECONDS = 0.005
_WAIT_MAX_SECONDS = 60


def _offset_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7], "big")


class Locks:
    """Each is a record lock on one byte, which ends with its process and is not inherited.

    A lock only saves work. So one that cannot be had for an error counts as held, and so does one
    that another process has kept for a minute.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.descriptor = os.open(os.path.join(folder, "compiles"), os.O_RDWR | os.O_CREAT, 0o600)
        self._file = _fstat(self.descriptor)

    def _is_open(self) -> bool:
        """A test may have closed every descriptor, and have opened a file of its own since."""
        with contextlib.suppress(OSError):
            return os.path.samestat(_fstat(self.descriptor), self._file)
        return False

    def close(self) -> None:
        if self._is_open():
            os.close(self.descriptor)

    def _set(self, offset: int, kind: int) -> bool:
        try:
            _lockf(self.descriptor, kind, 1, offset)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            if error.errno is None:  # a signal's handler has raised it
                raise
        return True

    @contextlib.contextmanager
    def trying(self, name: str, seconds: float = 0) -> Iterator[bool]:
        """Gives false if another process still has the lock after that time."""
        offset = _offset_of(name)
        try:
            while not (is_held := self._set(offset, fcntl.LOCK_EX | fcntl.LOCK_NB)) and seconds > 0:
                _sleep(_POLL_SECONDS)
                seconds -= _POLL_SECONDS
            yield is_held
        finally:
            self._set(offset, fcntl.LOCK_UN)

    def waiting_for(self, name: str) -> contextlib.AbstractContextManager[bool]:
        return self.trying(name, _WAIT_MAX_SECONDS)

    def shared_value(self, compute: Callable[[], str]) -> str:
        """The session's one costly value, which the first process to ask for it computes."""
        if not self._is_open():
            return compute()
        with self.waiting_for("the shared value"):
            text, end, _ = _pread(self.descriptor, _VALUE_MAX_BYTES, 0).partition(b"\0")
            if end:
                return text.decode()
            value = compute()
            with contextlib.suppress(OSError):
                _pwrite(self.descriptor, value.encode() + b"\0", 0)
            return value
