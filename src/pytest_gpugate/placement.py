"""Puts a worker on a GPU, by making that GPU the first. The worker still sees the other GPUs."""

from __future__ import annotations

import contextlib
import ctypes
import os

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
            _FollowingEnviron.added = added
            os.environ.__class__ = _FollowingEnviron


class _FollowingEnviron(os._Environ):  # type: ignore[type-arg]
    """Python's copy of the environment, which PyTorch reads, kept the same as the real one.

    The gate takes gpugate's values out of that when a suite picks an AMD GPU; see util/pin.h.
    """

    added: dict[str, str]  # the variables that would be unset without gpugate
    _data: dict[bytes, bytes]

    def __setitem__(self, key: str, value: str) -> None:
        super().__setitem__(key, value)
        self._follow(key)

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        self._follow(key)

    def setdefault(self, key: str, value: str) -> str:  # type: ignore[override]
        if key in _VARIABLES and key in self.added and self.get(key) == self.added.pop(key):
            self[key] = value
        return str(super().setdefault(key, value))

    def _follow(self, changed: str) -> None:
        if changed != _PIN and changed not in _VARIABLES:
            return
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        for name in map(os.fsencode, _VARIABLES):
            if (value := getenv(name)) is None:
                self._data.pop(name, None)
            else:
                self._data[name] = value
