"""Remembers what a module holds, so as to tell later whether that has been changed."""

from __future__ import annotations

import collections
import functools
import operator
import sys
from collections.abc import Container, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from .modules import attributes, package_of

_OBJECTS_MAX = 2000
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_HOMES_OF_NAMESPACES = ("types", "argparse")


class _Holder(NamedTuple):
    key: str  # the global that leads to it
    live: Iterable[object]
    copy: tuple[object, ...]


class _Attributes:
    """A live view of an object's attributes, without those that merely using it adds."""

    def __init__(self, value: object) -> None:
        self._namespace = attributes(value)
        members = (each for kind in type(value).__mro__ for each in attributes(kind).items())
        self._cached = {key for key, each in members if type(each) is functools.cached_property}
        self._cached |= {"__slotnames__", "__annotations__"}

    def __iter__(self) -> Iterator[object]:
        return (value for key, value in list(self._namespace.items()) if key not in self._cached)


def _parts(value: Any, packages: Container[str]) -> Iterable[object] | None:
    """A live view of a container, or of a class or an object that `packages` define."""
    kind = type(value)
    if value is sys.modules or issubclass(kind, ModuleType):
        return None
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in _SEQUENCES:
        view: Iterable[object] = value
        return view
    home = package_of(str(attributes(value if issubclass(kind, type) else kind).get("__module__")))
    return _Attributes(value) if home in packages or home in _HOMES_OF_NAMESPACES else None


def _wraps(function: object, inner: object) -> bool:
    return callable(inner) and attributes(function).get("__wrapped__") is inner


class Contents:
    """Each constructor chooses the globals that count. Objects are compared by identity."""

    def __init__(self, module: object) -> None:
        self.module = module
        self._namespace = attributes(module)
        self._all = dict(self._namespace)
        self._keys: list[str] = []
        self._may_wrap = False  # a function that is wrapped counts as the same
        self._holders: list[_Holder] = []
        self.objects: list[tuple[str, object]] = []  # with the global that leads to each

    @classmethod
    def of_standard(cls, module: object) -> Contents:
        """The public functions and classes. The rest changes as the module is used."""
        self = cls(module)
        self._keys = [key for key, each in self._all.items() if key[:1] != "_" and callable(each)]
        return self

    @classmethod
    def of_installed(cls, module: object) -> Contents:
        """The public globals, and what a container among them holds."""
        self = cls(module)
        self._keys = [key for key in self._all if key[:1] != "_"]
        self._may_wrap = True  # as PyTorch's compiler does with manual_seed
        for key in self._keys:
            if not callable(self._all[key]):
                self._add(key, self._all[key], ())
        return self

    @classmethod
    def of_local(cls, module: object, packages: Container[str]) -> Contents:
        """Every global, and what can be reached from it, the nearest first."""
        self = cls(module)
        self._keys = [key for key in self._all if key[:2] != "__"]
        self.objects = [(key, self._all[key]) for key in self._keys]
        seen = set()
        for key, value in self.objects:
            if id(value) not in seen:
                seen.add(id(value))
                room = max(0, _OBJECTS_MAX - len(self.objects))
                self.objects += [(key, part) for part in self._add(key, value, packages)[:room]]
        return self

    def _add(self, key: str, value: object, packages: Container[str]) -> tuple[object, ...]:
        live = _parts(value, packages)
        if live is None:
            return ()
        self._holders.append(_Holder(key, live, tuple(live)))
        return self._holders[-1].copy

    def changed(self) -> Iterator[str]:
        """Names the globals that have been replaced, or whose parts have."""
        for key in self._keys:
            was = self._all[key]
            now = self._namespace.get(key, was)
            if now is not was and not (self._may_wrap and _wraps(now, was)):
                yield key
        for key, live, copy in self._holders:
            parts = tuple(live)
            if len(parts) != len(copy) or not all(map(operator.is_, parts, copy)):
                yield key

    def added(self) -> str | None:
        """Names a new global, other than a submodule or a member that is loaded lazily."""
        if "__getattr__" in self._namespace or type(self.module) is not ModuleType:
            return None
        for key in self._namespace.keys() - self._all.keys():
            if not key.endswith("__") and not issubclass(type(self._namespace[key]), ModuleType):
                return key
        return None
