"""Puts a plan on an emulated machine, and runs commands there that may never end."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import subprocess

from rig import Rig, proc_files
from suite import PYTHON


@dataclasses.dataclass
class Run:
    status: int | None  # None after a hang
    output: str


@contextlib.contextmanager
def rig_with(files, cards):
    with contextlib.closing(Rig(*cards)) as rig:
        rig.env["SUITE_PYTHON"] = PYTHON
        for name, text in files.items():
            rig.write(name, text)
        yield rig


def processes_of(leader):
    """The members of a session, and those of their descendants that have left it."""
    found, parents = set(), {}
    for stat in proc_files("stat"):
        with contextlib.suppress(OSError):
            _, parent, _, session, *_ = stat.read_text().rpartition(")")[2].split()
            parents[int(stat.parent.name)] = int(parent)
            if int(session) == leader:
                found.add(int(stat.parent.name))
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def run(rig, command, limit, env=None):
    """The output goes to a file, since a stray child would keep a pipe open."""
    log = rig.folder / "output"
    with log.open("wb") as file:
        process = rig.start(command, env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(limit)
        return Run(process.returncode, log.read_text(errors="replace"))
    finally:
        if process.poll() is None:
            for pid in processes_of(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()
