"""scripts/bench_gpu.py, on an emulated GPU."""

import json
import os
import shlex
import sys

import pytest
from rig import GPUGATE, ROOT, is_alive
from suite import notes, write_suite

pytestmark = pytest.mark.slow

# Stands in for pytest, which takes half a second to start. `python -m pytest` finds this first.
STAND_IN = """
import json, os, pathlib, subprocess, sys, time, torch

if "--collect-only" in sys.argv:
    sys.exit()
NOTES = pathlib.Path("notes")
NOTES.touch()
earlier = [json.loads(line) for line in NOTES.read_text().splitlines()]

def note(seen):
    with NOTES.open("a") as file:
        print(json.dumps(seen), file=file)

def finish(status, *results):
    cases = "".join(f'<testcase name="t{i}">{xml}</testcase>' for i, xml in enumerate(results))
    junit = next(word for word in sys.argv if word.startswith("--junitxml="))
    pathlib.Path(junit.partition("=")[2]).write_text(f"<testsuite>{cases}</testsuite>")
    sys.exit(status)
"""

# Notes what its run finds, and leaves behind what the next run must not find.
OBSERVER = """
cache = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
pids = [subprocess.Popen(["sleep", "600"], start_new_session=True).pid]
seen = {
    "survivors": [p for run in earlier for p in run["pids"] if os.path.exists(f"/proc/{p}")],
    "cached": os.listdir(cache),
    "writes_bytecode": not sys.dont_write_bytecode and bool(sys.pycache_prefix),
}
if program := os.environ.get("GPUGATE_PROGRAM"):
    ask = lambda *words: json.loads(subprocess.check_output([program, *words, "--json"]))
    pids.append(ask("status")["daemon"]["pid"])
    seen["learned_by"] = [record["project"] for record in ask("history", "--all-projects")["tests"]]
    torch.empty(1)
else:
    seen["free_gib"] = round(torch.cuda.mem_get_info()[0] / 2**30, 1)
(cache / "kernel").touch()
note(seen | {"pids": pids})
finish(0, "")
"""

ENDINGS = """
note({})
[
    lambda: finish(0, "", ""),
    lambda: finish(1, "", "<failure/>"),
    lambda: finish(1, "<failure/>"),
    lambda: finish(3, "", ""),
    lambda: finish(1, "", '<error message="collection failure"/>'),
    lambda: sys.exit(0),
][len(earlier)]()
"""

NVIDIA_SMI = """#!/bin/sh
case "$*" in
*name*) echo "Some GPU, 580.1" ;;
*free*) echo 8192 ;;
*) echo sampled >>"$HOME/samplers"
   while :; do date "+%Y/%m/%d %H:%M:%S.%3N, 2048, 1024"; sleep 0.1; done ;;
esac
"""


@pytest.fixture
def rig(make_rig):
    return make_rig(idle_exit="10m").start_on_demand()


def bench(rig, *options, env=None):
    command = [sys.executable, ROOT / "scripts/bench_gpu.py", "--keep", "kept", "--free", "8"]
    if "--gpugate" not in options:
        command += ["--gpugate", GPUGATE]
    return rig.run([*command, "--workers", "0", *options, "--", "."], env=env)


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def table(result):
    lines = [line.strip("|").split("|") for line in result.stdout.splitlines() if line[:1] == "|"]
    heads, _, *body = ([cell.strip() for cell in line] for line in lines)
    return [dict(zip(heads, cells)) for cells in body]


def write_program(rig, name, text):
    path = rig.write(name, text)
    path.chmod(0o755)
    return path


