"""Records what imports do, and finds the faults that keep a module from being shared.

A module that is not installed is held to a stricter test. It may be a helper of the suite, which
relies on running in each worker, whereas installed libraries draw random numbers and list the
environment as they are imported without harm. The stricter test also covers the files it reads.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import io
import itertools
import os
import random
import shutil
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Callable, NamedTuple

from . import frameworks, modules, resources, variables
from .modules import Place, replaced
from .resources import Resource
from .shared import Imported, Shared, file_stamp

WORKER_VARIABLES = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID")


class Fault(NamedTuple):
    imports: list[Imported]  # those that were under way, outermost first
    reason: str


class Excluded(BaseException):
    """Ends an outermost import before it has begun, because the module is not to be shared."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self.reason = reason


class _Act(NamedTuple):
    """Something that is a fault only if its result outlasts the imports."""

    imports: list[Imported]
    line: int = 0

    def fault(self, what: str) -> Fault:
        place = Place(self.imports[-1].file, self.line) if self.imports else "the import"
        return Fault(self.imports, f"{place} {what}")


class Watch:
    """Watches the imports between its creation and finish()."""

    def __init__(
        self,
        shared: Shared,
        reason_to_exclude: Callable[[str, str], str | None] = lambda name, location: None,
        differing: Collection[str] = WORKER_VARIABLES,
    ) -> None:
        self.outermost: list[Imported] = []
        self._shared = shared
        self._reason_to_exclude = reason_to_exclude
        self._differing = differing
        self._thread = threading.get_ident()
        self._environment = dict(os.environ)
        self._locations: dict[str, str] = {}
        self._stack: list[Imported] = []
        self._all: list[Imported] = []
        self._faults: list[Fault] = []
        self._acts: list[tuple[_Act, str]] = []
        self._makers: dict[Resource, _Act] = {}
        self._temporary: dict[str, _Act] = {}
        self._new_generators: list[tuple[random.Random, object, _Act]] = []
        self._gained: list[Resource] = []
        random.random()  # the first number drawn after seeding changes the whole state
        self._generators = frameworks.generator_states(())
        self._names = set(sys.modules)
        self._path = list(sys.path)
        self._filters = list(warnings.filters)
        self._streams = (sys.stdout, sys.stderr)
        self._native_reads = variables.NativeReads()
        self._before = resources.everything()
        self._strict_patches = contextlib.ExitStack()
        self._is_strict = False
        self._patches = contextlib.ExitStack()
        self._patch()

    def finish(self) -> list[Fault]:
        self._patches.close()
        self._claim_modules(self.outermost[-1] if self.outermost else None, sys.modules)
        if resources.gained_since(self._before) or self._temporary:
            gc.collect()  # a file may be garbage
            self._gained = resources.gained_since(self._before)
        self._native_reads.close()
        whole = _Act(self.outermost[-1:])
        faults = [self._makers.get(r, whole).fault(r.describe()) for r in self._gained]
        faults += [act.fault(what) for act, what in self._acts]
        for path, act in self._temporary.items():
            if os.path.lexists(path):
                faults.append(act.fault("makes a temporary file or folder"))
        for generator, state, act in self._new_generators:
            if not act.imports[-1].installed and generator.getstate() != state:
                faults.append(act.fault("draws a random number"))
            self._shared.unseeded.append(generator)
        for imported in self._all:
            imported.written = {name: os.environ.get(name) for name in imported.written}
            self._shared.values_written.update(imported.written.items())
        return self._faults + faults

    def clean_up(self) -> None:
        """Removes what would outlast a process that is given up."""
        resources.kill_children(self._gained)
        for path in self._temporary:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)

    @property
    def _current(self) -> Imported | None:
        return self._stack[-1] if self._stack and threading.get_ident() == self._thread else None

    def _act(self) -> _Act:
        place = modules.importing_place(sys._getframe())
        is_own = place.file == getattr(sys.modules.get(self._stack[-1].name), "__file__", None)
        return _Act(list(self._stack), place.line if is_own else 0)

    # Imports

    @contextlib.contextmanager
    def _around_import(self, name: str) -> Iterator[None]:
        if self._current:
            self._current.needs.add(name)
        is_new = name not in sys.modules and not modules.is_standard(name)
        if not is_new or threading.get_ident() != self._thread:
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
            if not self._stack:
                raise Excluded(name, reason)
            self._faults.append(Fault(list(self._stack), reason))
        imported = Imported(name, location, modules.is_installed(location), self._environment)
        self._settle()
        if self._is_accountable(imported, self._current):
            self._settle_resources()
        if not self._stack:
            self.outermost.append(imported)
        self._stack.append(imported)
        self._all.append(imported)
        self._shared.imported[name] = imported
        self._names.add(name)
        self._set_strict()
        return imported

    def _end(self, imported: Imported) -> None:
        self._settle()
        if imported.name in sys.modules:
            module = imported.modules[imported.name] = sys.modules[imported.name]
            imported.attribute_count = len(getattr(module, "__dict__", ()))
        else:
            self._names.discard(imported.name)
        if not imported.installed:
            imported.files[imported.file] = file_stamp(imported.file)
        if self._is_accountable(imported, self._stack[-2] if self._stack[1:] else None):
            self._settle_resources()
        self._stack.pop()
        self._set_strict()

    def _note_statement(self, name: str, members: Sequence[str] | None) -> None:
        if current := self._current:
            current.needs.add(name)
            current.needs.update(n for m in members or () if (n := f"{name}.{m}") in sys.modules)

    # What has changed since an import last began or ended, which is the current module's doing

    def _settle(self) -> None:
        current = self._current
        for name in self._native_reads.take():
            self.on_read(name)
        if len(sys.modules) > len(self._names):
            new = (name for name in reversed(sys.modules) if name not in self._names)
            self._claim_modules(current, itertools.islice(new, len(sys.modules) - len(self._names)))
        if sys.path != self._path:
            if current:
                current.paths += [path for path in sys.path if path not in self._path]
            self._path = list(sys.path)
        if warnings.filters != self._filters:
            if current:
                current.filters += [rule for rule in warnings.filters if rule not in self._filters]
            self._filters = list(warnings.filters)

    def _claim_modules(self, imported: Imported | None, names: Any) -> None:
        """Extensions and aliases get into sys.modules without an import of their own."""
        for name in [name for name in names if name not in self._names]:
            self._names.add(name)
            if imported and not modules.is_standard(name) and not name.startswith("__"):
                imported.modules[name] = sys.modules[name]
                self._shared.imported[name] = imported

    @staticmethod
    def _is_accountable(imported: Imported, importer: Imported | None) -> bool:
        """To save time, an installed package answers for its own submodules."""
        package = modules.package_of(imported.name)
        return not (
            imported.installed and importer and modules.package_of(importer.name) == package
        )

    def _settle_resources(self) -> None:
        imports = list(self._stack)
        while imports[1:] and not self._is_accountable(imports[-1], imports[-2]):
            imports.pop()
        act = _Act(imports)
        held = resources.files_and_threads(self._before) - self._before
        self._makers = {resource: self._makers.get(resource, act) for resource in held}
        before = self._generators
        self._generators = frameworks.generator_states([each.name for each in self._stack])
        for name, state in self._generators.items() if imports else ():
            if state.seed != before.get(name, state).seed:
                self._acts.append((act, f"seeds or draws from {name}'s generator"))
            elif state != before.get(name, state) and not imports[-1].installed:
                self._acts.append((act, "draws a random number"))
        if imports and (sys.stdout is not self._streams[0] or sys.stderr is not self._streams[1]):
            self._acts.append((act, "replaces a standard stream"))
        self._streams = (sys.stdout, sys.stderr)

    # Calls

    def on_read(self, name: str) -> None:
        if (current := self._current) and not name.startswith("GPUGATE_"):
            current.variables.add(name)
            if name in self._differing:
                self._acts.append((self._act(), f"reads {name}, which differs between workers"))

    def on_write(self, name: str) -> None:
        if current := self._current:
            current.written[name] = None

    def on_listing(self) -> None:
        if current := self._current:
            current.lists_variables = True
            if not current.installed:
                self._acts.append((self._act(), "reads all variables, and some differ"))

    def on_warning(self, *details: Any) -> None:
        if current := self._current:
            current.warnings.append(warnings.WarningMessage(*details))

    def _on_seed(
        self, result: None, generator: random.Random, a: object = None, *_: object
    ) -> None:
        self._new_generators = [new for new in self._new_generators if new[0] is not generator]
        # tempfile has a generator of its own, which it replaces after a fork.
        if a is None and sys._getframe(3).f_globals is not vars(tempfile):
            self._new_generators.append((generator, generator.getstate(), self._act()))

    def _on_open(self, file: Any, path: object = None, mode: str = "r", *_: object) -> None:
        self._makers[Resource("fd", str(file.fileno()))] = self._act()
        if isinstance(path, (str, os.PathLike)) and not file.writable():
            path = os.path.abspath(path)
            if not path.startswith(("/proc/", "/sys/", "/dev/")):
                self._stack[-1].files[path] = file_stamp(path)

    def _on_mkdir(self, result: None, path: Any = "", *_: object) -> None:
        if str(os.getpid()) in os.path.basename(os.fsdecode(path)):
            self._temporary[os.path.abspath(path)] = self._act()

    def _spy(self, owner: Any, name: str, after: Callable[..., object]) -> Any:
        """Calls `after` with the result and the positional arguments of each call."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def spy(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            if self._current:
                after(result, *arguments)
            return result

        # A built-in function does not become a method when a class stores it.
        is_builtin = isinstance(original, type(len))
        return replaced(owner, name, functools.partial(spy) if is_builtin else spy)

    def _patch(self) -> None:
        original = builtins.__import__

        @modules.as_importlibs
        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = original(name, globals, locals, fromlist, level)
            self._note_statement(getattr(module, "__name__", "") if level else name, fromlist)
            return module

        def on_temporary(path: str) -> None:
            self._temporary[path] = self._act()

        def on_resource(kind: str, number: int) -> None:
            self._makers[Resource(kind, str(number))] = self._act()

        for patch in (
            modules.intercepted_imports(self._around_import),
            replaced(builtins, "__import__", import_statement),
            variables.python_access(self),
            self._spy(random.Random, "seed", self._on_seed),
            self._spy(tempfile, "mkdtemp", lambda path, *_: on_temporary(path)),
            self._spy(tempfile, "_mkstemp_inner", lambda made, *_: on_temporary(made[1])),
            self._spy(threading.Thread, "start", lambda _, t: on_resource("task", t.native_id)),
            self._spy(socket.socket, "__init__", lambda _, s, *__: on_resource("fd", s.fileno())),
        ):
            self._patches.enter_context(patch)

    def _set_strict(self) -> None:
        """These functions are replaced no longer than needed, as a library may keep a reference."""
        is_strict = bool(self._stack) and not self._stack[-1].installed
        if is_strict == self._is_strict:
            return
        self._is_strict = is_strict
        self._strict_patches.close()

        def fault(what: str) -> Callable[..., None]:
            return lambda *_: self._acts.append((self._act(), what))

        for owner, name, after in (
            (builtins, "open", self._on_open),
            (io, "open", self._on_open),
            (os, "mkdir", self._on_mkdir),
            (os, "urandom", fault("draws a random number")),
            (random, "_urandom", fault("draws a random number")),
            (socket.socket, "getsockname", fault("chooses a port")),
        ):
            if is_strict:
                self._strict_patches.enter_context(self._spy(owner, name, after))
