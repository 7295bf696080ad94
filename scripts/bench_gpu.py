#!/usr/bin/env python3
"""Times a pytest suite on a machine with one real GPU, bare and gated, side by side.

    scripts/bench_gpu.py --runs roomy,bare16,gated,history -- tests/suites/test_heavy.py
    scripts/bench_gpu.py --runs gated,history --gpugate old=PATH --gpugate new=PATH -- tests/

Everything after `--` goes to pytest, which needs pytest-xdist. The kinds of run are:

    roomy     the whole GPU, no gate, PyTorch's cache emptied between tests: memory is no limit
    ample     the whole GPU, gated: what the gate costs when nothing has to wait
    bareN     --free GiB left on the GPU, no gate, `-n N`
    serial    the same with no workers
    collect   no gate, and `--collect-only`: the least that starting and exiting can take
    gated     --free GiB left, gated, no history
    history   the same, with the history that the same build's latest `gated` run left

With `+kept`, as in `roomy+kept`, a run has the compile caches that the run before it left.

Untimed runs first warm the file and bytecode caches. Each repeat then makes one run of each kind
and build, and starts one place further down the list than the repeat before. Every other run has
empty compile caches. Each starts its own daemon, and meets no process of an earlier run.

Each run prints a line of JSON, and a table follows at the end. `differ` counts the tests whose
outcome is not the one that they had in the first run. `use` has the GPU's peak and mean use in
GiB, by `gpugate report` and by nvidia-smi. `waiting` is the queue's share of the tests' time.
`outside` is the seconds before the first test and after the last, and `replaced_in` the median and
the longest time from a worker's retirement until its successor is ready. A run that was killed,
broke, or left tests out has a `problem` and no time, and makes the script exit with 1.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import re
import shutil
import signal
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bench_machine import (
    ROOT,
    Ballast,
    adopt_orphans,
    end_descendants,
    nvidia_smi,
    output_of,
    sampling,
    sampling_host_memory,
    time_command,
)

GATED = ("ample", "gated", "history")
WHOLE_GPU = ("roomy", "ample")
IN_ONE_PROCESS = ("serial", "collect")
COMPILE_CACHES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "CUDA_CACHE_PATH",
)
DROPPED_VARIABLES = ("PYTHONDONTWRITEBYTECODE", "GPUGATE_SOCKET", "GPUGATE_DISABLE")
REPLACED_IN = r"successor was ready after ([\d.]+) s, or at most ([\d.]+) s"

EMPTY_CACHES = """
import pytest, torch

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol():
    yield
    torch.cuda.empty_cache()
"""


@dataclasses.dataclass(frozen=True)
class Variant:
    """One row of the table."""

    kind: str
    build: str = ""  # the label of a gpugate build; empty for a run with no gate
    caches: str = ""  # or "+kept"

    def __str__(self) -> str:
        return self.kind + self.caches + (f"-{self.build}" if self.build else "")


@dataclasses.dataclass
class Result:
    variant: Variant
    repeat: int  # from 1; 0 for an untimed run
    seconds: float
    status: int | None  # None if the run was killed at the limit
    outcomes: dict[str, str]
    problem: str = ""
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    def count(self, outcome: str) -> int:
        return Counter(self.outcomes.values())[outcome]


def compare_use(report: dict[str, Any], samples: Path) -> dict[str, list[float]]:
    """What nvidia-smi calls reserved is no room either, so gpugate counts it as used."""
    text = samples.read_text() if samples.exists() else ""
    used = []
    for when, *mib in re.findall(r"^([\d/]+ [\d:]+\.\d+), (\d+), (\d+)\n", text, re.M):
        at_ms = datetime.strptime(when, "%Y/%m/%d %H:%M:%S.%f").timestamp() * 1000
        if 0 <= at_ms - report["began"] <= report["wall_ms"]:
            used.append(sum(map(int, mib)) / 1024)
    use = {}
    for gpu in report["cards"][:1]:
        use["report"] = [round(gpu[f"{kind}_used_bytes"] / 2**30, 2) for kind in ("peak", "mean")]
    if used:
        use["nvidia-smi"] = [round(max(used), 2), round(statistics.fmean(used), 2)]
    return use


def span_of_tests(report: dict[str, Any]) -> float:
    began = min((test["at_ms"] for test in report["tests"]), default=0)
    ended = max((test["at_ms"] + test["wall_ms"] for test in report["tests"]), default=0)
    return float(ended - began) / 1000


def read_outcomes(junit: Path) -> dict[str, str]:
    try:
        cases = ElementTree.parse(junit).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return {}
    outcomes = {}
    for case in cases:
        name = f"{case.get('classname')}::{case.get('name')}"
        tags = {child.tag for child in case}
        if case.find("error[@message='collection failure']") is not None:
            outcomes[name] = "uncollected"
        elif tags & {"failure", "error"}:
            outcomes[name] = "failed"
        else:
            outcomes[name] = "skipped" if "skipped" in tags else "passed"
    return outcomes


def find_problem(result: Result) -> str:
    """Says why a run's time means nothing. Tests that fail are a result, not a problem."""
    if result.status is None:
        return "killed at the limit"
    if result.count("uncollected"):
        return "collection failed"
    if result.status != (1 if result.count("failed") else 0):
        return f"exit status {result.status}"
    if not result.outcomes and result.variant.kind != "collect":
        return "no test ran"
    if result.variant.build and not result.details.get("tasks"):
        return "no test reached the gate"
    return ""


