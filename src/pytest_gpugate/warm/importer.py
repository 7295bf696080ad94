"""Imports libraries one statement at a time, and goes back to a snapshot after an unsafe one."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import signal
import sys
import time
import warnings
from collections.abc import Collection, Iterator
from typing import Callable

from . import modules, resources, scan, variables
from .faults import Fault
from .history import Entry, History, Skipped, Unshared
from .leftovers import Leftovers
from .measured import Measured
from .modules import Place, replaced
from .shared import Shared, Stream
from .snapshot import Snapshot
from .walk import Batch, Walk
from .watch import Excluded, Watch

# An import may wait for something that the suite would have done before it.
_IMPORT_LIMIT_SECONDS = int(os.environ.get("GPUGATE_TIMER_IMPORT", 300_000)) / 1000


class Unfit(Exception):
    """This process has made an import that cannot be shared, and a snapshot has taken over."""

    def __init__(self, leftovers: Leftovers) -> None:
        self.leftovers = leftovers


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """The alarm ends the process, which is then replaced as after a crash."""
    signal.setitimer(signal.ITIMER_REAL, _IMPORT_LIMIT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextlib.contextmanager
def _redirected(descriptor: int) -> Iterator[int]:
    """To an empty file. pytest, too, keeps an import away from the terminal."""
    saved, file = os.dup(descriptor), resources.memory_file()
    os.dup2(file, descriptor)
    try:
        yield file
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
        os.close(file)


@contextlib.contextmanager
def _captured(descriptor: int, name: str, texts: list[str]) -> Iterator[None]:
    stream = getattr(sys, name)
    stream.flush()
    with _redirected(descriptor) as file:
        setattr(sys, name, Stream(name))
        try:
            yield
        finally:
            stream.flush()
            setattr(sys, name, stream)
            texts.append(os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace"))


def _is_loaded(statement: scan.Import) -> bool:
    if statement.module not in sys.modules:
        return False
    namespace = getattr(sys.modules[statement.module], "__dict__", ())
    return not statement.member or statement.member in namespace


def _execute(statement: scan.Import, watch: Watch, shared: Shared) -> None:
    __import__(statement.module)
    if _is_loaded(statement):
        return
    module = __import__(statement.module, fromlist=[statement.member])
    member = getattr(module, statement.member)
    if statement.target in sys.modules or not _is_loaded(statement):
        return
    # The package has loaded the member lazily and kept it, so a worker would make no import.
    if modules.is_definition(member):
        del vars(module)[statement.member]
    elif package := shared.imported.get(statement.module):  # loading it again would make another
        package.needs.update(imported.name for imported in watch.outermost)


class Importer:
    def __init__(
        self,
        shared: Shared,
        history: History,
        measured: Measured | None,
        snapshot: Snapshot,
        is_controller: Callable[[], bool],
    ) -> None:
        self.shared = shared
        self.history = history
        self.snapshot = snapshot
        self._measured = measured
        self._is_controller = is_controller  # which keeps its imports, safe or not
        self._done: set[str] = set()

    def run(self, batch: Batch) -> Walk:
        """Raises Unfit, and then returns in a snapshot."""
        walk = Walk(batch, self)
        path, collects = list(sys.path), gc.isenabled()
        sys.path[:] = batch.path
        variables.replace_all(batch.environment)
        Stream.follow_current()
        gc.disable()  # nearly all that an import makes is kept
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always")
                walk.run()
        finally:
            self.snapshot.discard()
            sys.path[:] = path
            variables.replace_all(batch.environment)
            gc.freeze()  # a collection in a worker would write to, and so copy, every page
            if collects:
                gc.enable()
        return walk

    def _reason_to_exclude(self, name: str, location: str) -> str | None:
        if name in self.history.unshared:
            return self.history.unshared[name].reason
        if location and self._measured and self._measured.has(name, location):
            return "coverage measures it"
        return None

    def share(
        self, statement: scan.Import, place: Place, location: str, differing: Collection[str]
    ) -> bool:
        if _is_loaded(statement) or statement.target in self._done:
            return True
        # The watch would find the same, but takes milliseconds to set up.
        for name in itertools.accumulate(statement.target.split("."), "{}.{}".format):
            if reason := self._reason_to_exclude(name, location):
                if package := name.rpartition(".")[0]:
                    self.share(scan.Import(statement.line, package), place, location, differing)
                raise Excluded(name, reason)
        while self.snapshot.is_due():
            self.history.add(self.snapshot.take() or ())
        skip = Skipped(statement.target, (place.file,))
        if skip in self.history.skipped:
            return False
        self.snapshot.tell([skip])
        began = time.monotonic()
        watch, faults, error = self._watch(statement, differing)
        if watch.outermost:
            self.snapshot.outdate(time.monotonic() - began)
        lesson: list[Entry] = [
            Unshared(imported.name, fault.reason, (fault.imports[-1].file, place.file))
            for fault in faults
            for imported in fault.imports
        ]
        if not lesson and (faults or (error and not isinstance(error, Excluded))):
            lesson = [skip]
        if lesson:
            self.history.add(lesson)
            self.snapshot.hand_over(lesson)
            raise Unfit(watch.leftovers)
        for imported in watch.outermost:
            if imported.modules:
                self.shared.expected[imported.name] = place, statement.target
        if error:
            raise error
        self._done.add(statement.target)
        return True

    def _watch(
        self, statement: scan.Import, differing: Collection[str]
    ) -> tuple[Watch, list[Fault], BaseException | None]:
        error: BaseException | None = None
        output: list[str] = []
        with _redirected(0), _captured(2, "stderr", output), _captured(1, "stdout", output):
            watch = Watch(
                self.shared, self._reason_to_exclude, differing, must_complete=self._is_controller()
            )
            try:
                with _time_limit(), replaced(warnings, "showwarning", watch.on_warning):
                    _execute(statement, watch, self.shared)
            except KeyboardInterrupt:
                raise
            except BaseException as raised:
                error = raised
            finally:
                faults = watch.finish()
        if watch.outermost:
            watch.outermost[0].output = (output[0], output[1])
        return watch, faults, error
