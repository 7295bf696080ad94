"""Puts a worker on a GPU, by making that its first. It still sees the others."""

from __future__ import annotations

import contextlib
import os

import pytest

from .library import GateError, Library

_OUTER = "ROCR_VISIBLE_DEVICES"
_INNER = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


class Placement:
    """Made before any conftest is imported, since one may start the runtime."""

    def __init__(self, library: Library) -> None:
        self._outer_before = os.environ.get(_OUTER)
        # With no healthy GPU it stays where it is, and its tests are told why they cannot run.
        with contextlib.suppress(GateError):
            os.environ.update(library.place_worker())
        self._outer = os.environ.get(_OUTER)
        self._inner = [os.environ.get(name) for name in _INNER]

    def yield_to_suite(self) -> None:
        """A suite that picks its own card counts among the cards in their usual order."""
        chose = self._inner != [os.environ.get(name) for name in _INNER]
        if not chose or os.environ.get(_OUTER) != self._outer:
            return
        os.environ.pop(_OUTER, None)
        if self._outer_before is not None:
            os.environ[_OUTER] = self._outer_before

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self.yield_to_suite()

    def pytest_collectreport(self) -> None:
        self.yield_to_suite()
