"""Which worker has taken which test, in a file that the session's processes share.

The daemon forgets its plan when it restarts. This file makes each test run exactly once all the
same, and tells the controller which test a crashed worker was running. It has one entry for each
test: the serial number of the worker that took the test, or UNASSIGNED.
"""

from __future__ import annotations

import array
import contextlib
import fcntl
import os
import struct

VARIABLE = "GPUGATE_BOARD"
UNASSIGNED = 0

_STDERR_TAIL_BYTES = 1 << 16
_ENTRY = struct.Struct("I")


class Assignments:
    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def stderr_path(self, serial: int) -> str:
        """Where a worker's running test writes its stderr."""
        return f"{self._path}.{serial}"

    def stderr_tail(self, serial: int) -> str:
        with contextlib.suppress(OSError), open(self.stderr_path(serial), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _STDERR_TAIL_BYTES))
            return file.read().decode(errors="replace")
        return ""

    def close(self) -> None:
        os.close(self._fd)

    def resize(self, tests: int) -> None:
        os.ftruncate(self._fd, tests * _ENTRY.size)

    def owners(self) -> array.array[int]:
        return array.array(_ENTRY.format, os.pread(self._fd, os.fstat(self._fd).st_size, 0))

    def take(self, index: int, serial: int) -> bool:
        offset = index * _ENTRY.size
        fcntl.lockf(self._fd, fcntl.LOCK_EX, _ENTRY.size, offset)
        try:
            free = os.pread(self._fd, _ENTRY.size, offset) == _ENTRY.pack(UNASSIGNED)
            if free:
                os.pwrite(self._fd, _ENTRY.pack(serial), offset)
            return free
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN, _ENTRY.size, offset)

    def put_back(self, index: int) -> None:
        os.pwrite(self._fd, _ENTRY.pack(UNASSIGNED), index * _ENTRY.size)
