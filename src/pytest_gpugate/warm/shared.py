"""The modules that the parent has imported, and what each import depended on and did."""

from __future__ import annotations

import itertools
import os
import random
import stat
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Callable

from . import frameworks, modules
from .contents import Contents
from .modules import Place, package_of

Environment = Mapping[str, str]
Probe = Callable[[str], object]  # what there is to see at a path


def file_stamp(path: str) -> object:
    """A folder's time does not count, as it changes with every file in the folder."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.S_ISDIR(status.st_mode) or (status.st_mtime_ns, status.st_size)


def folder_entries(path: str) -> object:
    try:
        return {name for name in os.listdir(path) if not name.startswith((".", "__pycache__"))}
    except (OSError, ValueError):
        return None


class Imported:
    """One module's import, without the imports nested in it. The import may have failed."""

    def __init__(self, name: str, location: str, environment: Environment) -> None:
        self.name = name
        self._location = location
        self.order = 0  # in which the imports ended
        self.modules: dict[str, Any] = {}  # its entries in sys.modules
        self.attribute_count = 0  # of the module, when its import ended
        self.needs = {"builtins"}  # the modules that it imported, new or not
        # What the import depended on
        self.environment = environment
        self.variables: set[str] = set()
        self.lists_variables = False
        self.observed: dict[tuple[Probe, str], object] = {}
        self.looked_up = {} if "." in name else {name: location}  # on sys.path, by package
        # What the import did that a new process, or pytest, would have undone
        self.written: dict[str, str | None] = {}
        self.prepended: list[str] = []  # to sys.path
        self.appended: list[str] = []
        self.removed: set[str] = set()  # those of them that were there only for a while
        self.filters: list[Any] = []
        self.warnings: list[warnings.WarningMessage] = []
        self.output = ("", "")

    @property
    def location(self) -> str:
        """Of its top-level package. One that an import hook finds has none until it runs."""
        if not self._location:
            package = sys.modules.get(package_of(self.name))
            self._location = getattr(package, "__dict__", {}).get("__file__") or ""
        return self._location

    @property
    def is_local(self) -> bool:
        return modules.is_local(self.location)

    @property
    def module(self) -> Any:
        return self.modules.get(self.name)

    @property
    def file(self) -> str:
        namespace = getattr(self.modules.get(self.name, sys.modules.get(self.name)), "__dict__", {})
        return namespace.get("__file__") or self.location

    def note_paths(self, before: list[str]) -> None:
        """An entry that is new, or repeated, counts as prepended unless it is at the end."""
        unmatched = list(before)
        end = len(self.appended)
        for path in reversed(sys.path):
            if path in unmatched:
                unmatched.remove(path)
            elif len(unmatched) == len(before):
                self.appended.insert(end, path)
            else:
                self.prepended.insert(0, path)


class Stream:
    """Stands for sys.stdout or sys.stderr in a library that keeps one, as a log handler does."""

    targets: Mapping[str, Any] = {}

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattribute__(self, attribute: str) -> Any:
        return getattr(Stream.targets[object.__getattribute__(self, "name")], attribute)

    @staticmethod
    def follow_current() -> None:
        Stream.targets = {"stdout": sys.stdout, "stderr": sys.stderr}


class Shared:
    def __init__(self) -> None:
        self.imported: dict[str, Imported] = {}  # by each of their names
        self.expected: dict[str, tuple[Place, str]] = {}  # by module: where, and as what
        self.counter = itertools.count()
        self.unseeded: dict[int, random.Random] = {}  # by id
        self.local_contents: dict[str, Contents] = {}  # by module, from its import on
        self.values_written: set[tuple[str, str | None]] = set()
        # The process as it was after the last import
        self.contents: dict[str, Contents] = {}  # of the modules that some import needs
        self.finders: list[Any] = []
        self.settings: dict[str, object] = {}
        self.folder = ""
        self.coverage: object = None

    def _contents_of(self, name: str) -> Contents:
        if modules.is_standard(name):
            return Contents.of_standard(sys.modules[name])
        return self.local_contents.get(name) or Contents.of_installed(sys.modules[name])

    def remember_process(self) -> None:
        for name, imported in self.imported.items():
            # A later import may have put another module in its place, as in transformers.
            if name in imported.modules and imported.modules[name] is not sys.modules.get(name):
                imported.modules[name] = sys.modules.get(name, imported.modules[name])
                self.local_contents.pop(name, None)
        needed = {name for imported in self.imported.values() for name in imported.needs}
        self.contents = {name: self._contents_of(name) for name in needed & sys.modules.keys()}
        self.finders = list(sys.meta_path)
        self.settings = frameworks.settings()
        self.folder = os.getcwd()
        self.coverage = frameworks.running_coverage()

    def changed_variable(self, imported: Imported, environment: Environment) -> str | None:
        """Names a variable that the import read, if `environment` has another value for it.

        A value that a shared library wrote is no change. A worker inherits such a value from the
        controller, although a process of its own would begin without it.
        """
        names = imported.variables
        if imported.lists_variables:  # it is taken to look for names such as TQDM_DISABLE
            prefix = package_of(imported.name).upper()
            names = names | {n for n in (*environment, *imported.environment) if prefix in n}
        for name in sorted(names):
            value = environment.get(name)
            if value != imported.environment.get(name) and (name, value) not in self.values_written:
                return name
        return None
