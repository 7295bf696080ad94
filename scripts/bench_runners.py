#!/usr/bin/env python3
"""Times 48 tests of 1 to 12 GiB under ctest, lit, meson and gtest, with 24 GiB and 16 jobs.

For each runner: bare, where tests must fail; gated with no history; and gated with history, in
turns. All four start the same program, tests/programs/gtest_cases.cc. lit and meson are taken from
the folder that RUNNER_TOOLS names, or else from beside this Python.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests/emulator"), str(ROOT / "tests/e2e")]

from rig import BUILD, GPUGATE, Rig  # noqa: E402
from runner_suites import LOAD, RUNNERS, TOOLS  # noqa: E402


@contextlib.contextmanager
def emulated_gpu() -> Iterator[tuple[Path, dict[str, str]]]:
    """Yields the program, and the environment in which it finds the GPU."""
    with contextlib.closing(Rig().start_daemon()) as rig:
        yield BUILD / "tests/amd/gtest-cases", rig.env


@contextlib.contextmanager
def real_gpu(folder: Path, gtest: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    program = folder / "gtest-cases"
    source = ["-x", "cu", str(ROOT / "tests/programs/gtest_cases.cc")]
    library = [f"-I{gtest}/include", f"-L{gtest}/lib", "-lgtest"]
    subprocess.run(["nvcc", *source, *library, "-o", program], check=True)
    ballast = [sys.executable, str(ROOT / "tests/suites/ballast.py"), "24"]
    with subprocess.Popen(ballast, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline().startswith(b"ready")):
                raise SystemExit("the ballast could not take its memory")
            yield program, {**os.environ, "GPUGATE_STATE_DIR": str(folder / "state")}
        finally:
            process.kill()


def time_gated(suite: Any) -> float:
    began = time.monotonic()
    result = suite.gated()
    seconds = time.monotonic() - began
    if result.returncode or len(suite.cases()) != len(LOAD):
        raise SystemExit(f"a gated run failed:\n{result.stdout}{result.stderr}")
    return seconds


def count_bare_failures(suite: Any) -> int:
    result = suite.bare()
    count: int = (result.stdout + result.stderr).count("hipErrorOutOfMemory")
    if not result.returncode or not count:
        raise SystemExit(f"the load did not run out of memory without the gate:\n{result.stdout}")
    return len(suite.failed()) if suite.junit.exists() else count


def measure(folder: Path, program: Path, environment: dict[str, str], repeats: int) -> None:
    suites, rows = {}, {}
    for name, kind in RUNNERS.items():
        (folder / name).mkdir()
        own = {"PATH": f"{TOOLS}:{environment['PATH']}", "GPUGATE_PROJECT": name}
        run = functools.partial(
            subprocess.run, cwd=folder / name, env=environment | own, capture_output=True, text=True
        )
        suite = suites[name] = kind(folder / name, program, GPUGATE, run).write(LOAD)
        failures, seconds = count_bare_failures(suite), time_gated(suite)
        rows[name] = f"{failures} | {seconds:.1f} s, {suite.report()['totals']['reruns']} reruns"
    times: dict[str, list[float]] = {name: [] for name in suites}
    for _ in range(repeats):
        for name, suite in suites.items():
            times[name].append(time_gated(suite))
    print("| Runner | Failed bare | No history | With history | Against ctest |")
    for name, each in times.items():
        median = statistics.median(each)
        ratio = median / statistics.median(times["ctest"])
        spread = f"{median:.1f} s ({min(each):.1f} to {max(each):.1f})"
        print(f"| {name} | {rows[name]} | {spread} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of the runs with history")
    parser.add_argument(
        "--nvidia",
        type=Path,
        metavar="PREFIX",
        help="use the real GPU, and build the program with nvcc and the GoogleTest in PREFIX",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with real_gpu(folder, arguments.nvidia) if arguments.nvidia else emulated_gpu() as gpu:
            measure(folder, *gpu, arguments.repeats)


if __name__ == "__main__":
    main()
