"""What a process holds that a fork would lose, or share with the other forks."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import time
import warnings
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

_DRIVER_FILES = ("/dev/kfd", "/dev/dri/", "/dev/nvidia", "/dev/dxg")
# jemalloc, as in pyarrow, gets by without its thread after a fork.
_DISPENSABLE_THREADS = ("jemalloc_bg_thd",)
_THREAD_EXIT_SECONDS = 0.2
_MFD_CLOEXEC = 1


class Resource(NamedTuple):
    kind: str  # a folder of /proc/self: fd or task. Or else child or mapping.
    name: str

    @property
    def target(self) -> str:
        return os.readlink(f"/proc/self/fd/{self.name}") if self.kind == "fd" else ""

    @property
    def is_driver(self) -> bool:
        return self.target.startswith(_DRIVER_FILES)

    def describe(self) -> str:
        if self.is_driver:
            return "opens the GPU's driver"
        if self.target:
            return f"leaves {'a socket' if self.target.startswith('socket:') else self.target} open"
        return {
            "task": "starts a thread",
            "child": "starts a process",
            "mapping": "maps shared memory",
        }[self.kind]

    @property
    def is_gone(self) -> bool:
        return not os.path.lexists(f"/proc/self/{self.kind}/{self.name}")


def files_and_threads(known: Container[Resource] = ()) -> set[Resource]:
    """This part is quick enough to list after each module."""
    found = {Resource(kind, n) for kind in ("fd", "task") for n in os.listdir(f"/proc/self/{kind}")}
    # The listing has its own descriptor in it.
    return {resource for resource in found if resource in known or not resource.is_gone}


def everything() -> set[Resource]:
    found = files_and_threads()
    with contextlib.suppress(OSError):  # not every kernel has this file
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text()
        found.update(Resource("child", pid) for pid in children.split())
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" rw-s " in line:
            found.add(Resource("mapping", line.split()[0].decode()))
    return found


def memory_file() -> int:
    """Many builds of Python lack os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"gpugate", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, which are checked here
        return os.fork()


def _is_missed(thread: Resource) -> bool:
    with contextlib.suppress(OSError):
        name = Path(f"/proc/self/task/{thread.name}/comm").read_text().strip()
        return name not in _DISPENSABLE_THREADS
    return False


def _threads_that_a_fork_would_miss(threads: set[Resource]) -> set[Resource]:
    """Tries a fork, because a library such as OpenBLAS ends its threads for one."""
    if not any(map(_is_missed, threads)):
        return set()
    pid = fork()
    if pid == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    # /proc lists a thread for a moment after it was joined.
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while any(map(_is_missed, threads)) and time.monotonic() < deadline:
        time.sleep(0.002)
    return set(filter(_is_missed, threads))


def gained_since(before: set[Resource]) -> list[Resource]:
    """The resources that make a fork unsafe, the most telling first."""
    gained = everything() - before
    threads = {resource for resource in gained if resource.kind == "task"}
    gained = gained - threads | _threads_that_a_fork_would_miss(threads)
    return sorted(gained, key=lambda each: (not each.is_driver, not each.target, each))


def kill_children(resources: list[Resource]) -> None:
    for resource in resources:
        if resource.kind == "child":
            with contextlib.suppress(OSError):
                os.kill(int(resource.name), signal.SIGKILL)
