"""The machine that bench_gpu.py runs on: its processes, their memory, and its GPU."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Container, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

PR_SET_CHILD_SUBREAPER = 36
SIGTERM_GRACE_S = 5
HOST_SAMPLE_S = 0.5


def output_of(*command: str | Path, env: dict[str, str] | None = None) -> str:
    """Returns what a command prints, or nothing if the command is missing or fails."""
    try:
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return result.stdout.strip() if result.returncode == 0 else ""


def children(parents: Container[int]) -> set[int]:
    found = set()
    for stat in map(Path, glob.glob("/proc/[0-9]*/stat")):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) in parents:
                found.add(int(stat.parent.name))
    return found


def adopt_orphans() -> None:
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) != 0:
        sys.exit("cannot adopt the processes that a run leaves behind")


def end_descendants(spared: int | None = None) -> None:
    """The script is a subreaper, so daemons and orphans become its children and end here too."""
    deadline = time.monotonic() + SIGTERM_GRACE_S
    warned: set[int] = set()
    while pids := children({os.getpid()}) - {spared}:
        for pid in pids:
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
            elif pid not in warned:
                os.kill(pid, signal.SIGTERM)
                warned.add(pid)
            os.waitpid(pid, os.WNOHANG)
        time.sleep(0.01)


def host_memory_gib(spared: int | None) -> float:
    """The proportional set size of all descendants, in which a shared page counts once."""
    kib = 0
    pids = {os.getpid()}
    while pids := children(pids) - {spared}:
        for pid in pids:
            with contextlib.suppress(OSError):
                rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
                kib += sum(map(int, re.findall(r"^Pss: +(\d+)", rollup, re.M)))
    return round(kib / 2**20, 2)


@contextlib.contextmanager
def sampling_host_memory(samples: list[float], spared: int | None) -> Iterator[None]:
    done = threading.Event()

    def sample() -> None:
        while not done.wait(HOST_SAMPLE_S):
            samples.append(host_memory_gib(spared))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def time_command(
    command: list[str], env: dict[str, str], log: Path, limit: float
) -> tuple[float, int | None]:
    """Returns the seconds and the exit status, which is None if the limit passed first."""
    with log.open("w") as output:
        began = time.monotonic()
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    while process.returncode is None and time.monotonic() - began < limit:
        pid, status = os.waitpid(-1, os.WNOHANG)  # reaps orphans too, as init would
        if pid == process.pid:
            process.returncode = os.waitstatus_to_exitcode(status)
        elif pid == 0:
            time.sleep(0.01)
    return time.monotonic() - began, process.returncode


class Ballast:
    """The process that holds all but `free_gib` of the GPU. No process is left while it is off."""

    def __init__(self, free_gib: float) -> None:
        self.command = [sys.executable, str(ROOT / "tests/suites/ballast.py"), str(free_gib)]
        self.process: subprocess.Popen[str] | None = None

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    def has_died(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def switch(self, on: bool) -> None:
        if self.process and (not on or self.has_died()):
            self.process.kill()
            self.process.communicate()
            self.process = None
        if on and not self.process:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
            answer = self.process.stdout.readline() if self.process.stdout else ""
            if not answer.startswith("ready"):
                sys.exit("the ballast did not start")
            if "no ballast" in answer:
                self.switch(False)


def nvidia_smi(fields: str) -> list[str]:
    return ["nvidia-smi", "--id=0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]


@contextlib.contextmanager
def sampling(path: Path) -> Iterator[None]:
    """Every kind of run is sampled, though only gated ones use the samples, so all pay alike."""
    if not shutil.which("nvidia-smi"):
        yield
        return
    command = [*nvidia_smi("timestamp,memory.used,memory.reserved"), "--loop-ms=20"]
    with path.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            yield
        finally:
            process.terminate()
