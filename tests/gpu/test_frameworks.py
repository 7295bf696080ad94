"""Real frameworks on a real NVIDIA GPU with at least 32 GiB free. `make test-gpu` runs these.

A holder takes all but a few GiB. Each program then fails bare, and under gpugate is seen to wait
until the holder has gone.
"""

import concurrent.futures
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
GPUGATE = Path(os.environ.get("BUILD", HERE.parents[1] / "build")).resolve() / "bin/gpugate"
WANTED_GIB = 9

HOLDER = """
import sys, torch
held = torch.empty(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda")
print("holding", flush=True)
sys.stdin.read()
"""
TORCH = f"""
import torch
assert torch.ones({WANTED_GIB} << 30, dtype=torch.uint8, device="cuda")[-1].item() == 1
"""
PROGRAMS = {
    "torch": (TORCH, {}),
    "torch-expandable": (TORCH, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
    "torch-async": (TORCH, {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
    "cupy": (f"import cupy; assert cupy.ones({WANTED_GIB} << 30, 'uint8')[-1] == 1", {}),
    "jax": (
        f"import jax.numpy as n; x = n.ones(({WANTED_GIB} << 10, 1 << 20), 'uint8')\n"
        "assert x.device.platform == 'gpu' and x[-1, -1] == 1",
        {},
    ),
}


@pytest.fixture(autouse=True)
def private_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUGATE_CHECK_INVARIANTS", "1")
    monkeypatch.setenv("GPUGATE_STATE_DIR", str(tmp_path))


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    program = tmp_path_factory.mktemp("nvcc") / "static_runtime"
    source = HERE / "static_runtime.cu"
    subprocess.run(["nvcc", "-arch=native", "-cudart=static", source, "-o", program], check=True)
    python = {name: ([sys.executable, "-c", code], env) for name, (code, env) in PROGRAMS.items()}
    return python | {"static-nvcc": ([program, str(WANTED_GIB)], {})}


def start(command, env=None, **options):
    return subprocess.Popen(command, env=os.environ | (env or {}), text=True, **options)


def status():
    return json.loads(subprocess.check_output([GPUGATE, "status", "--json"]))


def start_holder(*, gated):
    """Leaves room for 7 GiB."""
    declared_mib = (status()["gpus"][0]["heaps"][0]["room_bytes"] >> 20) - 7 * 1024
    prefix = [GPUGATE, "run", "--vram", f"{declared_mib}M", "--"] if gated else []
    command = [*prefix, sys.executable, "-c", HOLDER, str(declared_mib - 600)]
    holder = start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline() == "holding\n"
    return holder


def tasks_waiting_with_a_context():
    lanes = status()["lanes"]
    return {x["task"] for x in lanes for m in x["memory"] if m["wanted_bytes"] and m["contexts"]}


def test_each_fails_without_the_gate(commands):
    def run(name):
        command, env = commands[name]
        process = start(command, env, stderr=subprocess.PIPE)
        return process.communicate(timeout=120)[1], process.returncode

    with (
        start_holder(gated=False) as holder,
        concurrent.futures.ThreadPoolExecutor(len(commands)) as pool,
    ):
        results = dict(zip(commands, pool.map(run, commands)))
        holder.stdin.close()
    for name, (stderr, code) in results.items():
        assert code and re.search("out.of.memory|RESOURCE_EXHAUSTED", stderr, re.I), name


def test_each_waits_at_the_gate_and_goes_on(commands):
    """Each declares just enough for its context, so the wait that is seen is an allocation's."""
    with start_holder(gated=True) as holder:
        running = {
            name: start([GPUGATE, "run", "--vram", "1G", "--name", name, "--", *command], env)
            for name, (command, env) in commands.items()
        }
        seen = set()
        deadline = time.monotonic() + 30
        while seen != set(commands) and time.monotonic() < deadline:
            seen |= tasks_waiting_with_a_context()
            time.sleep(0.1)
        still_running = {name for name, process in running.items() if process.poll() is None}
        holder.stdin.close()
    assert {name: process.wait(30) for name, process in running.items()} == dict.fromkeys(
        running, 0
    )
    assert seen == still_running == set(commands)


def test_a_captured_graph_replays_and_own_cache_is_given_up():
    code = """
import torch
x = torch.ones(1 << 20, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.repeat(64) * 2
x += 1
graph.replay()
assert y[-1].item() == 4

cached = torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
del cached
larger = torch.empty(4 << 30, dtype=torch.uint8, device="cuda")
assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
"""
    with start_holder(gated=True) as holder:
        gated = [GPUGATE, "run", "--vram", "4G", "--max-wait", "5s", "--"]
        exit_status = start([*gated, sys.executable, "-c", code]).wait(30)
        holder.stdin.close()
    assert exit_status == 0


def test_an_expandable_segment_gives_up_its_cache_once_and_then_waits():
    """A block in use splits the cache, so that neither larger block can be made of it."""
    code = """
import torch
def empty(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
cached, kept = empty(3072), empty(32)
del cached
larger = empty(4096)
assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
print("flushed", flush=True)
largest = empty(9216)
assert torch.cuda.memory_stats()["num_alloc_retries"] == 2
"""
    with start_holder(gated=True) as holder:
        gated = [GPUGATE, "run", "--vram", "4G", "--name", "segments", "--"]
        command = [*gated, sys.executable, "-c", code]
        process = start(command, PROGRAMS["torch-expandable"][1], stdout=subprocess.PIPE)
        assert process.stdout.readline() == "flushed\n"
        while process.poll() is None and "segments" not in tasks_waiting_with_a_context():
            time.sleep(0.1)
        assert process.poll() is None
        holder.stdin.close()
    assert process.wait(30) == 0


def test_the_doctors_crowd_fails_bare_and_passes_gated():
    result = subprocess.run([GPUGATE, "doctor", "--load", "--json"], stdout=subprocess.PIPE)
    document = json.loads(result.stdout)
    print(document["load"])
    assert result.returncode == 0, document["findings"]
    assert [document["load"][phase]["served"] for phase in ("bare", "gated")] == [2, 4]
