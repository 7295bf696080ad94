"""Records what imports do, and finds the faults that keep a module from being shared."""

from __future__ import annotations

import builtins
import collections
import contextlib
import importlib.util
import itertools
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Callable

from . import modules, spies, variables
from .faults import Act, Fault, Stack
from .generators import Generators
from .leftovers import Leftovers
from .local import LocalModules
from .modules import replaced
from .shared import Imported, Shared

WORKER_VARIABLES = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID")


class Excluded(BaseException):
    """Ends an import before it has begun, because the module is not to be shared."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self.reason = reason


def _is_accountable(imports: Sequence[Imported]) -> bool:
    """Of the last import. To save time, an installed package answers for its own submodules."""
    packages = {modules.package_of(imported.name) for imported in imports[-2:]}
    return imports[-1].is_local or len(imports) == 1 or len(packages) == 2


class Watch:
    """Watches the imports between its creation and finish()."""

    def __init__(
        self,
        shared: Shared,
        reason_to_exclude: Callable[[str, str], str | None] = lambda name, location: None,
        differing: Collection[str] = WORKER_VARIABLES,
        *,
        must_complete: bool = True,
    ) -> None:
        """Unless they `must_complete`, the imports end as soon as they reach an excluded module."""
        self.outermost: list[Imported] = []
        self._shared = shared
        self._reason_to_exclude = reason_to_exclude
        self._differing = differing
        self._must_complete = must_complete
        self._environment = dict(os.environ)
        self._locations: dict[str, str] = {}
        self._stack = Stack()
        self._all: list[Imported] = []
        self._faults: list[Fault] = []
        self._first_names = set(sys.modules)
        self._names = set(sys.modules)
        self._path = self._first_path = list(sys.path)
        self._filters = list(warnings.filters)
        self._native_reads = variables.NativeReads()
        self._generators = Generators(shared.unseeded)
        self.leftovers = Leftovers(self._stack)
        self._local = LocalModules(shared, self._stack, self.leftovers)
        self._patches = contextlib.ExitStack()
        self._patch()

    def finish(self) -> list[Fault]:
        self._patches.close()
        spies.remove_from(sys.modules[name] for name in sys.modules.keys() - self._first_names)
        self._claim_modules(self.outermost[-1] if self.outermost else None, sys.modules)
        whole = Act(self.outermost[-1:])
        faults = [*self.leftovers.finish(whole), *self._faults, *self._local.finish(whole)]
        self._native_reads.close()
        lasting = collections.Counter(sys.path) - collections.Counter(self._first_path)
        for imported in self._all:
            imported.removed = {*imported.prepended, *imported.appended} - lasting.keys()
            imported.filters = [rule for rule in imported.filters if rule in warnings.filters]
            imported.observed = {(probe, of): probe(of) for probe, of in imported.observed}
            imported.written = {name: os.environ.get(name) for name in imported.written}
            self._shared.values_written.update(imported.written.items())
        return faults

    def _patch(self) -> None:
        original = builtins.__import__

        @modules.as_importlibs
        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = original(name, globals, locals, fromlist, level)
            self._on_statement(getattr(module, "__name__", "") if level else name, fromlist)
            return module

        while_importing = spies.Spies(self._stack.current)
        for patch in (
            modules.intercepted_imports(self._around_import),
            replaced(builtins, "__import__", import_statement),
            while_importing.on(importlib.util, "_find_spec", before=self._on_lookup),
            variables.python_access(self),
            *self._generators.patches(while_importing),
            *self.leftovers.patches(while_importing),
        ):
            self._patches.enter_context(patch)

    # Imports

    @contextlib.contextmanager
    def _around_import(self, name: str) -> Iterator[None]:
        self._on_statement(name, ())
        if name in sys.modules or modules.is_standard(name) or not self._stack.is_this_threads():
            yield
            return
        imported = self._begin(name)
        try:
            yield
        finally:
            self._end(imported)

    def _begin(self, name: str) -> Imported:
        package = modules.package_of(name)
        if package not in self._locations or package == name:
            self._locations[package] = modules.locate(package)
        location = self._locations[package]
        if reason := self._reason_to_exclude(name, location):
            if self._stack:
                self._faults.append(Fault(list(self._stack), reason))
            if not (self._stack and self._must_complete):
                raise Excluded(name, reason)
        imported = Imported(name, location, self._environment)
        self._settle()
        if _is_accountable([*self._stack, imported]):
            self._settle_process(self._stack)
        if not self._stack:
            self.outermost.append(imported)
        self._stack.append(imported)
        self._all.append(imported)
        self._shared.imported[name] = imported
        self._names.add(name)
        self._local.follow_stack()
        return imported

    def _end(self, imported: Imported) -> None:
        self._settle()
        if _is_accountable(self._stack):
            self._settle_process(self._stack[:-1])
        imported.order = next(self._shared.counter)
        if imported.name in sys.modules:
            imported.modules[imported.name] = sys.modules[imported.name]
            imported.attribute_count = len(getattr(imported.module, "__dict__", ()))
        else:
            self._names.discard(imported.name)
        if imported.is_local:
            self._local.on_end()
        self._stack.pop()
        self._local.follow_stack()

    def _settle(self) -> None:
        """What has changed since an import last began or ended is the current module's doing."""
        current = self._stack.current()
        for name in self._native_reads.take():
            self.on_read(name)
        if len(sys.modules) > len(self._names):
            new = (name for name in reversed(sys.modules) if name not in self._names)
            self._claim_modules(current, itertools.islice(new, len(sys.modules) - len(self._names)))
        if sys.path != self._path:
            if current:
                current.note_paths(self._path)
            self._path = list(sys.path)
        if warnings.filters != self._filters:
            if current:
                current.filters += [rule for rule in warnings.filters if rule not in self._filters]
            self._filters = list(warnings.filters)

    def _settle_process(self, unfinished: list[Imported]) -> None:
        """The costlier part of the same."""
        imports = list(self._stack)
        while imports and not _is_accountable(imports):
            imports.pop()
        names = [imported.name for imported in unfinished]
        self.leftovers.settle(Act(imports), names)
        self._faults += self._generators.settle(Act(imports), names)

    def _claim_modules(self, imported: Imported | None, names: Iterable[str]) -> None:
        """Extensions and aliases get into sys.modules without an import of their own."""
        for name in [name for name in names if name not in self._names]:
            self._names.add(name)
            if imported and not modules.is_standard(name) and not name.startswith("__"):
                imported.modules[name] = sys.modules[name]
                self._shared.imported[name] = imported

    # Calls

    def _on_statement(self, name: str, members: Sequence[str] | None) -> None:
        if current := self._stack.current():
            current.needs.add(name)
            current.needs.update(n for m in members or () if (n := f"{name}.{m}") in sys.modules)

    def _on_lookup(self, name: str, *_: object) -> None:
        if "." not in name:
            self._stack[-1].looked_up[name] = modules.locate(name)

    def on_read(self, name: str) -> None:
        if (current := self._stack.current()) and not name.startswith("GPUGATE_"):
            current.variables.add(name)
            if name in self._differing:
                reads = f"reads {name}, which differs between workers"
                self._faults.append(self._stack.act().fault(reads))

    def on_write(self, name: str) -> None:
        if current := self._stack.current():
            current.written[name] = None

    def on_listing(self) -> None:
        if current := self._stack.current():
            current.lists_variables = True
            if current.is_local:
                self._local.on_listing_variables()

    def on_warning(self, *details: Any) -> None:
        if current := self._stack.current():
            current.warnings.append(warnings.WarningMessage(*details))
