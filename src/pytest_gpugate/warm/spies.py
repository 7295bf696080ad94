"""Reports the calls to a function, while that function is replaced."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any, Callable

from .modules import attributes, replaced

Report = Callable[..., object]


class _Spy:
    """A library may keep this, so it binds, compares and pickles as the original does."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.original = original
        self._call = call

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return self._call(*arguments, **keywords)

    def __get__(self, instance: object, owner: object = None) -> object:
        binds = instance is not None and hasattr(self.original, "__get__")
        return MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.original

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> tuple[object, ...]:
        return copy.copy, (self.original,)


def remove_from(modules: Iterable[object]) -> None:
    """For the sake of tools such as pyfakefs, which look for a function among the globals."""
    for namespace in map(attributes, modules):
        if _Spy in set(map(type, namespace.values())):
            namespace.update({k: v.original for k, v in namespace.items() if type(v) is _Spy})


class Spies:
    def __init__(self, is_wanted: Callable[[], object]) -> None:
        self._is_wanted = is_wanted

    def on(
        self, owner: Any, name: str, *, before: Report | None = None, after: Report | None = None
    ) -> AbstractContextManager[None]:
        """`before` gets the arguments. `after` gets the result, and then the arguments."""
        original = getattr(owner, name)

        def call(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if before and self._is_wanted():
                before(*arguments, **keywords)
            result = original(*arguments, **keywords)
            if after and self._is_wanted():
                after(result, *arguments, **keywords)
            return result

        return replaced(owner, name, _Spy(original, call))
