"""A worker's plugin, from its first conftest to the end of its collection."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from .. import imports
from . import modules
from .held import Held
from .shared import Stream

IMPORTS_MADE = "gpugate_imports_made"

held: Held | None = None  # the parent sets this in a worker that it forks


class StartUp:
    """Records which line imports what, for the next run."""

    def __init__(self, config: pytest.Config) -> None:
        self._made: dict[str, list[tuple[str, int]]] = {}
        self._interception = contextlib.ExitStack()
        self._interception.enter_context(modules.intercepted_imports(self._around_import))
        if held:
            held.unwinds = True
            imports.check_during_start_up(config, held.leave_if_mismatched)
            Stream.follow_current()  # pytest has begun to capture

    @contextlib.contextmanager
    def _around_import(self, name: str) -> Iterator[None]:
        is_new = name not in sys.modules
        yield
        if is_new and not modules.is_standard(name):
            place = modules.importing_place(sys._getframe())
            self._made.setdefault(place.file, []).append((name, place.line))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._interception.close()
        if held:
            if sys.exc_info()[0] is None:  # pytest calls this hook after an interrupt too
                held.expect_all_imported()
            held.close()
        config: Any = session.config
        config.workeroutput[IMPORTS_MADE] = self._made
