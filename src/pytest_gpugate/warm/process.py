"""The settings of the process as a whole, by the names that the summary gives them."""

from __future__ import annotations

import logging
import os
import resource
import signal
import sys
import tempfile
import warnings
from collections.abc import Container, Iterator
from pathlib import Path

from . import frameworks

# The loader, the C library, the interpreter, tempfile and coverage.py read these once.
_START_VARIABLES = (
    *("LD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "TZ", "ASAN_", "PYTHON", "TMP", "TEMP"),
    *("COVERAGE_PROCESS_", "COV_CORE_"),
)
_SIGNALS = [
    getattr(signal, f"SIG{n}")
    for n in ["HUP", "INT", "TERM", "ALRM", "CHLD", "PIPE", "USR1", "USR2"]
]

Settings = dict[str, object]


def _folder_and_umask() -> Settings:
    status = Path("/proc/self/status").read_bytes().splitlines()
    return {
        "the working folder": os.readlink("/proc/self/cwd"),
        "the umask": [line for line in status if line.startswith(b"Umask")],
    }


def start_conditions() -> Settings:
    """What a process takes from the one that starts it, and cannot be given later."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_START_VARIABLES) and name != "PYTHONPATH"  # xdist sets sys.path
    }
    limits = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    return {
        **variables,
        **_folder_and_umask(),
        "a resource limit": [resource.getrlimit(limit) for limit in limits],
        "the CPU affinity": os.sched_getaffinity(0),
        "the priority": os.getpriority(os.PRIO_PROCESS, 0),
    }


def contested_settings(unfinished: Container[str] = ()) -> Settings:
    """What pytest or the suite may set too, so that it matters whether a library comes first."""
    context = getattr(sys.modules.get("multiprocessing.context"), "_default_context", None)
    return {
        **_folder_and_umask(),
        **frameworks.switches(unfinished),
        "a standard stream": [id(stream) for stream in (sys.stdin, sys.stdout, sys.stderr)],
        "a signal handler": [signal.getsignal(number) for number in _SIGNALS],
        "the root logger": (logging.root.level, list(logging.root.handlers)),
        "how warnings are shown": warnings.showwarning,
        "the temporary folder": tempfile.gettempdir(),
        "multiprocessing's start method": getattr(context, "_actual_context", None),
    }


def differences(one: Settings, other: Settings) -> Iterator[str]:
    return (name for name in one | other if one.get(name) != other.get(name))
