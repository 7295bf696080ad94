#!/usr/bin/env python3
"""The figures of docs/performance.md that need no GPU. Run `make bench` on an idle machine."""

from __future__ import annotations

import contextlib
import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/emulator"))

from machine import Card
from rig import BUILD, GPUGATE, ROOT, Actor, Rig, wait_for

PYTEST = [sys.executable, "-m", "pytest", "-q", "-n", "2", "-p", "no:cacheprovider"]


def output_of(rig: Any, command: Sequence[object]) -> str:
    result = rig.finish(rig.start(command), patience=1800)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")
    return str(result.stdout)


def seconds_for(rig: Any, command: Sequence[object]) -> float:
    began = time.monotonic()
    output_of(rig, command)
    return time.monotonic() - began


def replay(rig: Any) -> None:
    for trace in sorted(ROOT.glob("tests/traces/*.jsonl")):
        for options in ([], ["--history"]):
            result = json.loads(rig.gpugate("simulate", "--json", *options, trace).stdout)
            print(
                f"{trace.name}, {'with' if options else 'no'} history: "
                f"{result['wall_ms'] / 1000:.1f} s, {result['reruns']} reruns "
                f"(lower bound {result['lower_bound_ms'] / 1000:.1f} s)"
            )


def calls(rig: Any) -> None:
    program = BUILD / "tests/overhead"
    allocating = [program, BUILD / "tests/instant/libamdhip64.so"]
    added = int(output_of(rig, rig.gated(allocating, "--vram", "4G"))) - int(
        output_of(rig, allocating)
    )
    print(f"added to an allocation and its free, inside a grant: {added} ns")
    print(f"round trip to the daemon: {int(output_of(rig, [program])) / 1000:.0f} us")


def wake_up(rig: Any) -> None:
    """Two programs take turns with 14 GiB, which the card gives back 10 ms after each free."""
    actors = [rig.actor("--vram", "1M") for _ in range(2)]
    rig.card.free_lag = 0.01
    delays = []
    for _ in range(500):
        for actor in actors:
            actor.send("linear 14336")
        first = Actor.first_to_answer(actors)
        for actor in (first, actors[actors[0] is first]):
            actor.answer()
            delays.append(rig.card.taken_at - rig.card.freed_at)
            actor.do("free")
    rig.card.free_lag = 0
    for actor in actors:
        actor.finish()
    delays = delays[1:]
    print(
        f"from the device showing a free to the waiter's allocation: median "
        f"{statistics.median(delays) * 1000:.1f} ms, "
        f"99th percentile {statistics.quantiles(delays, n=100)[98] * 1000:.1f} ms"
    )


def write_suite(rig: Any, count: int, body: str) -> None:
    head = f"import pytest, time, torch\n@pytest.mark.parametrize('case', range({count}))"
    rig.write("test_suite.py", f"{head}\ndef test_it(case):\n    {body}\n")


def suite_overhead(rig: Any) -> None:
    write_suite(rig, 300, "memory = torch.empty(0.25); time.sleep(0.1)")
    bare, gated = seconds_for(rig, PYTEST), seconds_for(rig, rig.gated(PYTEST))
    print(f"300 tests of 0.1 s that never wait: {bare:.1f} s bare, {gated / bare - 1:+.1%} gated")


TRITON_SUITE = """
import time, pytest, triton, triton.language as tl
from triton_driver import Pointer

def time_it(launch, quantiles):
    launch()
    time.sleep(0.01)
    return [1.0]

@triton.jit
def kernel(X, CASE: tl.constexpr, TILE: tl.constexpr):
    places = X + tl.arange(0, TILE)
    tl.store(places, tl.exp(tl.load(places)) + CASE)

@pytest.mark.parametrize("case", range(300))
def test_it(case):
    time.sleep(0.1)
    kernel[(1,)](Pointer(), case, 8)
    if case % 30 == 0:
        configs = [triton.Config({"TILE": 16 << n}) for n in range(10)]
        triton.autotune(configs, [], do_bench=time_it)(kernel)[(1,)](Pointer(), case)
"""


def warm_cache(rig: Any) -> None:
    rig.write("test_triton.py", TRITON_SUITE)
    shutil.copy(ROOT / "tests/emulator/triton_driver.py", rig.work)
    rig.env |= {"TRITON_CACHE_DIR": str(rig.work / "triton"), "COMPILES": "/dev/null"}
    command = [BUILD / "triton-3.6.0/bin/python", *PYTEST[1:], "test_triton.py"]
    times: dict[bool, list[float]] = {True: [], False: []}
    output_of(rig, rig.gated(command))
    for _ in range(12):
        times[True].append(seconds_for(rig, rig.gated(command)))
        options = ["--no-compile-ahead"]
        other_project = ["env", "GPUGATE_PROJECT=other", *rig.gated(command, *options)]
        times[False].append(seconds_for(rig, other_project))
    on, off = statistics.median(times[True]), statistics.median(times[False])
    print(f"400 kernels in a warm cache: {off:.1f} s, {on / off - 1:+.1%} with compile workers")
    (rig.work / "test_triton.py").unlink()


