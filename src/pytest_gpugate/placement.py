"""Puts a worker on a GPU, by making that GPU the first. The worker still sees the other GPUs."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any

from .libgpugate import GateError, Library

_PIN = "GPUGATE_PIN"
_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def place_worker(library: Library) -> None:
    """Call this before any conftest is imported, because one may start the runtime."""
    # With no healthy GPU the worker is not placed, and each test is told why it cannot run.
    with contextlib.suppress(GateError):
        settings = library.place_worker()
        added = {name: settings[name] for name in settings.keys() - os.environ.keys()}
        os.environ.update(settings)
        if _PIN in settings:
            _follow_the_gate()
            _let_defaults_replace(added)


def _follow_the_gate() -> None:
    """The gate takes its values out when a suite picks an AMD GPU itself; see util/pin.h.

    os.environ is Python's own copy of the environment, and PyTorch reads that.
    """
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    copy: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
    names = [os.fsencode(name) for name in _VARIABLES]

    def followed(change: Any) -> Any:
        def change_and_follow(changed: Any, *value: Any) -> None:
            change(changed, *value)
            if os.fsdecode(changed) not in (_PIN, *_VARIABLES):
                return
            for name in names:
                if name == os.fsencode(changed):
                    continue
                if (now := getenv(name)) is None:
                    copy.pop(name, None)
                else:
                    copy[name] = now

        return change_and_follow

    os.putenv, os.unsetenv = followed(os.putenv), followed(os.unsetenv)


def _let_defaults_replace(added: dict[str, str]) -> None:
    """Without gpugate these variables would be unset, and so setdefault() would set them."""
    setdefault = os.environ.setdefault

    def set_over_added(key: str, value: str) -> str:
        if key in _VARIABLES and key in added and os.environ.get(key) == added.pop(key):
            os.environ[key] = value
        return setdefault(key, value)

    os.environ.setdefault = set_over_added  # type: ignore[method-assign]
