"""Puts a worker on a GPU, by making that GPU the first. The worker still sees the other GPUs."""

from __future__ import annotations

import contextlib
import os

import pytest

from .libgpugate import GateError, Library

_OUTER = "ROCR_VISIBLE_DEVICES"
_INNER = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


class Placement:
    """A worker is placed before any conftest is imported, because one may start the runtime."""

    def __init__(self, library: Library) -> None:
        self._outer_before = os.environ.get(_OUTER)
        # With no healthy GPU the worker is not placed, and each test is told why it cannot run.
        with contextlib.suppress(GateError):
            os.environ.update(library.place_worker())
        self._outer = os.environ.get(_OUTER)
        self._inner = [os.environ.get(name) for name in _INNER]

    def undo_if_suite_chose(self) -> None:
        """Restores the GPUs' order if the suite picks a GPU, as its ordinal assumes that order."""
        chose = self._inner != [os.environ.get(name) for name in _INNER]
        if not chose or os.environ.get(_OUTER) != self._outer:
            return
        os.environ.pop(_OUTER, None)
        if self._outer_before is not None:
            os.environ[_OUTER] = self._outer_before

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self.undo_if_suite_chose()

    def pytest_collectreport(self) -> None:
        self.undo_if_suite_chose()
