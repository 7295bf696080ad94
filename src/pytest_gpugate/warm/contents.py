"""Remembers what a module holds, so as to tell later whether that has been changed."""

from __future__ import annotations

import collections
import contextlib
import operator
from collections.abc import Collection, Container, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from .modules import package_of

_OBJECTS_MAX = 2000
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_HOMES_OF_NAMESPACES = ("types", "argparse")


class _Holder(NamedTuple):
    key: str  # the global that leads to it
    live: Collection[object]
    copy: tuple[object, ...]


def _attributes(value: object) -> dict[str, Any]:
    """Runs no code of the object's, which may be a proxy that loads something when it is used."""
    base = type if issubclass(type(value), type) else object
    with contextlib.suppress(AttributeError, TypeError):
        found: dict[str, Any] = base.__getattribute__(value, "__dict__")
        return found
    return {}


def _parts(value: Any, packages: Container[str]) -> Collection[object] | None:
    """A live view of a container, or of a class or an object that `packages` define."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in _SEQUENCES:
        view: Collection[object] = value
        return view
    home = package_of(str(_attributes(value if issubclass(kind, type) else kind).get("__module__")))
    if (home in packages or home in _HOMES_OF_NAMESPACES) and not issubclass(kind, ModuleType):
        return _attributes(value).values()
    return None


class Contents:
    """Each constructor chooses the globals that count. Objects are compared by identity."""

    def __init__(self, module: object) -> None:
        self.module = module
        self._namespace = _attributes(module)
        self._all = dict(self._namespace)
        self._keys: list[str] = []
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
            if self._namespace.get(key, self._all[key]) is not self._all[key]:
                yield key
        for key, live, copy in self._holders:
            if len(live) != len(copy) or not all(map(operator.is_, tuple(live), copy)):
                yield key

    def added(self) -> str | None:
        """Names a new global, other than a submodule or a member that is loaded lazily."""
        if "__getattr__" in self._namespace or type(self.module) is not ModuleType:
            return None
        for key in self._namespace.keys() - self._all.keys():
            if not key.endswith("__") and not issubclass(type(self._namespace[key]), ModuleType):
                return key
        return None
