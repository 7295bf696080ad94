"""What a test's markers ask of gpugate."""

from __future__ import annotations

import os
from typing import Any

import pytest

from . import pytest_private
from .libgpugate import AdmitRequest, GateError

_KEYS = ("vram", "gpus", "exclusive", "rerun", "compile_ahead")


def _keywords(item: pytest.Item) -> dict[str, Any]:
    """Merges the keywords of a test's markers. The marker closest to the test wins."""
    markers = reversed(list(item.iter_markers("gpugate")))
    return {key: value for marker in markers for key, value in marker.kwargs.items()}


def allows_rerun(item: pytest.Item) -> bool:
    return bool(_keywords(item).get("rerun", True))


def allows_compile_ahead(item: pytest.Item) -> bool:
    return bool(_keywords(item).get("compile_ahead", True))


class Marks:
    def __init__(self) -> None:
        expression = os.environ.get("GPUGATE_EXCLUSIVE_MARKER")
        try:
            self._is_benchmark = pytest_private.mark_filter(expression) if expression else None
        except ValueError as error:
            raise pytest.UsageError(f"gpugate: --exclusive-marker: {error}") from None
        self._pause_cpu = bool(os.environ.get("GPUGATE_PAUSE_CPU"))

    def is_exclusive(self, item: pytest.Item) -> bool:
        """A test that uses pytest-benchmark's fixture counts as having its marker."""
        if _keywords(item).get("exclusive") or not self._is_benchmark:
            return bool(_keywords(item).get("exclusive"))
        is_timed = "benchmark" in getattr(item, "fixturenames", ())
        if (
            is_timed
            and hasattr(item.config, "_benchmarksession")
            and not item.get_closest_marker("benchmark")
        ):
            item.add_marker("benchmark")
        return self._is_benchmark(item)

    def request_of(self, item: pytest.Item) -> AdmitRequest:
        given = _keywords(item)
        if any(marker.args for marker in item.iter_markers("gpugate")):
            raise GateError('the marker takes keywords only, as in gpugate(vram="4G")')
        for key, value in given.items():
            if key not in _KEYS:
                raise GateError(
                    f"the marker does not take {key}={value!r}, only {', '.join(_KEYS)}"
                )
        vram, gpus = given.get("vram"), given.get("gpus", 1)
        if not isinstance(gpus, int) or not 1 <= gpus <= 64:
            raise GateError(f"the marker's gpus must be a number from 1 to 64, not {gpus!r}")
        return AdmitRequest.for_test(
            None if vram is None else str(vram),
            gpus if gpus > 1 else 0,
            exclusive=self.is_exclusive(item),
            pause_cpu=self._pause_cpu,
        )
