"""The lines that end a gated session."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

import pytest

from .libgpugate import GateError, Library

_FINDINGS = "gpugate_findings"
# By a framework's module: its name, and the variable that keeps it from taking the whole GPU.
_PREALLOCATING = {
    "jax": ("JAX", "XLA_PYTHON_CLIENT_PREALLOCATE"),
    "tensorflow": ("TensorFlow", "TF_FORCE_GPU_ALLOW_GROWTH"),
}


class Summary:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.notes: list[str] = []
        self.sources: list[Callable[[], list[str]]] = []  # of notes that are known only at the end
        self.findings: set[str] = set()  # notes that a worker hands to the controller

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        also_set = os.environ.get("GPUGATE_ALSO_SET", "").split(":")
        for module, (name, variable) in _PREALLOCATING.items():
            if module in sys.modules and variable in also_set:
                self.findings.add(
                    f"{name}'s preallocation was switched off; set {variable} to choose"
                )
        getattr(session.config, "workeroutput", {})[_FINDINGS] = list(self.findings)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.findings.update(getattr(node, "workeroutput", {}).get(_FINDINGS, ()))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if hasattr(config, "workerinput"):
            return
        try:
            lines = self._library.summary() + self.notes
        except GateError as error:
            lines = [str(error)]
        lines += [note for source in self.sources for note in source()]
        lines += sorted(self.findings)
        for line in lines:
            terminalreporter.write_line(f"gpugate: {line}")
