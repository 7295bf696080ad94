"""The warm parent's process: it imports what the controller names, and forks on request."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import pickle
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator
from typing import NamedTuple, NoReturn, Protocol

from .. import caches, imports, processes
from . import generators, modules, resources, variables, worker
from .end import End
from .held import Held, Mismatch
from .history import Entry, History
from .importer import Importer, Unfit
from .link import Link
from .measured import Measured
from .shared import Shared
from .snapshot import Snapshot
from .walk import Batch


class Fork(NamedTuple):
    """Comes with the worker's three standard streams. The answer is its pid, or a Refusal."""

    environment: dict[str, str]
    mismatch_path: str


class Poll(NamedTuple):
    """The answer is the worker's exit status, or None."""

    pid: int


class Ready(NamedTuple):
    """The answer to the batch that comes after the controller's conftests."""

    packages: list[str]
    notes: list[str]
    visited: set[str]
    learned: list[Entry]


class Refusal(NamedTuple):
    reason: str


class _Unwind(BaseException):
    pass


class Closable(Protocol):
    def close(self) -> None: ...


class Parent:
    def __init__(
        self, link: Link, shared: Shared, history: History, measured: Measured | None
    ) -> None:
        self._link = link
        self._shared = shared
        self._controllers_own: list[Closable] = []  # empty unless this process is the controller
        self._resources: set[resources.Resource] = set()
        self._on_interrupt = signal.getsignal(signal.SIGINT)
        self._excepthook = sys.excepthook
        snapshot = Snapshot(link, self._detach)
        self._importer = Importer(shared, history, measured, snapshot, self._is_controller)

    def _is_controller(self) -> bool:
        return bool(self._controllers_own)

    def fork_from_controller(self, batch: Batch, controllers_own: list[Closable]) -> None:
        """Imports in the controller, as far as that is safe. Returns only in the controller."""
        self._controllers_own = controllers_own
        with contextlib.suppress(Unfit), self._exiting_on_error():
            self._importer.run(batch)
            if self._is_controller() and self._importer.snapshot.take() is None:
                self._importer.snapshot.hand_over([])
        if self._is_controller():
            self._link.close()
            return
        # A test can tell how deep the stack is. The hook runs once the controller's has unwound.
        self._excepthook, sys.excepthook = sys.excepthook, self.run
        raise _Unwind

    def run(self, *_: object) -> NoReturn:
        """Serves the controller. Each fork then does as `python -c` with execnet's command."""
        sys.excepthook = self._excepthook
        caches.drop_locals()
        with self._exiting_on_error():
            end = self._serve_until_forked()
        status = 0
        try:
            exec(eval(sys.stdin.readline()), vars(sys.modules["__main__"]))
        except BaseException:
            status = 1
            traceback.print_exc()
        end.exit(status)

    @contextlib.contextmanager
    def _exiting_on_error(self) -> Iterator[None]:
        """The parent must neither run the libraries' exit handlers nor go on as the controller."""
        try:
            yield
        except BaseException as error:
            if self._is_controller():
                raise
            with contextlib.suppress(BaseException):
                if isinstance(error, Unfit):
                    error.leftovers.clean_up()
                elif isinstance(error, Exception):
                    self._link.send(Refusal(f"the parent failed: {error!r}"))
            os._exit(1)

    def _detach(self) -> bool:
        """Tells whether this is a fork of the controller, and if so makes it a plain process."""
        if not self._is_controller():
            return False
        while self._controllers_own:
            self._controllers_own.pop().close()
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nothing, descriptor)
        os.close(nothing)
        sys.argv[:] = ["-c"]
        main = sys.modules["__main__"]
        main.__spec__ = None
        vars(main).pop("__file__", None)
        return True

    def _serve_until_forked(self) -> End:
        while True:
            request = self._link.receive()
            if isinstance(request, Fork):
                answer = self._fork()
                if answer == 0:
                    return self._become_worker(request)
                for stream in self._link.descriptors:
                    os.close(stream)
                self._link.send(answer)
            elif isinstance(request, Poll):
                pid, status = os.waitpid(request.pid, os.WNOHANG)
                self._link.send(os.waitstatus_to_exitcode(status) if pid else None)
            elif request.controllers_files is None:
                self._importer.run(request)
            else:
                self._link.send(self._prepare(request))

    def _prepare(self, batch: Batch) -> Ready | Refusal:
        shared = self._shared
        for imported in shared.imported.values():
            if variable := shared.changed_variable(imported, batch.environment):
                return Refusal(f"{variable} was set after {imported.name} had read it")
        walk = self._importer.run(batch)
        shared.remember_process()
        gc.freeze()
        self._resources = resources.everything()
        # Ctrl-C is for the workers, whose exit statuses the controller still needs.
        self._on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        packages = list(dict.fromkeys(map(modules.package_of, shared.expected)))
        learned = self._importer.history.entries()
        return Ready(packages, list(walk.notes.values()), walk.visited, learned)

    def _fork(self) -> int | Refusal:
        streams = {resources.Resource("fd", str(stream)) for stream in self._link.descriptors}
        for resource in resources.gained_since(self._resources | streams):
            if resource.kind != "child":
                return Refusal(f"a library's fork handler {resource.describe()}")
        return resources.fork()

    def _become_worker(self, request: Fork) -> End:
        end = End()

        def leave(mismatch: Mismatch) -> None:
            with open(request.mismatch_path, "ab", buffering=0) as file:
                file.write(pickle.dumps(mismatch))
            processes.kill_descendants(os.getpid())
            end.exit(imports.EXIT_STATUS)

        self._link.close()
        _adopt_streams(self._link.descriptors)
        signal.signal(signal.SIGINT, self._on_interrupt)
        variables.replace_all(request.environment)
        tempfile.tempdir = None
        generators.seed_anew(self._shared.unseeded)
        worker.held = Held(self._shared, self._shared.imported, leave)
        return end


def _adopt_streams(streams: list[int]) -> None:
    for number, (stream, name) in enumerate(zip(streams, ("stdin", "stdout", "stderr"))):
        os.dup2(stream, number)
        os.close(stream)
        old = getattr(sys, f"__{name}__")
        file = io.FileIO(number, "w" if number else "r", closefd=False)
        file.name = f"<{name}>"
        new = io.TextIOWrapper(
            file if number else io.BufferedReader(file),
            old.encoding,
            old.errors,
            write_through=True,
        )
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def main() -> None:
    """A parent that is a new interpreter starts here, with its link as the standard input."""
    link = Link(socket.socket(fileno=os.dup(0)))
    os.dup2(1, 0)
    with contextlib.suppress(EOFError):
        history, measured = link.receive()
        Parent(link, Shared(), history, measured).run()
