"""Finds what imports leave behind in the process or on the disk, and whose doing each is."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager

from . import process, resources
from .faults import Act, Fault, Stack
from .resources import Resource
from .spies import Spies


class Leftovers:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._before = resources.everything()
        self._gained: list[Resource] = []
        self._makers: dict[Resource, Act] = {}
        self._temporary: dict[str, Act] = {}
        self._settings = process.contested_settings()
        self._changers: dict[str, Act] = {}  # by setting

    def patches(self, spies: Spies) -> Iterator[AbstractContextManager[None]]:
        def on_thread(_: None, thread: threading.Thread) -> None:
            self._makers[Resource("task", str(thread.native_id))] = self._stack.act()

        def on_socket(_: None, made: socket.socket, *__: object, **___: object) -> None:
            self.note_descriptor(made.fileno())

        def on_temporary(made: str | tuple[int, str], *_: object, **__: object) -> None:
            self.note_temporary(made[1] if isinstance(made, tuple) else made)

        yield spies.on(threading.Thread, "start", after=on_thread)
        yield spies.on(socket.socket, "__init__", after=on_socket)
        yield spies.on(tempfile, "mkdtemp", after=on_temporary)
        yield spies.on(tempfile, "_mkstemp_inner", after=on_temporary)

    def note_descriptor(self, descriptor: int) -> None:
        self._makers[Resource("fd", str(descriptor))] = self._stack.act()

    def note_temporary(self, path: str) -> None:
        self._temporary[os.path.abspath(path)] = self._stack.act()

    def settle(self, act: Act, unfinished: Container[str]) -> None:
        """Lays to `act` what has appeared since the last call."""
        settings = process.contested_settings(unfinished)
        self._settings = settings | self._settings  # a framework's appear as it is imported
        held = resources.files_and_threads(self._before) - self._before
        self._makers = {resource: self._makers.get(resource, act) for resource in held}
        if act.imports:
            changed = process.differences(self._settings, settings)
            self._changers = {name: self._changers.get(name, act) for name in changed}
        elif not self._changers:  # between imports, a change is the caller's
            self._settings = settings

    def finish(self, whole: Act) -> list[Fault]:
        if resources.gained_since(self._before) or self._temporary:
            gc.collect()  # a file may be garbage
            self._gained = resources.gained_since(self._before)
        faults = [self._makers.get(each, whole).fault(each.describe()) for each in self._gained]
        faults += [act.fault(f"changes {name}") for name, act in self._changers.items()]
        for path, act in self._temporary.items():
            if os.path.lexists(path):
                faults.append(act.fault("makes a temporary file or folder"))
        return faults

    def clean_up(self) -> None:
        """Removes what would outlast a process that is given up."""
        resources.kill_children(self._gained)
        for path in self._temporary:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)
