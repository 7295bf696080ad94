"""scripts/bench_gpu.py, on an emulated GPU."""

import json
import os
import shlex
import sys

import pytest
from rig import GPUGATE, ROOT, is_alive
from suite import notes, write_suite

# The one test notes what its run finds, and leaves behind what the next run must not find.
OBSERVER = """
import json, subprocess, sys

def test_observe():
    cache = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
    earlier = [pid for line in notes() for pid in json.loads(line)["pids"]]
    pids = [subprocess.Popen(["sleep", "600"], start_new_session=True).pid]
    seen = {
        "survivors": [pid for pid in earlier if os.path.exists(f"/proc/{pid}")],
        "cached": os.listdir(cache),
        "writes_bytecode": not sys.dont_write_bytecode and bool(sys.pycache_prefix),
    }
    if program := os.environ.get("GPUGATE_PROGRAM"):
        ask = lambda *words: json.loads(subprocess.check_output([program, *words, "--json"]))
        pids.append(ask("status")["daemon"]["pid"])
        seen["learned_by"] = [record["project"] for record in ask("history")["tests"]]
        torch.empty(1)
    else:
        seen["free_gib"] = round(torch.cuda.mem_get_info()[0] / 2**30, 1)
    (cache / "kernel").touch()
    note(json.dumps(seen | {"pids": pids}))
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
    return rig.run([*command, "--workers", "0", *options, "--", "test_suite.py"], env=env)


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
    write_suite(rig, OBSERVER)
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
    write_suite(rig, OBSERVER)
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
    write_suite(
        rig,
        """
        def test_first(request):
            note("run")
            if len(notes()) == 2:
                os._exit(0)
            if len(notes()) == 3:
                request.session.shouldfail = "stop here"
            assert len(notes()) == 1

        def test_second():
            pass
        """,
    )
    result = bench(rig, "--runs", "serial", "--repeats", "4", "--warm-up", "collect")
    assert result.returncode == 1
    problems = [None, "no test ran", "left out 1 of the tests", None]
    assert [row.get("problem") for row in rows(result)] == problems
    assert ["seconds" in row for row in rows(result)] == [True, False, False, True]
    (row,) = table(result)
    assert (row["Timed"], row["Failed"], row["Differ"]) == ("2 of 4", "0-1", "0-1")


def test_a_warm_up_that_is_killed_at_the_limit_ends_the_benchmark(rig):
    write_suite(rig, "time.sleep(600)")
    result = bench(rig, "--runs", "gated", "--limit", "0.3")
    assert (result.returncode, rows(result)) == (1, [])
    assert "killed at the limit" in result.stderr
