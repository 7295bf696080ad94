"""Ends a forked worker with the effects of an ordinary exit, but without freeing its objects."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import itertools
import os
import sys
import threading
from typing import Any, NoReturn

_BUFFERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class _Marker:
    pass


class End:
    """Made right after the fork. The parent's objects are frozen, and hold no file to close."""

    def __init__(self) -> None:
        gc.freeze()
        self._last_frozen = _Marker()
        gc.freeze()
        self._first_own = _Marker()

    def _own_objects(self) -> list[Any]:
        objects = gc.get_objects()
        if any(each is self._first_own for each in objects):
            return objects
        # The suite has frozen objects too. The collector keeps them behind the parent's.
        gc.unfreeze()
        thawed = reversed(gc.get_objects(generation=2))
        return [*itertools.takewhile(lambda each: each is not self._last_frozen, thawed), *objects]

    def _finalize(self) -> None:
        """Flushes open files, and calls __del__, which removes a temporary file, for example."""
        objects = self._own_objects()
        kinds = {k for k in set(map(type, objects)) if any("__del__" in vars(b) for b in k.__mro__)}
        objects = [each for each in objects if type(each) in kinds]
        files = [each for each in objects if issubclass(type(each), _BUFFERS)]
        # A wrapper such as GzipFile writes to its file as it is closed.
        wrappers = [each for each in objects if type(each).__module__ != "_io"]
        for method, targets in (("flush", files), ("__del__", wrappers), ("flush", files)):
            for target in targets:
                with contextlib.suppress(Exception):
                    getattr(type(target), method)(target)

    def exit(self, status: int) -> NoReturn:
        try:
            vars(threading)["_shutdown"]()
            atexit._run_exitfuncs()
            self._finalize()
            sys.stderr.flush()
            ctypes.CDLL(None).exit(status)  # for C's exit handlers, such as gcov's and profilers'
        finally:
            os._exit(status)
