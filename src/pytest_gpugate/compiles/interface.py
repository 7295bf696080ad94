"""The seam between gpugate and a compiler that has a cache on disk."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Callable, Protocol


class Unsupported(Exception):
    """This version of the compiler cannot be followed. The text says why."""


class Kernel(Protocol):
    """One entry of the cache. No test gets it from there that would have made another."""

    @property
    def key(self) -> str: ...

    @property
    def recipe(self) -> str | None:
        """Plain data for Compiler.resolve(), or None if only this process has the kernel."""

    def is_cached(self) -> bool: ...


class Listener(Protocol):
    """Hears from a compiler in a process that runs tests."""

    @property
    def is_listening(self) -> bool:
        """While this is false, a test compiles for itself, even what a worker has made."""

    def compiling(self, kernel: Kernel | None) -> AbstractContextManager[None]:
        """Surrounds a compile. None stands for a kernel that must not be compiled ahead."""

    def building(self, key: str) -> AbstractContextManager[None]:
        """Surrounds the build of anything else that the cache keeps."""

    def tuning(self, kernels: Sequence[Kernel]) -> None:
        """The test is about to time each of these."""


class Compiler(Protocol):
    """Making one may raise Unsupported. Its recipes name only what had been imported by then."""

    def install(self, listener: Listener) -> None:
        """Sets the hooks in a process that runs tests."""

    def uninstall(self) -> None: ...

    def prepare(self) -> None:
        """Does once, for all of the session's processes, what each would do before a compile."""

    def become_worker(self, is_silent: Callable[[], bool]) -> None:
        """From now on no driver is called, and a kernel is cached only if `is_silent()`."""

    def resolve(self, recipe: str) -> Kernel:
        """Raises any exception if the recipe is stale or damaged."""

    def compile(self, kernel: Kernel) -> None:
        """Puts the kernel in the cache."""