def describe_build(program: str) -> str:
    """The commit is known only for a program in the build folder of a git checkout."""
    version = output_of(program, "--version") or sys.exit(f"cannot run {program}")
    checkout = Path(program).parent.parent.parent
    if (checkout / ".git").exists() and (
        commit := output_of("git", "-C", checkout, "describe", "--always", "--dirty", "--exclude=*")
    ):
        return f"{version} at {commit}"
    return version


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.builds: dict[str, str] = options.builds
        self.variants = [
            Variant(kind, build, plus + kept)
            for kind, plus, kept in (run.partition("+") for run in options.runs)
            for build in (self.builds if kind in GATED else [""])
        ]
        self.folder: Path = options.keep.resolve() / options.name
        self.caches = self.folder / "caches"  # Triton's cannot be moved
        self.ballast = Ballast(options.free)
        self.has_full_caches = False
        self.results: list[Result] = []
        gpu = output_of(*nvidia_smi("name,driver_version")).replace(", ", ", driver ")
        gated = [build for build in self.builds if any(v.build == build for v in self.variants)]
        self.setup: dict[str, Any] = {
            "gpu": gpu or "unknown GPU",
            "cores": len(os.sched_getaffinity(0)),
            "boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            "builds": {build: describe_build(self.builds[build]) for build in gated},
            **{key: vars(options)[key] for key in ("runs", "free", "workers", "pytest")},
        }

    def save(self) -> None:
        results = [dataclasses.asdict(result) for result in self.results]
        document = json.dumps({"setup": self.setup, "results": results})
        (self.folder / "results.json").write_text(document)

    def load(self) -> None:
        path = self.folder / "results.json"
        if not path.exists():
            sys.exit(f"there is nothing to resume in {self.folder}")
        saved = json.loads(path.read_text())
        if changed := [key for key in self.setup if saved["setup"][key] != self.setup[key]]:
            sys.exit(f"cannot resume, because these have changed: {', '.join(changed)}")
        for fields in saved["results"]:
            self.results.append(Result(**fields | {"variant": Variant(**fields["variant"])}))

    def command(self, variant: Variant, kept: Path) -> list[str]:
        workers = "0" if variant.kind in IN_ONE_PROCESS else variant.kind.partition("bare")[2]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
        command += ["-n", workers or str(self.options.workers), f"--junitxml={kept}/junit.xml"]
        if variant.kind == "roomy":
            command += ["-p", "empty_caches"]
        if variant.kind == "collect":
            command += ["--collect-only"]
        if variant.build:
            files = ["--trace", f"{kept}/trace.jsonl", "--summary", f"{kept}/summary.json"]
            command = [self.builds[variant.build], "run", *files, "--", *command]
        return [*command, *self.options.pytest]

    def environment(self, kept: Path, scratch: Path) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name not in DROPPED_VARIABLES}
        if not env.get("PYTHONPYCACHEPREFIX"):
            env["PYTHONPYCACHEPREFIX"] = str(self.folder.parent / "pycache")
        for folder in (*(self.caches / name for name in COMPILE_CACHES), scratch / "TMPDIR"):
            folder.mkdir(parents=True, exist_ok=True)
            env[folder.name] = str(folder)
        (scratch / "empty_caches.py").write_text(EMPTY_CACHES)
        return env | {
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(scratch)))),
            "GPUGATE_STATE_DIR": str(kept / "state"),
        }

    def kept_folder(self, variant: Variant, repeat: int) -> Path:
        return self.folder / f"{repeat}-{variant}"

    def learned_state(self, build: str) -> Path:
        """The state folder of the build's latest sound `gated` run, which is made if need be."""
        gated = Variant("gated", build)
        sound = [r for r in self.results if r.variant == gated and not r.problem]
        latest = sound[-1] if sound else self.run_untimed(gated)
        return self.kept_folder(gated, latest.repeat) / "state"

    def gated_details(self, result: Result, kept: Path, env: dict[str, str]) -> dict[str, Any]:
        details: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError):
            summary = json.loads((kept / "summary.json").read_text())
            keys = ("tasks", "waited_ms", "reruns", "work")
            details = {key: summary[key] for key in keys if key in summary}
        program = self.builds[result.variant.build]
        if text := output_of(program, "report", "--json", "--html", f"{kept}/report.html", env=env):
            report = json.loads(text)
            details["use"] = compare_use(report, kept / "samples.csv")
            waited_ms, running_ms = (report["totals"][f"{k}_ms"] for k in ("waited", "running"))
            details["waiting"] = round(waited_ms / max(waited_ms + running_ms, 1), 2)
            details["outside"] = round(result.seconds - span_of_tests(report), 1)
        if times := re.search(REPLACED_IN, (kept / "log").read_text(errors="replace")):
            details["replaced_in"] = [float(each) for each in times.groups()]
        return details

    def run(self, variant: Variant, repeat: int, *arguments: str) -> Result:
        kept = self.kept_folder(variant, repeat)
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        if variant.kind == "history":
            sockets = shutil.ignore_patterns("gpugate.sock*")
            shutil.copytree(self.learned_state(variant.build), kept / "state", ignore=sockets)
        if not variant.caches:
            shutil.rmtree(self.caches, ignore_errors=True)
        elif not self.has_full_caches:
            self.run_untimed(Variant(variant.kind, variant.build))
        self.ballast.switch(variant.kind not in WHOLE_GPU)
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))
            stack.callback(end_descendants, self.ballast.pid)
            env = self.environment(kept, Path(scratch))
            command = [*self.command(variant, kept), *arguments]
            host_gib: list[float] = []
            if self.options.host_memory:
                stack.enter_context(sampling_host_memory(host_gib, self.ballast.pid))
            with sampling(kept / "samples.csv"):
                # This query also keeps the sampler's start-up out of the timing.
                free_mib = output_of(*nvidia_smi("memory.free"))
                seconds, status = time_command(command, env, kept / "log", self.options.limit)
            result = Result(variant, repeat, seconds, status, read_outcomes(kept / "junit.xml"))
            if free_mib.isdigit():
                result.details["free_gib"] = round(int(free_mib) / 1024, 1)
            if host_gib:
                result.details["host_gib"] = max(host_gib)
            if variant.build and status is not None:
                result.details |= self.gated_details(result, kept, env)
        self.has_full_caches = bool(result.outcomes)
        result.problem = "the ballast died" if self.ballast.has_died() else find_problem(result)
        return result

    def give_up(self, result: Result) -> None:
        log = self.kept_folder(result.variant, result.repeat) / "log"
        end = log.read_text(errors="replace")[-3000:]
        sys.exit(f"{end}\nthe untimed run of {result.variant} failed: {result.problem}; see {log}")

    def run_untimed(self, variant: Variant) -> Result:
        result = self.run(variant, 0)
        if result.problem:
            self.give_up(result)
        print(f"warmed up with a whole run of {variant} in {result.seconds:.0f} s", flush=True)
        self.results.append(result)
        return result

    def warm_up(self) -> None:
        """Only a whole run warms the lazy imports, the GPU libraries and the compilers."""
        for build in dict.fromkeys(variant.build for variant in self.variants):
            result = self.run(Variant("ample" if build else "serial", build), 0, "--collect-only")
            if result.status != 0:
                self.give_up(result)
            print(f"collected {build or 'bare'} in {result.seconds:.0f} s", flush=True)
        if self.options.warm_up == "run":
            # A gated run goes furthest into each test, where a bare one may run out of memory.
            first = next((v for v in self.variants if v.build), self.variants[0])
            self.run_untimed(Variant("gated", first.build) if first.kind == "history" else first)

    def problem(self, result: Result) -> str:
        if result.variant.kind == "collect":
            return result.problem
        missing = max(len(other.outcomes) for other in self.results) - len(result.outcomes)
        return result.problem or (f"left out {missing} of the tests" if missing else "")

    def differ(self, result: Result) -> int:
        sound = (r for r in self.results if r.repeat and r.outcomes and not self.problem(r))
        first = next(sound, result)
        return len(first.outcomes.items() - result.outcomes.items()) if result.outcomes else 0

    def print_row(self, result: Result) -> None:
        row: dict[str, Any] = {"repeat": result.repeat, "run": str(result.variant)}
        if problem := self.problem(result):
            row["problem"] = problem
            row["log"] = str(self.kept_folder(result.variant, result.repeat) / "log")
        else:
            row["seconds"] = round(result.seconds, 1)
        row |= Counter(result.outcomes.values())
        print(json.dumps(row | {"differ": self.differ(result)} | result.details), flush=True)

    def measure(self) -> None:
        done = {(result.variant, result.repeat) for result in self.results}
        for repeat in range(1, self.options.repeats + 1):
            start = (repeat - 1) % len(self.variants)
            for variant in self.variants[start:] + self.variants[:start]:
                if (variant, repeat) not in done:
                    result = self.run(variant, repeat)
                    self.results.append(result)
                    self.save()
                    self.print_row(result)

    def table_row(self, variant: Variant) -> list[str]:
        made = [r for r in self.results if r.repeat and r.variant == variant]
        sound = [result for result in made if not self.problem(result)]
        seconds = [result.seconds for result in sound]
        outside = [result.details["outside"] for result in sound if "outside" in result.details]
        return [
            variant.kind + variant.caches,
            variant.build or "-",
            f"{len(sound)} of {len(made)}",
            f"{statistics.median(seconds):.1f} s" if seconds else "-",
            f"{min(seconds):.1f}-{max(seconds):.1f} s" if seconds else "-",
            f"{statistics.median(outside):.1f} s" if outside else "-",
            *(span([r.count(each) for r in sound]) for each in ("passed", "failed", "skipped")),
            span([r.details["reruns"] for r in sound if variant.build]),
            span([self.differ(result) for result in sound]),
        ]

    def print_summary(self) -> None:
        options = self.options
        print(f"\n{options.name}: {self.setup['gpu']}, {self.setup['cores']} cores, ", end="")
        print(f"{options.workers} workers, at most {options.free:g} GiB free under the ballast")
        for build, description in self.setup["builds"].items():
            print(f"{build}: {description}")
        heads = ["Run", "Build", "Timed", "Median", "Range", "Outside"]
        heads += ["Passed", "Failed", "Skipped", "Reruns", "Differ"]
        print_table([heads, *map(self.table_row, self.variants)])