def scaling(rig: Any) -> None:
    for count in (10_000, 100_000):
        write_suite(rig, count, "pass")
        each_ms = seconds_for(rig, rig.gated(PYTEST)) / count * 1000
        print(f"{count} empty tests, gated: {each_ms:.2f} ms each")


def write_jobs(rig: Any, count: int, **fields: object) -> list[object]:
    lines = (json.dumps({"name": f"job {i}", **fields}, default=str) for i in range(count))
    return [GPUGATE, "submit", "--wait", rig.write("jobs.jsonl", "\n".join(lines))]


def compiles_overlap(_: Any) -> None:
    with contextlib.closing(Rig(Card(context=0), cpu_slots=16).start_daemon()) as rig:
        for declared in ({}, {"vram": "16G"}):
            run = rig.program("linear 16384", "sleep 500")
            seconds = seconds_for(
                rig, write_jobs(rig, 16, compile=["sleep", "5"], run=run, **declared)
            )
            print(f"16 jobs of 5 s and then 16 GiB for 0.5 s, {declared}: {seconds:.1f} s")


def seconds_on_cards(cards: int, tests: int) -> float:
    with contextlib.closing(Rig(*(Card() for _ in range(cards))).start_daemon()) as rig:
        write_suite(rig, tests, "memory = torch.empty(10); time.sleep(1)")
        return seconds_for(rig, rig.gated([*PYTEST, "-n", str(4 * cards)]))


def more_cards(_: Any) -> None:
    for tests in (192, 384):
        one, four = seconds_on_cards(1, tests), seconds_on_cards(4, tests)
        print(
            f"{tests} tests of 10 GiB for 1 s: {one:.1f} s on one card, "
            f"{four:.1f} s on four ({one / four:.2f} times as fast)"
        )


def shards(rig: Any) -> None:
    trace = ROOT / "tests/traces/liger.jsonl"
    print(rig.gpugate("simulate", "--shards=4", "--history", trace).stdout, end="")


def dispatch(rig: Any) -> None:
    xargs = ["sh", "-c", f"seq 1000 | xargs -P {rig.status()['cpu']['slots']} -n 1 true"]
    commands = (xargs, write_jobs(rig, 1000, run=["true"]))
    rounds = [[seconds_for(rig, command) for command in commands] for _ in range(9)]
    bare, gated = map(statistics.median, zip(*rounds))
    print(f"1000 empty jobs: {gated:.2f} s, {gated / bare:.2f} times xargs's {bare:.2f} s")
    for count in (10_000, 100_000):
        each_ms = seconds_for(rig, write_jobs(rig, count, run=["true"])) / count * 1000
        print(f"{count} empty jobs: {each_ms:.2f} ms each")


def crowd(rig: Any) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    command = rig.gated(["cat"], "--vram", "48M")
    clients = [
        rig.start(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for _ in range(1000)
    ]
    wait_for(lambda: len(rig.status()["lanes"]) == 1000)
    times_ms = [seconds_for(rig, [GPUGATE, "status"]) * 1000 for _ in range(100)]
    print(
        f"status, with 1000 commands of which {rig.waiting()} wait: "
        f"median {statistics.median(times_ms):.0f} ms, at most {max(times_ms):.0f} ms"
    )
    for client in clients:
        client.stdin.close()
    for client in clients:
        client.wait()


def page(rig: Any) -> None:
    if not shutil.which("chromium"):
        return
    write_suite(rig, 20_000, "memory = torch.empty(0.25)")
    output_of(rig, rig.gated(PYTEST))
    path = rig.work / "report.html"
    written = seconds_for(rig, [GPUGATE, "report", "--html", path])
    path.write_text(
        path.read_text() + "<script>document.title = `at ${performance.now()}`</script>"
    )
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--dump-dom",
    ]
    opened_ms = float(output_of(rig, [*browser, path]).partition("<title>at ")[2].partition("<")[0])
    print(
        f"the page for 20,000 tests: written in {written:.1f} s, "
        f"drawn {opened_ms / 1000:.2f} s after it began to load"
    )


def idle_daemon(rig: Any) -> None:
    """After all that has gone before. The vendor's library is in the sampler, its child."""
    process = Path(f"/proc/{rig.status()['daemon']['pid']}")

    def cpu_ns() -> int:
        return int((process / "schedstat").read_text().split()[0])

    time.sleep(3)
    before_ns = cpu_ns()
    time.sleep(10)
    resident_kib = int((process / "status").read_text().partition("VmRSS:")[2].split()[0])
    print(f"idle daemon: {resident_kib / 1024:.1f} MiB, {cpu_ns() - before_ns} ns of CPU in 10 s")


MEASURES = (
    replay,
    shards,
    calls,
    wake_up,
    suite_overhead,
    warm_cache,
    scaling,
    compiles_overlap,
    more_cards,
    dispatch,
    crowd,
    page,
    idle_daemon,
)


def main() -> None:
    """The arguments, if there are any, name the measures to take."""
    with contextlib.closing(Rig(Card(context=0)).start_daemon()) as rig:
        for measure in MEASURES:
            if measure.__name__ in sys.argv or len(sys.argv) == 1:
                measure(rig)
                sys.stdout.flush()


if __name__ == "__main__":
    main()
