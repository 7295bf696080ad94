"""The controller's plugin: it starts the warm parent, and gets workers from it."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .. import imports, relaunch
from . import modules, process, restart, suite_files, variables
from .forks import Forked, ParentLink
from .held import Held, Mismatch
from .history import History, Made, NotAhead
from .link import Link
from .measured import Measured
from .parent import Parent, Ready, Refusal
from .shared import Shared, Stream
from .walk import Batch
from .watch import Watch
from .worker import IMPORTS_MADE

_NOTES_MAX = 3
_PACKAGES_MAX = 4


def _has_loaded_only_pytest() -> bool:
    """False after `-p plugin`, for example, whose import has gone unwatched."""
    names = list(sys.modules)
    cut = names.index("pytest") + 1
    known = {*map(modules.package_of, names[:cut]), "packaging"}
    return all(modules.package_of(n) in known or modules.is_standard(n) for n in names[cut:])


def _will_distribute(options: Any) -> bool:
    other_modes = ("collectonly", "help", "version", "usepdb", "looponfail", "showfixtures")
    wants_workers = getattr(options, "numprocesses", None) or getattr(options, "tx", None)
    return (
        bool(wants_workers)
        and options.dist != "each"
        and not any(getattr(options, mode, False) for mode in other_modes)
    )


def _measured_by_pytest_cov(options: Any) -> Measured | None:
    sources = getattr(options, "cov_source", None)
    if not sources or getattr(options, "no_cov", False):
        return None
    with contextlib.suppress(Exception):  # pytest-cov will report a faulty configuration
        coverage = __import__("coverage").Coverage(config_file=options.cov_config, data_file=None)
        return Measured.by(coverage, () if True in sources else sources)
    return None


class Forking:
    """Made as pytest loads this plugin, so that it sees the later plugins being imported."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._shared = Shared()
        self._watch: Watch | None = None
        self._history: History | None = None
        self._measured: Measured | None = None
        self._parent: ParentLink | None = None
        self._conditions: process.Settings = {}
        self._held: Held | None = None
        self._ready: Ready | None = None
        self._files: list[Path] = []
        self._mismatch_path = ""
        self._forked = 0
        self._refusal = "" if variables.gate_is_loaded() else "the gate is not loaded"
        self._has_restarted = restart.has_happened()
        may_be_parent = restart.is_possible() and not self._has_restarted and not self._refusal
        if may_be_parent and relaunch.was_started_plainly() and _has_loaded_only_pytest():
            self._watch = Watch(self._shared)

    def _stop_watching(self) -> bool:
        """Tells whether this process is still fit to be forked."""
        watch, self._watch = self._watch, None
        return watch is not None and not watch.finish()

    def _load_history(self, config: pytest.Config) -> History:
        if self._history is None:
            self._history = History(str(config.rootpath), self._measured)
            if self._has_restarted:
                files = filter(None, (*suite_files.initial_conftests(config), config.inipath))
                self._history.add([NotAhead(tuple(map(str, files)))])
            config.add_cleanup(self._close)
        return self._history

    def _early_batch(self, config: pytest.Config) -> Batch:
        return Batch(suite_files.initial_conftests(config), dict(os.environ), list(sys.path), None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_load_initial_conftests")
    def pytest_before_capture(self, early_config: pytest.Config) -> Generator[None, None, None]:
        """This wrapper is the outermost, so that a fork has neither capture nor coverage."""
        distributes = _will_distribute(early_config.known_args_namespace)
        if distributes:
            self._measured = _measured_by_pytest_cov(early_config.known_args_namespace)
        if self._stop_watching() and distributes and not self._load_history(early_config).not_ahead:
            self._fork_parent(early_config)
        yield

    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        Stream.follow_current()
        if not (self._parent or self._refusal) and _will_distribute(
            early_config.known_args_namespace
        ):
            self._start_parent(early_config).tell(self._early_batch(early_config))

    def _fork_parent(self, config: pytest.Config) -> None:
        start_again = restart.Restart()
        config.add_cleanup(start_again.close)

        def leave(_: Mismatch) -> None:
            """The library may yet suit the workers, so the mismatch itself teaches nothing."""
            self._close()
            atexit._run_exitfuncs()
            start_again.now()

        plugins = set(self._shared.imported)
        self._conditions = process.start_conditions()
        ours, theirs = Link.pair()
        self._parent = ParentLink(ours)
        parent = Parent(theirs, self._shared, self._load_history(config), self._measured)
        with start_again.instead_of_dying():
            parent.fork_from_controller(self._early_batch(config), [ours, start_again])
            self._shared.remember_process()
        self._held = Held(self._shared, self._shared.imported.keys() - plugins, leave)
        self._held.unwinds = True
        imports.check_during_start_up(config, self._held.leave_if_mismatched)

    def _start_parent(self, config: pytest.Config) -> ParentLink:
        if self._parent:
            self._parent.close()
        self._conditions = process.start_conditions()
        self._parent = ParentLink.to_new_interpreter(self._load_history(config), self._measured)
        return self._parent

    @pytest.hookimpl(hookwrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        yield
        if self._held:
            self._held.leave_if_mismatched()
            self._held.close()
        if self._parent and not self._ready:  # there are no workers after all
            self._parent.close()

    def _changed_condition(self) -> str | None:
        return next(process.differences(self._conditions, process.start_conditions()), None)

    def _prepare(self, config: pytest.Config) -> None:
        """Has the test modules' libraries imported, now that the workers' environment is known."""
        if self._held:
            self._held.leave_if_mismatched()
        history = self._load_history(config)
        self._files = suite_files.all_files(config)
        sure = suite_files.sure_to_load(self._files, history.made)
        batch = Batch(sure, dict(os.environ), list(sys.path), suite_files.initial_conftests(config))
        answer = self._parent.ask(batch) if self._parent and not self._changed_condition() else None
        if not isinstance(answer, Ready):
            answer = self._start_parent(config).ask(batch)
        if isinstance(answer, Refusal):
            self._refusal = answer.reason
            return
        self._ready = answer
        history.add(answer.learned)
        folder = tempfile.TemporaryDirectory(prefix="gpugate-forks-")
        config.add_cleanup(folder.cleanup)
        self._mismatch_path = os.path.join(folder.name, "mismatches")

    def _read_mismatches(self) -> None:
        with contextlib.suppress(OSError, EOFError), open(self._mismatch_path, "rb") as file:
            while self._history:
                mismatch = pickle.load(file)
                self._history.add(mismatch.lesson)
                self.decline(mismatch.reason)

    def launch(self, config: pytest.Config) -> Forked | None:
        """Returns None if xdist has to start the worker."""
        if not self._ready and not self._refusal:
            self._prepare(config)
        self._read_mismatches()
        if not self._refusal and (changed := self._changed_condition()):
            self._refusal = f"the controller changed {changed}"
        if self._refusal or not self._parent:
            return None
        answer = self._parent.fork(self._mismatch_path)
        if isinstance(answer, Refusal):
            self._refusal = answer.reason
            return None
        self._forked += 1
        return answer

    def decline(self, reason: str) -> None:
        self._refusal = self._refusal or reason

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        made = getattr(node, "workeroutput", {}).pop(IMPORTS_MADE, {})
        if self._ready and self._history:
            for file in made.keys() & {*self._ready.visited, *map(str, self._files)}:
                self._history.add(Made(name, line, (file,)) for name, line in made[file])

    def notes(self) -> list[str]:
        self._read_mismatches()
        if self._refusal:
            return [f"workers were started anew, not forked, because {self._refusal}"]
        if not self._ready:
            return []
        packages, notes = self._ready.packages, self._ready.notes
        names = ", ".join(packages[:_PACKAGES_MAX]) or "pytest"
        if more := packages[_PACKAGES_MAX:]:
            names += f" and {len(more)} more"
        return [f"{self._forked} workers forked after one import of {names}", *notes[:_NOTES_MAX]]

    def _close(self) -> None:
        if os.getpid() != self._pid:  # the parent is leaving the controller's stack
            return
        if self._parent:
            self._parent.close()
        if self._history:
            self._history.save()
