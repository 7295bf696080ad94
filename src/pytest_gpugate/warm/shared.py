"""The modules that the parent has imported, and what each import depended on and did."""

from __future__ import annotations

import os
import random
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from . import frameworks
from .modules import Place, package_of

Environment = Mapping[str, str]


def file_stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size


class Imported:
    """One module's import, without the imports nested in it. The import may have failed."""

    def __init__(self, name: str, location: str, installed: bool, environment: Environment) -> None:
        self.name = name
        self.location = location  # of its top-level package
        self.installed = installed
        self.modules: dict[str, Any] = {}  # its entries in sys.modules
        self.attribute_count = 0  # of the module, when its import ended
        self.needs: set[str] = set()  # the modules that it imported, new or not
        # What the import depended on
        self.environment = environment
        self.variables: set[str] = set()
        self.lists_variables = False
        self.files: dict[str, tuple[int, int] | None] = {}
        # What the import did that a new process, or pytest, would have undone
        self.written: dict[str, str | None] = {}
        self.paths: list[str] = []
        self.filters: list[Any] = []
        self.warnings: list[warnings.WarningMessage] = []
        self.output = ("", "")

    @property
    def file(self) -> str:
        namespace = getattr(self.modules.get(self.name), "__dict__", {})
        return namespace.get("__file__") or self.location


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
        self.unseeded: list[random.Random] = []
        self.values_written: set[tuple[str, str | None]] = set()
        # The process as it was after the last import
        self.attributes: dict[str, dict[str, Any]] = {}
        self.finders: list[Any] = []
        self.settings: dict[str, object] = {}
        self.folder = ""
        self.coverage: object = None

    def remember_process(self) -> None:
        needed = {name for imported in self.imported.values() for name in imported.needs}
        self.attributes = {
            name: dict(getattr(sys.modules[name], "__dict__", {}))
            for name in needed & sys.modules.keys()
        }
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
