"""The shared fixtures that are alive in this process, and the GPU memory that each one took."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any

import pytest

from .libgpugate import Library


class SharedFixtures:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._bytes: dict[Any, int] = {}  # by definition

    @property
    def any_alive(self) -> bool:
        return bool(self._bytes)

    @property
    def total_bytes(self) -> int:
        return sum(self._bytes.values())

    def _sizes_for(self, item: pytest.Item) -> list[int]:
        names = getattr(item, "fixturenames", ())
        return [size for fixture, size in self._bytes.items() if fixture.argname in names]

    def any_used_by(self, item: pytest.Item) -> bool:
        return bool(self._sizes_for(item))

    def bytes_used_by(self, item: pytest.Item) -> int:
        """What the test would hold for them alone too, if it names them as arguments."""
        return sum(self._sizes_for(item))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        if fixturedef.scope == "function":
            yield
            return
        # A fixture may request others while it runs, and those count for themselves.
        before = self._library.held_bytes() - self.total_bytes
        yield
        self._bytes[fixturedef] = max(0, self._library.held_bytes() - self.total_bytes - before)
        fixturedef.addfinalizer(functools.partial(self._bytes.pop, fixturedef, None))
