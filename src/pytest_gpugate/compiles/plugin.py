"""The side that runs tests: tells the daemon of each kernel, and starts the compile workers."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from .. import assignments
from ..libgpugate import GateError, KernelEvent, Library, can_send
from ..marks import allows_compile_ahead
from .interface import Compiler, Kernel, Unsupported
from .locks import Locks
from .worker import Workers

_NOTE = "gpugate_compiles_note"


class Compiles:
    def __init__(self, config: pytest.Config, library: Library, shared_folder: str | None) -> None:
        """xdist's workers have a `shared_folder`, and send the daemon their plan themselves."""
        self._config = config
        self._library = library
        self._shared_folder = shared_folder
        self._pid = os.getpid()
        self._is_allowed = False
        self._has_looked = False
        self._has_workers = False
        self._note = ""
        self._compiler: Compiler
        self._locks: Locks

    def notes(self) -> list[str]:
        return [self._note] if self._note else []

    def _open_locks(self, folder: str | None) -> Locks:
        if folder is None:
            folder = tempfile.mkdtemp(prefix="gpugate-compiles-")
            self._config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        locks = Locks(folder)
        self._config.add_cleanup(locks.close)
        return locks

    def _find_compiler(self, folder: str | None) -> bool:
        """Returns true the first time that the suite is found to have imported one."""
        if self._has_looked or "triton.runtime.jit" not in sys.modules:
            return False
        self._has_looked = True
        from .triton_compiler import Triton

        try:
            self._locks = self._open_locks(folder)
            self._compiler = Triton(self._locks)
        except (Unsupported, OSError) as error:
            self._note = f"no kernel was compiled ahead, because {error}"
            return False
        return True

    def _install(self) -> bool:
        if is_new := self._find_compiler(self._shared_folder):
            self._compiler.install(self)
            self._config.add_cleanup(self._compiler.uninstall)
        return is_new

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        """xdist's controller has nothing else to do while its workers collect."""
        board = os.environ.get(assignments.VARIABLE)
        if board and self._find_compiler(os.path.dirname(board)):
            thread = threading.Thread(target=self._prepare)
            thread.start()
            self._config.add_cleanup(thread.join)
        yield

    def _prepare(self) -> None:
        with contextlib.suppress(Exception):
            self._compiler.prepare()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """The workers are forked before any test can change what they would compile."""
        if self._config.getoption("collectonly") or not session.items or not self._install():
            return
        with contextlib.suppress(OSError, GateError):
            workers = Workers(self._library, self._compiler, self._locks, self._compiler.resolve)
            self._config.add_cleanup(workers.stop)
            self._has_workers = True
            if self._shared_folder is None:
                self._announce(session.items)

    def _announce(self, items: Sequence[pytest.Item]) -> None:
        for index, item in enumerate(filter(allows_compile_ahead, items)):
            self._library.add_to_plan(index, "", [item.nodeid], ordered=True)
        self._library.seal_plan()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._install()
        was_allowed, self._is_allowed = self._is_allowed, allows_compile_ahead(item)
        yield
        self._is_allowed = was_allowed

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        getattr(self._config, "workeroutput", {})[_NOTE] = self._note

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._note = self._note or getattr(node, "workeroutput", {}).get(_NOTE, "")

    # The methods of interface.Listener

    @property
    def is_listening(self) -> bool:
        """A fork that a test has made is left alone."""
        return self._is_allowed and os.getpid() == self._pid

    def _recipe_of(self, kernel: Kernel) -> str | None:
        recipe = kernel.recipe
        return recipe if self._has_workers and recipe and can_send(recipe) else None

    def _tell(self, event: KernelEvent, kernels: Sequence[Kernel], audience: int = 0) -> None:
        recipes = [recipe for kernel in kernels if (recipe := self._recipe_of(kernel))]
        keys = [kernel.key for kernel in kernels if not self._recipe_of(kernel)]
        self._library.tell_of_kernels(event, recipes, keys, audience)

    @contextlib.contextmanager
    def _in_turn(self, key: str, kernels: Sequence[Kernel]) -> Iterator[None]:
        """Holds the lock. The daemon hears of a wait for it, which leaves a core idle."""
        with contextlib.ExitStack() as stack:
            event = KernelEvent.FAILED
            stack.callback(lambda: self._tell(event, kernels))
            if not stack.enter_context(self._locks.trying(key)):
                self._tell(KernelEvent.AWAITED, kernels)
                stack.enter_context(self._locks.waiting_for(key))
            is_cached = any(kernel.is_cached() for kernel in kernels)
            if not is_cached:
                self._tell(KernelEvent.BEGUN, kernels)
            yield
            event = KernelEvent.FOUND if is_cached else KernelEvent.COMPILED

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        self._tell(KernelEvent.BEGUN, [])
        try:
            yield
        finally:
            self._tell(KernelEvent.COMPILED, [])

    def compiling(self, kernel: Kernel | None) -> contextlib.AbstractContextManager[None]:
        if kernel is None:
            return self._timed()
        if not kernel.is_cached():
            return self._in_turn(kernel.key, [kernel])
        self._tell(KernelEvent.FOUND, [kernel])
        return contextlib.nullcontext()

    def building(self, key: str) -> contextlib.AbstractContextManager[None]:
        return self._in_turn(key, [])

    def tuning(self, kernels: Sequence[Kernel]) -> None:
        """Compiles from the front, while the workers compile from the back."""
        missing = [kernel for kernel in kernels if not kernel.is_cached()]
        self._tell(KernelEvent.FOUND, [kernel for kernel in kernels if kernel not in missing])
        if len(missing) < 2:
            return
        with self._helped_with(missing):
            for kernel in missing:
                # The test meets a kernel's error when it comes to time that kernel. An error that
                # does not come again is no kernel's, but one that a signal's handler has raised.
                error = self._error_of(kernel)
                if error and type(self._error_of(kernel)) is not type(error):
                    raise error

    def _error_of(self, kernel: Kernel) -> Exception | None:
        try:
            with self.compiling(kernel):
                if not kernel.is_cached():
                    self._compiler.compile(kernel)
        except Exception as error:
            return error
        return None

    @contextlib.contextmanager
    def _helped_with(self, kernels: Sequence[Kernel]) -> Iterator[None]:
        """Kernels that have no recipe get workers of their own, which are forked with them."""
        own = {kernel.key: kernel for kernel in kernels if not self._recipe_of(kernel)}
        audience = int.from_bytes(os.urandom(7), "big") + 1
        with contextlib.ExitStack() as stack:
            self._tell(KernelEvent.WANTED, kernels[::-1], audience)
            if own:
                with contextlib.suppress(OSError):
                    find = own.__getitem__
                    workers = Workers(self._library, self._compiler, self._locks, find, audience)
                    stack.callback(workers.stop)
            yield
