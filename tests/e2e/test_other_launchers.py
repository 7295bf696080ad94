"""Launchers that drop variables, and runners that gpugate cannot follow."""

import os
import shlex
import sys

import pytest
from machine import GIB, Card
from rig import wait_for
from suite import TWO_THAT_COLLIDE, pytest_command, write_suite

KEPT = " ".join(f'{name}="${name}"' for name in ("LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS"))


def stripped(rig, command):
    """A shell command that gives the program only the gate, and the emulator's own variables."""
    emulated = (f"{k}={v}" for k, v in rig.env.items() if k.startswith("EMULATED_"))
    return f"env -i {KEPT} {' '.join(emulated)} {shlex.join(map(str, command))}"


@pytest.mark.native
@pytest.mark.parametrize(
    "shape",
    [
        "exec {}",
        "{}; true",
        "( (sleep 0.1; {} >out) & ); until test -s out; do sleep 0.02; done; cat out",
    ],
)
def test_a_process_finds_its_run_without_the_variables(rig, shape):
    script = shape.format(stripped(rig, rig.program("linear 4096")))
    result = rig.run(rig.gated(["sh", "-c", script], "--limit=1G"))
    assert result.stdout.split()[0] == "2"
    assert "limit" in result.stderr and "no process reached" not in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_process_that_cannot_see_its_run_says_so(rig):
    """The mounts put this rig's daemon at the default address, and hide any other."""
    sandbox = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec"]
    script = f"""
        mount -t tmpfs none /run
        mkdir -p -m 700 /tmp/gpugate-0
        mount --bind "$GPUGATE_STATE_DIR" /tmp/gpugate-0
        {stripped(rig, rig.program("linear 1024", "linear 1024"))}
    """
    result = rig.run(rig.gated([*sandbox, script]))
    assert result.returncode == 0
    assert result.stderr.count("has the gate but belongs to no run") == 1
    assert [record["peak_bytes"] for record in rig.history().values()] == [2 * GIB]


@pytest.mark.native
def test_an_exclusive_command_keeps_its_gpu_without_the_variables(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    holder = rig.holder(1)
    script = stripped(rig, rig.program("linear 8192"))
    assert rig.run(rig.gated(["sh", "-c", script], "--exclusive", "--max-wait=20s")).returncode == 0
    assert sorted(card.peak // GIB for card in rig.machine.cards) == [1, 8]
    holder.finish()


@pytest.mark.native
@pytest.mark.parametrize(("chosen", "seen"), [(None, "true"), ("false", "false")])
def test_tensorflow_is_told_not_to_take_the_whole_gpu(rig, chosen, seen):
    variable = "TF_FORCE_GPU_ALLOW_GROWTH"
    script = f"printenv {variable}; {stripped(rig, ['/usr/bin/printenv', variable])}"
    result = rig.run(rig.gated(["sh", "-c", script]), env={variable: chosen})
    assert result.stdout.split() == ([seen] if chosen else [seen, seen])


def test_pythons_own_sitecustomize_and_path_stay_as_they_are(rig):
    rig.write("own/sitecustomize.py", "MINE = 1")
    script = "import os, sys, sitecustomize; print(sitecustomize.MINE, sys.path, os.environ)"
    result = rig.run(rig.gated([sys.executable, "-c", script]), env={"PYTHONPATH": "own"})
    assert result.stdout.startswith("1 ") and "startup" not in result.stdout


@pytest.mark.native
def test_programs_that_differ_only_in_their_variables_do_not_share_a_small_record(rig):
    actor = rig.program()[0]
    script = f"""
        for i in 0 1; do echo "linear $((4096 - i))" | GTEST_SHARD_INDEX=$i {actor}; done
        for size in 8192 1024; do echo "linear $size" | SIZE=$size {actor}; done
    """
    rig.run(rig.gated(["sh", "-c", script]))
    peaks = {name: record["peak_bytes"] >> 30 for name, record in rig.history().items()}
    assert peaks == {"actor GTEST_SHARD_INDEX=0": 4, "actor GTEST_SHARD_INDEX=1": 4, "actor": 8}


@pytest.mark.native
def test_a_runner_whose_programs_wait_gets_a_warning_and_no_false_verdict(rig):
    holder = rig.holder(20)
    actor = shlex.join(map(str, rig.program("linear 8192")))
    script = f"{actor} & {actor}; wait; echo 'expected: HIP out of memory' >&2; exit 1"
    process = rig.start(rig.gated(["sh", "-c", script]))
    wait_for(lambda: rig.waiting() == 2)
    holder.finish()
    result = rig.finish(process)
    assert "cannot follow the runner that started 2 programs" in result.stderr
    assert "too large" not in result.stderr


@pytest.mark.slow
def test_the_tests_of_a_suite_that_is_made_one_task_are_not_called_too_large(rig):
    write_suite(rig, TWO_THAT_COLLIDE)
    result = rig.run(rig.gated(pytest_command("-n2"), "--name=whole"))
    assert "--vram, --name or --rerun" in result.stderr
    assert "too large" not in result.stderr


@pytest.mark.slow
def test_the_workers_of_a_parent_that_has_used_the_gpu_are_not_called_too_large(rig):
    script = """
import subprocess, sys, torch
kept = torch.empty(0.1)
worker = "import sys, torch; kept = torch.empty(14); print(flush=True); sys.stdin.read()"
first = subprocess.Popen([sys.executable, "-c", worker], stdin=-1, stdout=-1)
first.stdout.readline()
status = subprocess.call([sys.executable, "-c", worker], stdin=subprocess.DEVNULL)
first.communicate()
sys.exit(status)
"""
    result = rig.run(rig.gated([sys.executable, "-c", script], "--max-wait=60s"))
    assert "gpugate cannot follow their runner" in result.stderr
    assert "too large" not in result.stderr
