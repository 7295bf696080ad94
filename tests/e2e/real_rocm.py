"""For the tests on AMD's own libraries."""

import subprocess
import sys
from pathlib import Path

import pytest
from rig import ROCM_LIBRARIES, ROOT

OUT_OF_MEMORY = 2
HSA_OUT_OF_RESOURCES = 0x1008
RADEON = {"gfx_target_version": 110000, "device_id": 0x744C}
RYZEN = {"gfx_target_version": 100306, "device_id": 0x164E}

ROCM = pytest.param("rocm", marks=pytest.mark.rocm)
both_hips = pytest.mark.parametrize("vendor", [ROCM, "amd"])


def shell(rig, *options, gated=True, env=None):
    """An actor whose steps are the expressions of tests/programs/hip_shell.py."""
    command = [sys.executable, ROOT / "tests/programs/hip_shell.py"]
    return rig.actor_from(rig.gated(command, *options) if gated else command, env)


def build(rig, name, source, *flags):
    """Compiles C against the libraries under test."""
    linking = [f"-L{ROCM_LIBRARIES}", "-Wl,--allow-shlib-undefined", *flags]
    subprocess.run(["cc", "-fPIC", source, *linking, "-o", rig.work / name], check=True)
    return rig.work / name


def lend_hip_to_older_programs(rig):
    """Debian 12's hipcc links to HIP 5, whose calls for allocating and launching HIP 6 has kept."""
    folder = rig.folder / "hip5"
    folder.mkdir()
    (folder / "libamdhip64.so.5").symlink_to(Path(ROCM_LIBRARIES, "libamdhip64.so"))
    rig.env["LD_LIBRARY_PATH"] += f":{folder}"
    rig.env["HIPCC_LINK_FLAGS_APPEND"] = "-Wl,--allow-shlib-undefined"