def span(counts: Sequence[int]) -> str:
    return "-".join(map(str, sorted({min(counts), max(counts)}))) if counts else "-"


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    print()
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--runs", default="roomy,bare16,gated,history", help="kinds of run (%(default)s)")
    add("--repeats", type=int, default=3, help="timed runs of each kind (%(default)s)")
    add("--gpugate", action="append", metavar="[LABEL=]PATH", help="a build; give one or several")
    add(
        "--warm-up",
        choices=("run", "collect"),
        default="run",
        help="collect with each build and then make one whole run (the default), or only collect",
    )
    add("--free", type=float, default=24, help="GiB that the ballast leaves (%(default)s)")
    add("--workers", type=int, default=16, help="pytest's -n (%(default)s)")
    add("--limit", type=float, default=600, help="seconds before a run is killed (%(default)s)")
    add("--name", default="suite", help="the table's title, and the folder under --keep")
    add("--keep", type=Path, default=ROOT / "build/bench", help="for logs, traces and reports")
    add("--host-memory", action="store_true", help="sample the peak PSS, which slows the runs")
    add("--resume", action="store_true", help="make only the runs that --keep does not have yet")
    add("pytest", nargs="+", help="pytest's arguments")
    options = parser.parse_args()
    options.runs = list(dict.fromkeys(options.runs.split(",")))
    for kind in options.runs:
        if not re.fullmatch(r"collect|(roomy|ample|serial|gated|history|bare\d+)(\+kept)?", kind):
            parser.error(f"unknown run '{kind}'")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    options.builds = {}
    for text in options.gpugate or [str(ROOT / "build/bin/gpugate")]:
        label, path = text.split("=", 1) if "=" in text else ("gpugate", text)
        if label in options.builds or not re.fullmatch(r"[\w.+-]+", label):
            parser.error("give each build a plain label of its own: --gpugate LABEL=PATH")
        options.builds[label] = os.path.abspath(shutil.which(path) or path)
    return options


def main() -> int:
    bench = Bench(parse_options())
    if bench.options.resume:
        bench.load()
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    bench.folder.mkdir(parents=True, exist_ok=True)
    bench.save()
    try:
        bench.warm_up()
        bench.measure()
    finally:
        end_descendants()
        shutil.rmtree(bench.caches, ignore_errors=True)
        if any(result.repeat for result in bench.results):
            bench.print_summary()
    return int(any(bench.problem(result) for result in bench.results if result.repeat))


if __name__ == "__main__":
    sys.exit(main())
