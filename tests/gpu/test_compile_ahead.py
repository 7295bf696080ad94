"""Compile workers make kernels that run on the real GPU, and stay off that GPU themselves."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

from rig import proc_files
from test_frameworks import GPUGATE

SUITE = """
import pytest, torch, triton, triton.language as tl

def tuned(kernel):
    configs = [triton.Config({"TILE": 32 << n}, num_warps=w) for n in range(6) for w in (1, 2)]
    return triton.autotune(configs, [], do_bench=lambda run, quantiles: [run(), 1.0][1:])(kernel)

@tuned
@triton.jit
def add(X, VALUE: tl.constexpr, TILE: tl.constexpr):
    places = X + tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(places, tl.load(places) + VALUE)

def check(kernel, value):
    x = torch.zeros(4096, device="cuda")
    kernel[lambda meta: (4096 // meta["TILE"],)](x, value)
    assert (x == 13 * value).all()

def test_in_a_module():
    check(add, 3)

def test_in_a_test():
    @tuned
    @triton.jit
    def subtract(X, VALUE: tl.constexpr, TILE: tl.constexpr):
        places = X + tl.program_id(0) * TILE + tl.arange(0, TILE)
        tl.store(places, tl.load(places) - -VALUE)

    check(subtract, 5)
"""


def processes_in(folder):
    found = []
    for link in proc_files("cwd"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == folder:
                found.append(link)
    return found


def test_kernels_that_were_compiled_ahead_give_the_right_results(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    folders = {"GPUGATE_STATE_DIR": tmp_path / "state", "TRITON_CACHE_DIR": tmp_path / "cache"}
    for name in ("in_a_test", "in_a_module", "in_a_module"):  # the last run has history
        shutil.rmtree(folders["TRITON_CACHE_DIR"], ignore_errors=True)
        command = [
            GPUGATE,
            "run",
            "--summary",
            "summary.json",
            "--",
            sys.executable,
            "-m",
            "pytest",
        ]
        result = subprocess.run(
            [*command, "-k", name],
            cwd=tmp_path,
            env=os.environ | folders,
            capture_output=True,
            text=True,
        )
        print(result.stdout[-3000:], result.stderr[-1000:])
        summary = json.loads((tmp_path / "summary.json").read_text())
        assert "1 passed" in result.stdout
        assert summary["work"]["compiled_ahead_used"] >= 2
        assert summary["peak_bytes"] < 1 << 30  # one context, if the GPU has no other user
        assert processes_in(str(tmp_path)) == []
