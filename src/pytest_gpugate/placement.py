"""Puts a worker on a GPU, by making that GPU the first. The worker still sees the other GPUs."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from .libgpugate import GateError, Library
from .warm.modules import replaced

_PIN = "GPUGATE_PIN"
_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


class Placement:
    """A worker is placed before any conftest is imported, because one may start the runtime.

    On AMD, a suite that picks a GPU while it is imported undoes the placement; see util/pin.h. The
    gate does that for the runtime alone, and PyTorch reads os.environ.
    """

    def __init__(self, library: Library) -> None:
        self._before: dict[str, str | None] = {}
        self._watching = contextlib.ExitStack()
        # With no healthy GPU the worker is not placed, and each test is told why it cannot run.
        with contextlib.suppress(GateError):
            settings = library.place_worker()
            before = {name: os.environ.get(name) for name in (_PIN, *_VARIABLES)}
            os.environ.update(settings)
            if _PIN in settings:
                self._before = before
                self._watch()

    def _watch(self) -> None:
        putenv, setdefault = os.putenv, os.environ.setdefault

        def on_putenv(name: Any, value: Any) -> None:
            self._undo_for(os.fsdecode(name))
            putenv(name, value)

        def on_setdefault(key: str, value: str) -> str:
            self._undo_for(key)
            return setdefault(key, value)

        self._watching.enter_context(replaced(os, "putenv", on_putenv))
        self._watching.enter_context(replaced(os.environ, "setdefault", on_setdefault))

    def _undo_for(self, changing: str) -> None:
        if changing not in _VARIABLES:
            return
        before, self._before = self._before, {}
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def pytest_collection_finish(self) -> None:
        self._before = {}
        self._watching.close()
