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

from .. import imports
from . import frameworks, resources, variables, worker
from .end import End
from .held import Held, Mismatch
from .history import Entry, History
from .importer import Importer, Unfit
from .link import Link
from .measured import Measured
from .shared import Shared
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
        self._importer = Importer(
            shared, history, measured, in_copy=self._detach, before_each=self._exit_if_alone
        )

    def fork_from_controller(self, batch: Batch, controllers_own: list[Closable]) -> None:
        """Imports in the controller, as far as that is safe. Returns only in the controller."""
        self._controllers_own = controllers_own
        with contextlib.suppress(Unfit), self._never_returning_in_parent():
            self._importer.run(batch)
            if self._controllers_own and self._importer.snapshot.take() is None:
                self._importer.snapshot.hand_over([])
            else:
                self._serve()
        self._link.close()

    def run(self) -> None:
        with self._never_returning_in_parent():
            self._serve()

    @contextlib.contextmanager
    def _never_returning_in_parent(self) -> Iterator[None]:
        try:
            yield
        except Unfit as unfit:
            if self._controllers_own:
                raise
            unfit.watch.clean_up()
        except Exception as error:
            if self._controllers_own:
                raise
            with contextlib.suppress(OSError):
                self._link.send(Refusal(f"the parent failed: {error!r}"))
        finally:
            if not self._controllers_own:
                os._exit(0)

    def _detach(self) -> None:
        """Gives up what a fork of the controller has and a new interpreter would lack."""
        if not self._controllers_own:
            return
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

    def _exit_if_alone(self) -> None:
        if self._link.other_side_has_gone():
            raise SystemExit

    def _serve(self) -> None:
        while True:
            try:
                request = self._link.receive()
            except EOFError:
                return
            if isinstance(request, Fork):
                self._link.send(self._fork(request))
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
        sys.meta_path[:] = [
            f for f in sys.meta_path if type(f).__name__ != "AssertionRewritingHook"
        ]
        shared.remember_process()
        gc.freeze()
        self._resources = resources.everything()
        # Ctrl-C is for the workers, whose exit statuses the controller still needs.
        self._on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        packages = list(dict.fromkeys(name.partition(".")[0] for name in shared.expected))
        learned = self._importer.history.entries()
        return Ready(packages, list(walk.notes.values()), walk.visited, learned)

    def _fork(self, request: Fork) -> int | Refusal:
        streams = self._link.descriptors
        own = {resources.Resource("fd", str(stream)) for stream in streams}
        gained = resources.gained_since(self._resources | own)
        answer: int | Refusal
        if unsafe := [resource for resource in gained if resource.kind != "child"]:
            answer = Refusal(f"a library's fork handler {unsafe[0].describe()}")
        elif (answer := resources.fork()) == 0:
            self._become_worker(request, streams)
        for stream in streams:
            os.close(stream)
        return answer

    def _become_worker(self, request: Fork, streams: list[int]) -> NoReturn:
        """Does what `python -u -c` does with execnet's command."""
        end = End()

        def leave(mismatch: Mismatch) -> None:
            with open(request.mismatch_path, "ab", buffering=0) as file:
                file.write(pickle.dumps(mismatch))
            imports.kill_descendants(os.getpid())
            end.exit(imports.EXIT_STATUS)

        status = 0
        try:
            self._link.close()
            _adopt_streams(streams)
            signal.signal(signal.SIGINT, self._on_interrupt)
            variables.replace_all(request.environment)
            tempfile.tempdir = None
            frameworks.seed_generators()
            for generator in self._shared.unseeded:
                generator.seed()
            worker.held = Held(self._shared, self._shared.imported, leave)
            exec(eval(sys.stdin.readline()), vars(sys.modules["__main__"]))
        except BaseException:
            status = 1
            traceback.print_exc()
        end.exit(status)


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