def test_each_build_gets_its_own_history_and_daemon(rig):
    rig.write("pytest.py", STAND_IN + OBSERVER)
    options = ["--runs", "history", "--repeats", "2"]
    for label in ("old", "new"):
        wrapper = f'#!/bin/sh\nGPUGATE_PROJECT={label} exec {shlex.quote(str(GPUGATE))} "$@"\n'
        options += ["--gpugate", f"{label}={write_program(rig, label, wrapper)}"]
    result = bench(rig, *options, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert result.returncode == 0, result.stdout + result.stderr
    assert [row["run"].split("-")[1] for row in rows(result)] == ["old", "new", "new", "old"]
    seen = [json.loads(line) for line in notes(rig)]
    assert [run["learned_by"] for run in seen] == [[], ["old"], [], ["new"], ["new"], ["old"]]
    for run in seen:
        assert (run["survivors"], run["cached"], run["writes_bytecode"]) == ([], [], True)
        assert not any(map(is_alive, run["pids"]))
    assert [
        (row["Build"], row["Timed"], row["Passed"], row["Reruns"]) for row in table(result)
    ] == [
        ("old", "2 of 2", "1", "0"),
        ("new", "2 of 2", "1", "0"),
    ]


def test_the_ballast_follows_the_rotation_across_a_resume(rig):
    rig.write("pytest.py", STAND_IN + OBSERVER)
    write_program(rig, "bin/nvidia-smi", NVIDIA_SMI)
    env = {"PATH": f"{rig.work / 'bin'}:{os.environ['PATH']}"}
    options = ["--runs", "roomy,serial", "--warm-up", "collect"]
    first = bench(rig, *options, "--repeats", "1", env=env)
    second = bench(rig, *options, "--repeats", "2", "--resume", env=env)
    assert second.returncode == 0, second.stdout + second.stderr
    made = rows(first) + rows(second)
    assert [row["run"] for row in made] == ["roomy", "serial", "serial", "roomy"]
    # The observer's own context takes 0.5 GiB.
    assert [json.loads(line)["free_gib"] for line in notes(rig)] == [23.5, 7.5, 7.5, 23.5]
    assert (rig.folder / "samplers").read_text().count("sampled") == len(made) + 2
    assert "Some GPU, driver 580.1" in second.stdout
    low, high = sorted(row["seconds"] for row in made if row["run"] == "roomy")
    assert table(second)[0]["Range"] == f"{low}-{high} s"
    changed = bench(rig, *options, "--resume", "--free", "4", env=env)
    assert "these have changed: free" in changed.stderr


def test_a_run_that_did_not_finish_has_no_time(rig):
    rig.write("pytest.py", STAND_IN + ENDINGS)
    result = bench(rig, "--runs", "serial", "--repeats", "6", "--warm-up", "collect")
    assert result.returncode == 1
    assert [row.get("problem") for row in rows(result)] == [
        None,
        None,
        "left out 1 of the tests",
        "exit status 3",
        "collection failed",
        "no test ran",
    ]
    assert ["seconds" in row for row in rows(result)] == [True] * 2 + [False] * 4
    (row,) = table(result)
    assert (row["Timed"], row["Failed"], row["Differ"]) == ("2 of 6", "0-1", "0-1")


def test_a_warm_up_that_is_killed_at_the_limit_ends_the_benchmark(rig):
    rig.write("pytest.py", "import time; time.sleep(600)")
    result = bench(rig, "--runs", "gated", "--limit", "0.3")
    assert (result.returncode, rows(result)) == (1, [])
    assert "killed at the limit" in result.stderr


def test_the_real_pytest_is_timed_bare_and_gated(rig):
    # The test passes bare and is too large for the 24 GiB GPU when gated, so the outcomes differ.
    write_suite(rig, "def test_large(): torch.empty(30 if 'GPUGATE_RUN' in os.environ else 12)")
    result = bench(rig, "--runs", "roomy,gated", "--repeats", "1", "--warm-up", "collect")
    assert result.returncode == 0, result.stdout + result.stderr
    assert [(row["Run"], row["Passed"], row["Failed"], row["Differ"]) for row in table(result)] == [
        ("roomy", "1", "0", "0"),
        ("gated", "0", "1", "1"),
    ]
