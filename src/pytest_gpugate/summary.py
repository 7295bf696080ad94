"""The lines that end a gated session."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

import pytest

from .libgpugate import GateError, Library

_USED_JAX = "gpugate_used_jax"


class Summary:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._used_jax = False
        self.notes: list[str] = []
        self.sources: list[Callable[[], list[str]]] = []  # of notes that are known only at the end

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._used_jax |= "jax" in sys.modules
        getattr(session.config, "workeroutput", {})[_USED_JAX] = self._used_jax

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._used_jax |= getattr(node, "workeroutput", {}).get(_USED_JAX, False)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if hasattr(config, "workerinput"):
            return
        try:
            lines = self._library.summary() + self.notes
        except GateError as error:
            lines = [str(error)]
        lines += [note for source in self.sources for note in source()]
        if self._used_jax and os.environ.get("GPUGATE_JAX_CHANGED"):
            lines.append(
                "JAX's preallocation was switched off; set XLA_PYTHON_CLIENT_PREALLOCATE to choose"
            )
        for line in lines:
            terminalreporter.write_line(f"gpugate: {line}")
