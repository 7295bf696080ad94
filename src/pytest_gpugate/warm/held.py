"""Holds the shared modules back from sys.modules until the process imports them itself.

The suite thus sees each library appear when it would have, with the variables that the library
sets, its warnings and its output. That is also the moment at which to check that an import here
and now would have met what the parent's import met.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Callable, NamedTuple

from . import effects, modules
from .comparison import Comparison
from .history import Entry, Skipped, Unshared
from .shared import Imported, Shared


class Mismatch(NamedTuple):
    reason: str
    lesson: list[Entry]


class MustStartAgain(BaseException):
    """Unwinds the suite's code, so that it releases its locks before the process ends."""


class Held:
    def __init__(
        self, shared: Shared, names: Iterable[str], leave: Callable[[Mismatch], None]
    ) -> None:
        """`leave` ends the process, or starts it again."""
        self.unwinds = False  # someone will call leave_if_mismatched()
        self._shared = shared
        self._leave = leave
        self._mismatch: Mismatch | None = None
        self._held = {name: shared.imported[name] for name in names}
        self._attributes: dict[Imported, list[tuple[dict[str, Any], str, Any]]] = {}
        self._lock = threading.RLock()
        for name in self._held:
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        self._interception = contextlib.ExitStack()
        self._interception.enter_context(modules.intercepted_imports(self._around_import))

    def leave_if_mismatched(self) -> None:
        if self._mismatch:
            self._leave(self._mismatch)

    def expect_all_imported(self) -> None:
        """A library that the suite leaves out may still have changed others, as by patching."""
        missed = [was for name, was in self._shared.expected.items() if name in self._held]
        if missed and not self._mismatch:
            lesson: list[Entry] = [Skipped(target, (place.file,)) for place, target in missed]
            self._mismatch = Mismatch("{} did not import {}".format(*missed[0]), lesson)
        self.leave_if_mismatched()

    def close(self) -> None:
        """Gives out the rest, as a second copy of an extension must never be loaded."""
        with self._lock:
            self._interception.close()
            self._give_out(list(dict.fromkeys(self._held.values())))

    @contextlib.contextmanager
    def _around_import(self, name: str) -> Iterator[None]:
        with self._lock:
            if name in self._held and name not in sys.modules:
                self._take(name)
        yield

    def _take(self, name: str) -> None:
        needed = self._needed_for(name)
        if not self._mismatch:
            self._mismatch = self._check(name, needed)
        if self._mismatch:
            if not self.unwinds:
                self.leave_if_mismatched()
            raise MustStartAgain
        self._give_out(needed)

    def _needed_for(self, name: str) -> list[Imported]:
        needed: dict[Imported, None] = {}
        pending = [name]
        while pending:
            imported = self._held.get(pending.pop())
            if imported and imported not in needed:
                needed[imported] = None
                pending += [imported.name.rpartition(".")[0], *imported.needs]
        return sorted(needed, key=lambda imported: imported.order)

    # Checking

    def _check(self, name: str, needed: list[Imported]) -> Mismatch | None:
        comparison = Comparison(self._shared, needed)
        found = [(each, reason) for each in needed if (reason := comparison.difference(each))]
        if not found:
            return None
        place = modules.importing_place(sys._getframe())
        reason = found[0][1]
        # These would most likely fail too, each in a run of its own.
        found += [(i, why) for i in self._held.values() if (why := comparison.changed_need(i))]
        further = (n for n, (at, _) in self._shared.expected.items() if at == place)
        found += [(self._held[n], reason) for n in (name, *further) if n in self._held]
        lesson: list[Entry] = [Unshared(i.name, why, (i.file, place.file)) for i, why in found]
        return Mismatch(f"{place} imports {name}, and {reason}", lesson)

    # Giving out

    def _give_out(self, needed: list[Imported]) -> None:
        for imported in needed:
            for name in (imported.name, *imported.modules):
                self._held.pop(name, None)
            for name, module in imported.modules.items():
                sys.modules.setdefault(name, module)
        for imported in needed:
            self._hide_later_attributes(imported)
            for namespace, key, value in self._attributes.pop(imported, ()):
                namespace.setdefault(key, value)
        effects.repeat(needed)

    def _hide_later_attributes(self, imported: Imported) -> None:
        """With its submodule at hand as an attribute, `from a import b` would import nothing."""
        namespace = getattr(imported.module, "__dict__", {})
        if "__path__" not in namespace:
            return
        for key in list(namespace)[imported.attribute_count :]:
            value = namespace[key]
            is_defined = modules.is_definition(value)
            home = self._held.get(value.__module__ if is_defined else f"{imported.name}.{key}")
            if home:
                self._attributes.setdefault(home, []).append((namespace, key, namespace.pop(key)))
