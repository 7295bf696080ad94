"""Holds an attempt's reports back until it is known to count.

Everything that reacts to a result (the terminal, JUnit, -x, xdist) listens to these hooks, so an
attempt whose calls are dropped here has never happened.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import pytest

_HELD_HOOKS = ("pytest_runtest_logreport", "pytest_runtest_logfinish", "pytest_warning_recorded")


class Call(NamedTuple):
    function: Callable[..., object]
    keywords: dict[str, Any]

    @property
    def report(self) -> pytest.TestReport | None:
        return self.keywords.get("report")


class _Hook:
    def __init__(self, real: Any, hold: Callable[[Call], None]) -> None:
        self._real = real
        self._hold = hold

    def __call__(self, **keywords: Any) -> list[object]:
        if "report" in keywords:  # a plugin may go on to change it, and log it again
            keywords["report"] = copy.copy(keywords["report"])
        self._hold(Call(self._real, keywords))
        return []

    def call_historic(self, *arguments: Any, **keywords: Any) -> None:
        self._hold(Call(functools.partial(self._real.call_historic, *arguments), keywords))


class _Hooks:
    def __init__(self, real: Any, hold: Callable[[Call], None], announce: bool) -> None:
        self._real = real
        self._hold = hold
        self._announce = announce

    def __getattr__(self, name: str) -> Any:
        hook = getattr(self._real, name)
        if name == "pytest_runtest_logstart" and not self._announce:
            return _Hook(hook, lambda call: None)
        return _Hook(hook, self._hold) if name in _HELD_HOOKS else hook


@contextlib.contextmanager
def holding(
    session: pytest.Session, hold: Callable[[Call], None], *, announce: bool
) -> Iterator[None]:
    """The test's start is not held, so that a hung test can be seen; `announce` lets it out."""
    real = session.gethookproxy
    # Each node's `ihook` comes from this method, whichever plugin runs the test.
    vars(session)["gethookproxy"] = lambda path: _Hooks(real(path), hold, announce)
    try:
        yield
    finally:
        del vars(session)["gethookproxy"]


def replay(calls: list[Call]) -> None:
    for call in calls:
        call.function(**call.keywords)
