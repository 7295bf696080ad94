"""Which worker has taken which test, in a file that the session's processes share.

The daemon's plan is soft state. The board is what makes each test run exactly once across a daemon
restart, and what tells the controller which test a crashed worker was in.
"""

from __future__ import annotations

import array
import contextlib
import fcntl
import os
import struct

VARIABLE = "GPUGATE_BOARD"
FREE = 0

_LAST_WORDS_BYTES = 1 << 16
_ENTRY = struct.Struct("I")


class Board:
    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def stderr_path(self, taker: int) -> str:
        """Where a worker's running test writes its stderr."""
        return f"{self._path}.{taker}"

    def last_words(self, taker: int) -> str:
        with contextlib.suppress(OSError), open(self.stderr_path(taker), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _LAST_WORDS_BYTES))
            return file.read().decode(errors="replace")
        return ""

    def close(self) -> None:
        os.close(self._fd)

    def resize(self, tests: int) -> None:
        os.ftruncate(self._fd, tests * _ENTRY.size)

    def takers(self) -> array.array[int]:
        return array.array(_ENTRY.format, os.pread(self._fd, os.fstat(self._fd).st_size, 0))

    def take(self, index: int, taker: int) -> bool:
        offset = index * _ENTRY.size
        fcntl.lockf(self._fd, fcntl.LOCK_EX, _ENTRY.size, offset)
        try:
            free = os.pread(self._fd, _ENTRY.size, offset) == _ENTRY.pack(FREE)
            if free:
                os.pwrite(self._fd, _ENTRY.pack(taker), offset)
            return free
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN, _ENTRY.size, offset)

    def put_back(self, index: int) -> None:
        os.pwrite(self._fd, _ENTRY.pack(FREE), index * _ENTRY.size)
