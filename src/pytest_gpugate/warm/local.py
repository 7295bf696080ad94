"""The stricter test of a local module, which is pure Python outside site-packages.

Such a module may be a helper of the suite, which relies on running in each worker. Installed
libraries draw random numbers, fill each other's registries and look at files without harm.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import random
import re
import socket
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import FunctionType
from typing import Any

from . import modules
from .contents import Contents
from .faults import Act, Fault, Stack
from .leftovers import Leftovers
from .shared import Probe, Shared, file_stamp, folder_entries
from .spies import Report, Spies


class LocalModules:
    def __init__(self, shared: Shared, stack: Stack, leftovers: Leftovers) -> None:
        self._shared = shared
        self._stack = stack
        self._leftovers = leftovers
        self._faults: list[Fault] = []
        self._ended: list[Act] = []
        self._pid = re.compile(rf"(?<!\d){os.getpid()}(?!\d)")
        self._know_pid: set[str] = set()
        self._patches: contextlib.ExitStack | None = None

    def follow_stack(self) -> None:
        """These functions are replaced no longer than needed, as a library may keep a reference."""
        is_local = self._is_current()
        if self._patches and not is_local:
            self._patches.close()
            self._patches = None
        elif is_local and not self._patches:
            self._patches = contextlib.ExitStack()
            spies = Spies(self._is_current)
            for patch in (
                spies.on(builtins, "open", before=self._before_open, after=self._after_open),
                spies.on(io, "open", before=self._before_open, after=self._after_open),
                spies.on(os, "stat", before=self._observer(file_stamp)),
                spies.on(os, "listdir", before=self._observer(folder_entries)),
                spies.on(os, "scandir", before=self._observer(folder_entries)),
                spies.on(os, "mkdir", before=self._before_making),
                spies.on(os, "getpid", before=lambda: self._know_pid.add(self._stack[-1].name)),
                spies.on(os, "urandom", before=self._fault("draws a random number")),
                spies.on(random, "_urandom", before=self._fault("draws a random number")),
                spies.on(socket.socket, "getsockname", before=self._fault("chooses a port")),
            ):
                self._patches.enter_context(patch)

    def _is_current(self) -> bool:
        current = self._stack.current()
        return current is not None and current.is_local

    def _fault(self, what: str) -> Report:
        def report(*_: object, **__: object) -> None:
            # multiprocessing, for one, draws a key as it is imported.
            if not modules.is_standard_file(modules.importing_place(sys._getframe()).file):
                self._faults.append(self._stack.act().fault(what))

        return report

    def _observe(self, probe: Probe, path: object) -> None:
        if isinstance(path, (str, os.PathLike)):
            name = os.path.abspath(os.fsdecode(path))
            if not name.startswith(("/proc/", "/sys/", "/dev/")) and not modules.is_installed(name):
                self._stack[-1].observed[probe, name] = None

    def _observer(self, probe: Probe) -> Report:
        return lambda path=".", *_, **__: self._observe(probe, path)

    def _before_open(self, file: object = None, mode: object = "r", *_: Any, **__: Any) -> None:
        if "r" in str(mode):
            self._observe(file_stamp, file)
        else:
            self._before_making(file)

    def _after_open(self, opened: Any, *_: object, **__: object) -> None:
        self._leftovers.note_descriptor(opened.fileno())

    def _before_making(self, path: object = None, *_: object, **__: object) -> None:
        self._observe(os.path.lexists, path)
        if self._has_pid(self._stack[-1].name, path) and not os.path.lexists(str(path)):
            self._leftovers.note_temporary(str(path))

    def _has_pid(self, module: str, value: object) -> bool:
        is_text = issubclass(type(value), (str, PurePath))
        return is_text and module in self._know_pid and bool(self._pid.search(str(value)))

    def on_listing_variables(self) -> None:
        self._fault("reads all variables, and some differ")()

    def on_end(self) -> None:
        self._observe(file_stamp, self._stack[-1].file)
        self._ended.append(Act(list(self._stack)))

    def _faults_in(self, act: Act, contents: Contents) -> Iterator[Fault]:
        for key, value in contents.objects:
            if self._has_pid(act.imports[-1].name, value):
                yield act.fault(f"has its process's id in {key}")
            elif any(
                type(vars(kind).get("__del__")) is FunctionType for kind in type(value).__mro__
            ):
                yield act.fault(f"has an object with __del__ in {key}")

    def finish(self, whole: Act) -> list[Fault]:
        earlier = self._shared.local_contents
        for name, contents in earlier.items():
            if key := next(contents.changed(), None) or contents.added():
                self._faults.append(whole.fault(f"changes {name}.{key}"))
        names = (*earlier, *(act.imports[-1].name for act in self._ended))
        packages = set(map(modules.package_of, names))
        for act in self._ended:
            imported = act.imports[-1]
            if imported.name in imported.modules:
                earlier[imported.name] = Contents.of_local(imported.module, packages)
                self._faults += self._faults_in(act, earlier[imported.name])
        return self._faults
