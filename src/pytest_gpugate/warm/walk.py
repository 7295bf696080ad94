"""Goes through the suite's imports in a worker's order, and has each library imported.

The suite's own modules, and libraries that cannot be shared, are read and not run. The libraries
that they import are shared in turn.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Collection
from importlib.machinery import SOURCE_SUFFIXES
from pathlib import Path
from typing import NamedTuple, Protocol

from . import modules, scan
from .history import History, Skipped
from .modules import Place
from .watch import WORKER_VARIABLES, Excluded


class Batch(NamedTuple):
    files: list[Path]
    environment: dict[str, str]
    path: list[str]
    # Those of the files that the controller has run, and whose variables `environment` thus has.
    # None if the controller has yet to run its conftests.
    controllers_files: list[Path] | None


class Importer(Protocol):
    history: History

    def share(
        self, statement: scan.Import, place: Place, location: str, differing: Collection[str]
    ) -> bool:
        """Tells whether the import succeeded, or raises Excluded."""


class _MustWait(Exception):
    """The imports from here on depend on a variable that the controller has yet to compute."""


def _packages_above(file: Path) -> list[Path]:
    """Outermost first."""
    folders = []
    for folder in file.parents:
        if not (folder.name.isidentifier() and os.path.isfile(folder / "__init__.py")):
            break
        folders.append(folder)
    return folders[::-1]


def _source_of(name: str, package_location: str) -> str | None:
    """The source file of a module in the top-level package at `package_location`."""
    base = os.path.join(modules.home(package_location), *name.split(".")[1:])
    for file in (f"{base}/__init__.py", f"{base}.py", base):
        if file.endswith(tuple(SOURCE_SUFFIXES)) and os.path.isfile(file):
            return file
    return None


class Walk:
    def __init__(self, batch: Batch, importer: Importer) -> None:
        self.visited: set[str] = set()
        self.notes: dict[str, str] = {}  # by reason
        self._batch = batch
        self._importer = importer
        self._differing = set(WORKER_VARIABLES)
        self._test_folders = {file.parent for file in batch.files}
        self._above_tests = {above for folder in self._test_folders for above in folder.parents}
        self._added_path: list[str] = []  # as pytest adds to sys.path
        self._unshared: set[str] = set()
        self._locations: dict[str, tuple[str, bool]] = {}

    def run(self) -> None:
        with contextlib.suppress(_MustWait):
            for file in self._batch.files:
                packages = _packages_above(file)
                base = str(packages[0].parent if packages else file.parent)
                if base not in self._added_path:
                    self._added_path.insert(0, base)
                    self._locations = {n: v for n, v in self._locations.items() if n in sys.modules}
                names = [folder.name for folder in packages]
                for depth, folder in enumerate(packages, 1):
                    self._read(str(folder / "__init__.py"), ".".join(names[:depth]))
                self._read(str(file), ".".join(names))

    def _read(self, file: str, package: str) -> None:
        if file in self.visited:
            return
        self.visited.add(file)
        source = scan.read(file, package)
        made = sorted(self._importer.history.made.get(file, ()))
        known = {scan.Import(entry.line, entry.module, group=-entry.line) for entry in made}
        failed_groups: set[int] = set()
        for statement in sorted([*source.statements, *sorted(known)], key=lambda each: each.line):
            if isinstance(statement, scan.SetVariable):
                self._set_variable(statement, file, source.asks_which_worker)
            elif isinstance(statement, scan.MayEnd):
                failed_groups.add(0)
            elif statement in known or failed_groups.isdisjoint((0, statement.group)):
                succeeded = self._import(statement, Place(file, statement.line))
                if not succeeded:
                    failed_groups.add(statement.group)

    def _set_variable(self, statement: scan.SetVariable, file: str, by_worker: bool) -> None:
        controllers_files = self._batch.controllers_files
        if statement.value is not None:
            if not (statement.keeps_old and statement.name in os.environ):
                with contextlib.suppress(ValueError, OSError):
                    os.environ[statement.name] = statement.value
        elif by_worker:
            self._differing.add(statement.name)
        elif controllers_files is None:
            raise _MustWait
        elif Path(file) not in controllers_files:
            self._differing.add(statement.name)

    def _locate(self, package: str) -> tuple[str, bool]:
        """Returns the package's location, and whether it is a part of the suite."""
        if package not in self._locations:
            found = modules.locate(package, [*self._added_path, *sys.path])
            home = Path(modules.home(found))
            is_suites = bool(found) and (
                found != modules.locate(package)
                or home in self._above_tests
                or not self._test_folders.isdisjoint((home, home.parent))
            )
            with contextlib.suppress(ImportError, ValueError):  # an editable package has a hook
                found = found or modules.location(importlib.util.find_spec(package))
            self._locations[package] = found, is_suites
        return self._locations[package]

    def _import(self, statement: scan.Import, place: Place) -> bool:
        if modules.is_standard(statement.module) or statement.target in self._unshared:
            return True
        first_unshared = modules.package_of(statement.module)
        location, is_suites = self._locate(first_unshared)
        if (
            not location
            or Skipped(statement.target, (place.file,)) in self._importer.history.skipped
        ):
            return False
        target = statement.target
        if not is_suites:
            try:
                return self._importer.share(statement, place, location, self._differing)
            except Excluded as excluded:
                self._unshared.add(target)
                first_unshared = excluded.name
                note = f"each worker imports {excluded.name} itself ({place}): {excluded.reason}"
                self.notes.setdefault(excluded.reason, note)
            if not f"{target}.".startswith(f"{first_unshared}."):  # a member that is loaded lazily
                target = first_unshared
                location = self._locate(modules.package_of(target))[0]
        parts = target.split(".")
        for depth in range(first_unshared.count(".") + 1, len(parts) + 1):
            name = ".".join(parts[:depth])
            if file := _source_of(name, location):
                self._read(file, name if file.endswith("/__init__.py") else name.rpartition(".")[0])
        return True
