"""Some ROCm builds have AMD SMI alone. gpugate then reads sysfs, and gets the same figures."""

import json
import sys
from pathlib import Path

import pytest
from machine import GIB, MIB, Card
from rig import ROCM_LIBRARIES, ROOT

pytestmark = pytest.mark.rocm


@pytest.fixture
def rig(make_rig):
    rig = make_rig(Card(), Card(16 * GIB, visible_total=GIB, gtt_total=3 * GIB), vendor="rocm")
    rig.machine.use_foreign(5 * GIB)
    rig.machine.use_foreign(100 * MIB, 1, "visible")
    rig.machine.use_foreign(2 * GIB, 1, "gtt")
    return rig


def hiding_rocm_smi():
    """A command's prefix."""
    folders = [ROCM_LIBRARIES, "/opt/rocm/lib", "/usr/lib", *Path("/usr/lib").glob("*-linux-gnu")]
    files = {
        path.resolve() for folder in folders for path in Path(folder).glob("librocm_smi64.so*")
    }
    script = 'for file in $0; do mount --bind /dev/null "$file"; done; exec "$@"'
    return ["sh", "-ec", script, " ".join(map(str, files))]


def read_through(rig, backend, prefix=()):
    """By PCI address, the totals and the uses of the three heaps."""
    gpus = rig.start_daemon(prefix).status()["gpus"]
    rig.stop_daemon()
    assert [gpu["backend"] for gpu in gpus] == [backend] * 2
    return {
        gpu["id"]: [[heap[name] for heap in gpu["heaps"]] for name in ("total_bytes", "used_bytes")]
        for gpu in gpus
    }


def test_sysfs_gives_rocm_smis_figures(rig):
    assert read_through(rig, "sysfs", hiding_rocm_smi()) == read_through(rig, "rocm-smi")


@pytest.mark.rocm7
def test_sysfs_gives_amd_smis_figures(rig):
    program = [sys.executable, ROOT / "tests/programs/amd_smi_figures.py"]
    result = rig.run([*hiding_rocm_smi(), *program])
    assert result.returncode == 0, result.stderr
    assert read_through(rig, "sysfs", hiding_rocm_smi()) == json.loads(result.stdout)
