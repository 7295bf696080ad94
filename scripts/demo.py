#!/usr/bin/env python3
"""Runs one suite with `pytest -n 16`, bare and then gated: on a real GPU if it can."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/emulator"))

from rig import GPUGATE, ROOT, Rig

PROBE = "import torch, triton, xdist; assert torch.cuda.mem_get_info()[0] > 12 << 30"


def can_use_real_gpu(python: str) -> bool:
    return subprocess.run([python, "-c", PROBE], capture_output=True, check=False).returncode == 0


def on_real_gpu(python: str) -> int:
    print("On this machine's real GPU, with at most 24 GiB of it left free.", flush=True)
    script = ROOT / "scripts/bench_gpu.py"
    suite = ROOT / "tests/suites/test_kernels.py"
    options = ["--runs", "bare16,gated", "--repeats", "1", "--warm-up", "collect"]
    return subprocess.call([python, script, "--gpugate", GPUGATE, *options, suite])


def on_emulated_gpu() -> int:
    rig = Rig().start_daemon()
    print(
        "No GPU with PyTorch, Triton and xdist is at hand, so this runs on an emulated 24 GiB AMD "
        f"card, read through {rig.config['backend']}."
    )
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rN", "-n", "16"]
    pytest.append(str(ROOT / "tests/suites/test_emulated.py"))
    try:
        print("\n$ pytest -n 16", flush=True)
        print(rig.run(pytest).stdout, end="")
        print(f"The card refused {rig.card.refusals} allocations.")
        rig.card.refusals = 0
        print("\n$ gpugate run -- pytest -n 16", flush=True)
        gated = rig.run(rig.gated(pytest))
        print(gated.stdout + gated.stderr, end="")
        print(f"The card refused {rig.card.refusals} allocations.")
        return int(gated.returncode)
    finally:
        rig.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="python3", help="the one that has PyTorch")
    python = parser.parse_args().python
    return on_real_gpu(python) if can_use_real_gpu(python) else on_emulated_gpu()


if __name__ == "__main__":
    sys.exit(main())
