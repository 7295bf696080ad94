#!/usr/bin/env python3
"""Times pytest suites on a real GPU, bare and gated, side by side.

    scripts/bench_gpu.py --runs roomy,bare16,gated,history -- tests/suites/test_heavy.py

Everything after `--` goes to pytest. Each run starts with an empty compile cache. The runs are:

    roomy     the whole card, no gate, caches emptied between tests: memory is no limit
    ample     the whole card, gated: what the gate costs when nothing has to wait
    bareN     --free GiB left on the card, no gate, `-n N`
    serial    the same with no workers
    gated     --free GiB left, gated, no history
    history   the same again, with the history that the run before it left

`differ` counts the tests whose outcome is not the one that they had in the first run.
For a gated run, `use` has the card's peak and mean use in GiB: by `gpugate report`, and by
nvidia-smi over the same time. The report's page is kept beside the logs.
It needs PyTorch, which holds the ballast, and pytest-xdist.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]

GATED = ("ample", "gated", "history")

EMPTY_CACHES = """
import pytest, torch

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol():
    yield
    torch.cuda.empty_cache()
"""


@contextlib.contextmanager
def ballast(free_gib: float) -> Iterator[None]:
    probe = f"import sys, torch; sys.exit(torch.cuda.mem_get_info()[0] > {free_gib + 1} * 2**30)"
    if subprocess.call([sys.executable, "-c", probe]) == 0:  # the card is no larger as it is
        yield
        return
    command = [sys.executable, str(ROOT / "tests/suites/ballast.py"), str(free_gib)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (process.stdout and process.stdout.readline().startswith("ready")):
                sys.exit("the ballast did not start")
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def sampling(path: Path) -> Iterator[None]:
    if not shutil.which("nvidia-smi"):
        yield
        return
    query = ["--query-gpu=timestamp,memory.used,memory.reserved", "--format=csv,noheader,nounits"]
    with path.open("w") as file:
        process = subprocess.Popen(["nvidia-smi", "--id=0", *query, "--loop-ms=20"], stdout=file)
        try:
            yield
        finally:
            process.terminate()
            process.wait()


def compare_use(report: dict[str, Any], samples: Path) -> dict[str, list[float]]:
    """What nvidia-smi calls reserved is no room either, so gpugate counts it as used."""
    used = []
    for line in samples.read_text().splitlines()[:-1] if samples.exists() else ():
        when, *mib = line.split(", ")
        at_ms = datetime.strptime(when, "%Y/%m/%d %H:%M:%S.%f").timestamp() * 1000
        if 0 <= at_ms - report["began"] <= report["wall_ms"]:
            used.append(sum(map(int, mib)) / 1024)
    card = report["cards"][0]
    return {
        "report": [round(card[f"{kind}_used_bytes"] / 2**30, 2) for kind in ("peak", "mean")],
        "nvidia-smi": [round(kind(used or [0]), 2) for kind in (max, statistics.fmean)],
    }


def end_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def read_outcomes(report: Path) -> dict[str, str]:
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        kinds = {child.tag for child in case}
        outcome = "skipped" if "skipped" in kinds else "passed"
        name = f"{case.get('classname')}::{case.get('name')}"
        outcomes[name] = "failed" if kinds & {"failure", "error"} else outcome
    return outcomes


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.reference: dict[str, str] | None = None
        self.count = 0
        (scratch / "empty_caches.py").write_text(EMPTY_CACHES)

    def command(self, run: str, kept: Path) -> list[str]:
        workers = {"serial": "0"}.get(run) or run.partition("bare")[2] or str(self.options.workers)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
        command += ["-n", workers, f"--junitxml={kept}.xml", *self.options.pytest]
        if run == "roomy":
            command += ["-p", "empty_caches"]
        if run in GATED:
            return [self.options.gpugate, "run", "--trace", f"{kept}.jsonl", "--", *command]
        return command

    def measure(self, run: str) -> None:
        self.count += 1
        folder = self.scratch / str(self.count)
        path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(self.scratch))))
        environment = os.environ | {
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": path,
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            # A daemon of its own, so that each gated run pays for starting one.
            "GPUGATE_STATE_DIR": str(folder / "state"),
        }
        if run == "history":
            earlier = max(
                self.options.keep.glob(f"{self.options.name}-*.jsonl"), key=os.path.getmtime
            )
            importing = [self.options.gpugate, "history", "import", str(earlier)]
            subprocess.run(importing, env=environment, check=True, stdout=subprocess.DEVNULL)
        kept = self.options.keep / f"{self.options.name}-{self.count}-{run}"
        log = Path(f"{kept}.log")
        began = time.monotonic()
        with log.open("w") as output, sampling(Path(f"{kept}.csv")):
            process = subprocess.Popen(
                self.command(run, kept),
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            with contextlib.suppress(subprocess.TimeoutExpired), contextlib.ExitStack() as stack:
                stack.callback(end_group, process)  # a survivor would spoil every later figure
                process.wait(self.options.limit)
            seconds = time.monotonic() - began
        self.report(run, seconds, read_outcomes(Path(f"{kept}.xml")), log)
        asking = [self.options.gpugate, "report", "--json", "--html", f"{kept}.html"]
        if run in GATED and (
            told := subprocess.run(asking, env=environment, stdout=subprocess.PIPE).stdout
        ):
            print(
                json.dumps({"use": compare_use(json.loads(told), Path(f"{kept}.csv"))}), flush=True
            )

    def report(self, run: str, seconds: float, outcomes: dict[str, str], log: Path) -> None:
        row: dict[str, object] = {"suite": self.options.name, "run": run}
        row |= {"seconds": round(seconds, 1), **Counter(outcomes.values())}
        if self.reference is not None:
            row["differ"] = len(set(self.reference.items()) - set(outcomes.items()))
        elif outcomes:
            self.reference = outcomes
        row["gpugate"] = re.findall(r"^gpugate: (.*)", log.read_text(errors="replace"), re.M)[-4:]
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", default="roomy,bare16,gated,history")
    parser.add_argument("--free", type=float, default=24, help="GiB that the ballast leaves")
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--limit", type=float, default=600, help="seconds before a run is killed")
    parser.add_argument("--name", default="suite")
    parser.add_argument(
        "--keep", type=Path, default=ROOT / "build/bench", help="for logs and traces"
    )
    parser.add_argument("--gpugate", default=str(ROOT / "build/bin/gpugate"))
    parser.add_argument("pytest", nargs="+")
    options = parser.parse_args()
    runs = options.runs.split(",")
    for run in runs:
        if not re.fullmatch(r"roomy|ample|serial|gated|history|bare\d+", run):
            parser.error(f"unknown run '{run}'")
    options.keep = options.keep.resolve()
    options.keep.mkdir(parents=True, exist_ok=True)
    unballasted = [run for run in runs if run in ("roomy", "ample")]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for run in unballasted:
            bench.measure(run)
        with ballast(options.free) if len(unballasted) < len(runs) else contextlib.nullcontext():
            for run in runs:
                if run not in unballasted:
                    bench.measure(run)


if __name__ == "__main__":
    main()
