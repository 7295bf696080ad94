"""Tells which environment variables the process reads and writes, in Python and in C."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Any, Protocol

from .modules import replaced
from .resources import memory_file

_GATE_LOG = "gpugate_private_getenv_log"
_READ_BYTES = 1 << 16


class Listener(Protocol):
    def on_read(self, name: str) -> None: ...
    def on_write(self, name: str) -> None: ...
    def on_listing(self) -> None: ...


@contextlib.contextmanager
def python_access(listener: Listener) -> Iterator[None]:
    environ: Any = type(os.environ)
    get, put, delete = environ.__getitem__, environ.__setitem__, environ.__delitem__
    iterate = environ.__iter__
    listed: dict[object, object] = {}

    def on_get(self: object, key: str) -> object:
        # items() and copy() get each value with the very object that the listing gave them.
        if listed.get(key) is not key:
            listener.on_read(os.fsdecode(key))
        return get(self, key)

    def on_put(self: object, key: str, value: str) -> None:
        put(self, key, value)
        listener.on_write(os.fsdecode(key))

    def on_delete(self: object, key: str) -> None:
        delete(self, key)
        listener.on_write(os.fsdecode(key))

    def on_iterate(self: object) -> Iterator[object]:
        listener.on_listing()
        for key in iterate(self):
            listed[key] = key
            yield key

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(environ, "__getitem__", on_get))
        stack.enter_context(replaced(environ, "__setitem__", on_put))
        stack.enter_context(replaced(environ, "__delitem__", on_delete))
        stack.enter_context(replaced(environ, "__iter__", on_iterate))
        yield


def gate_is_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), _GATE_LOG)


class NativeReads:
    """The names that getenv() was called with, which the gate logs; see gate/getenv.c."""

    def __init__(self) -> None:
        self._switch = ctypes.c_int.in_dll(ctypes.CDLL(None), _GATE_LOG)
        self._fd = self._switch.value = memory_file()
        self._offset = 0

    def take(self) -> list[str]:
        log = b""
        while chunk := os.pread(self._fd, _READ_BYTES, self._offset):
            self._offset += len(chunk)
            log += chunk
        return os.fsdecode(log).splitlines()

    def close(self) -> None:
        self._switch.value = -1
        os.close(self._fd)


def replace_all(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
