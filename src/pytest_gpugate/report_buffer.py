"""Buffers an attempt's reports until the attempt is known to count.

Everything that reacts to a result (the terminal, JUnit, -x, xdist) listens to these hooks, so an
attempt whose calls are dropped here leaves no trace.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import pytest

_BUFFERED_HOOKS = (
    "pytest_runtest_logreport",
    "pytest_runtest_logfinish",
    "pytest_warning_recorded",
)


class Call(NamedTuple):
    function: Callable[..., object]
    keywords: dict[str, Any]

    @property
    def report(self) -> pytest.TestReport | None:
        return self.keywords.get("report")


class _Hook:
    def __init__(self, real: Any, buffer: Callable[[Call], None]) -> None:
        self._real = real
        self._buffer = buffer

    def __call__(self, **keywords: Any) -> list[object]:
        if "report" in keywords:  # a plugin may change the report later, and log it again
            keywords["report"] = copy.copy(keywords["report"])
        self._buffer(Call(self._real, keywords))
        return []

    def call_historic(self, *arguments: Any, **keywords: Any) -> None:
        self._buffer(Call(functools.partial(self._real.call_historic, *arguments), keywords))


class _Hooks:
    def __init__(self, real: Any, buffer: Callable[[Call], None], announce: bool) -> None:
        self._real = real
        self._buffer = buffer
        self._announce = announce

    def __getattr__(self, name: str) -> Any:
        hook = getattr(self._real, name)
        if name == "pytest_runtest_logstart" and not self._announce:
            return _Hook(hook, lambda call: None)
        return _Hook(hook, self._buffer) if name in _BUFFERED_HOOKS else hook


@contextlib.contextmanager
def buffering(
    session: pytest.Session, buffer: Callable[[Call], None], *, announce: bool
) -> Iterator[None]:
    """Passes the reporting hooks' calls to `buffer`, in place of making them.

    A test's start is never buffered, so that a hung test can be seen. The start is reported at once
    with `announce`, and dropped without.
    """
    real = session.gethookproxy
    # Each node's `ihook` comes from this method, whichever plugin runs the test.
    vars(session)["gethookproxy"] = lambda path: _Hooks(real(path), buffer, announce)
    try:
        yield
    finally:
        del vars(session)["gethookproxy"]


def replay(calls: list[Call]) -> None:
    for call in calls:
        call.function(**call.keywords)
