"""Holds the shared modules back from sys.modules until the process imports them itself.

The suite thus sees each library appear when it would have, with the variables that the library
sets, its warnings and its output. That is also the moment at which to check that an import here
and now would have met what the parent's import met.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, Callable, NamedTuple

from . import frameworks, modules
from .history import Entry, Skipped, Unshared
from .measured import Measured
from .shared import Imported, Shared, file_stamp

# pytest puts hooks of its own into these, which no library's import depends on.
_PATCHED_BY_PYTEST = ("sys", "warnings", "pdb", "threading")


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
        return list(needed)

    # Checking

    def _check(self, name: str, needed: list[Imported]) -> Mismatch | None:
        comparison = _Comparison(self._shared, needed)
        found = [(each, reason) for each in needed if (reason := comparison.difference(each))]
        if not found:
            return None
        place = modules.importing_place(sys._getframe())
        reason = found[0][1]
        # The line's further imports would most likely fail the same check, each in a run of its own.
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
        for imported in needed:
            _repeat_effects(imported)

    def _hide_later_attributes(self, imported: Imported) -> None:
        """With its submodule at hand as an attribute, `from a import b` would import nothing."""
        namespace = getattr(imported.modules.get(imported.name), "__dict__", {})
        if "__path__" not in namespace:
            return
        for key in list(namespace)[imported.attribute_count :]:
            value = namespace[key]
            is_defined = issubclass(type(value), (type, FunctionType))
            home = self._held.get(value.__module__ if is_defined else f"{imported.name}.{key}")
            if home:
                self._attributes.setdefault(home, []).append((namespace, key, namespace.pop(key)))


def _repeat_effects(imported: Imported) -> None:
    for name, value in imported.written.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    sys.path += [path for path in imported.paths if path not in sys.path]
    for action, message, category, module, line in reversed(imported.filters):
        patterns = [getattr(each, "pattern", each) or "" for each in (message, module)]
        warnings.filterwarnings(action, patterns[0], category, patterns[1], line)
    for warning in imported.warnings:
        _warn_again(warning)
    for stream, text in zip((sys.stdout, sys.stderr), imported.output):
        if text:
            stream.write(text)


def _warn_again(warning: warnings.WarningMessage) -> None:
    """Filters go by the name of the module that a warning is put down to."""
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    names = (
        each.get("__name__") for each in namespaces if each.get("__file__") == warning.filename
    )
    module = next(names, None) or warning.filename.removesuffix(".py")
    warnings.warn_explicit(
        warning.message, warning.category, warning.filename, warning.lineno, module
    )


class _Comparison:
    """Compares this process with the parent, for the imports that are about to be given out."""

    def __init__(self, shared: Shared, needed: list[Imported]) -> None:
        self._shared = shared
        self._environment = dict(os.environ)
        self._path = [*sys.path, *(path for imported in needed for path in imported.paths)]
        self._finders = [finder for finder in sys.meta_path if finder not in shared.finders]
        self._has_moved = os.getcwd() != shared.folder
        coverage = frameworks.running_coverage()
        self._measured = Measured.by(coverage) if coverage not in (None, shared.coverage) else None
        present = {name for each in needed for name in each.needs} & sys.modules.keys()
        self._changed = {name: what for name in present if (what := self._changed_in(name))}

    def difference(self, imported: Imported) -> str | None:
        name = imported.name
        if variable := self._shared.changed_variable(imported, self._environment):
            return f"{name} reads {variable}, which is set for it"
        for file, stamp in imported.files.items():
            if file_stamp(file) != stamp:
                return f"{modules.Place(file)} is written before {name} reads it"
        if any(sys.modules.get(n, m) is not m for n, m in imported.modules.items()) or (
            name in sys.modules and not imported.modules
        ):
            return f"sys.modules already has another {name}"
        if "." not in name and modules.locate(name, self._path) != imported.location:
            return f"sys.path leads to another {name}"
        if changed := imported.needs & self._changed.keys():
            return f"{self._changed[min(changed)]} is changed before {name} is imported"
        if not imported.modules:
            return None
        if self._has_moved and not imported.installed:
            return f"{name} is imported in another folder"
        if self._measured and self._measured.has(name, imported.location):
            return f"coverage measures {name}"
        if self._is_claimed(imported):
            return f"an import hook claims {name}"
        if any(map(_is_error, imported.warnings)):
            return f"a warning of {name} may be an error"
        return None

    def _changed_in(self, name: str) -> str | None:
        """In an installed module only patched functions count, as its own state changes too."""
        if name in _PATCHED_BY_PYTEST:
            return None
        if self._shared.settings.get(name) is not None:
            if frameworks.settings().get(name) != self._shared.settings[name]:
                return f"a default of {name}"
        imported = self._shared.imported.get(name)
        is_strict = imported is not None and not imported.installed
        now = getattr(sys.modules[name], "__dict__", {})
        for key, was in self._shared.attributes.get(name, {}).items():
            if now.get(key, was) is not was and not key.startswith("__"):
                if is_strict or (callable(was) and not key.startswith("_")):
                    return f"{name}.{key}"
        return None

    def _is_claimed(self, imported: Imported) -> bool:
        """pytest's hook only improves the messages of asserts, which a library can do without."""
        if imported.installed and "." in imported.name:
            return False
        loader = getattr(imported.modules.get(imported.name), "__dict__", {}).get("__loader__")
        folder = os.path.dirname(imported.file.removesuffix("/__init__.py"))
        for finder in self._finders:
            if imported.installed and type(finder).__name__ == "AssertionRewritingHook":
                continue
            find = getattr(finder, "find_spec", None)
            spec = find(imported.name, [folder] if "." in imported.name else None) if find else None
            if spec is not None and type(spec.loader) is not type(loader):
                return True
        return False


def _is_error(warning: warnings.WarningMessage) -> bool:
    """The error would be raised inside the library, which might catch it."""
    with warnings.catch_warnings(record=True):
        try:
            _warn_again(warning)
        except Exception:
            return True
    return False
