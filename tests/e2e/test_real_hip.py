"""The gate in front of a real libamdhip64, in each way of loading it.

With no AMD GPU, every call fails inside the runtime. That is enough: the program checks that what
it calls is the gate's, and the error that comes back is the runtime's own.
"""

import ctypes.util
import subprocess

import pytest
from rig import ROOT

WAYS = ["linked", "plugin", "dlsym"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    library = ctypes.util.find_library("amdhip64")
    if not library:
        pytest.skip("libamdhip64 is not installed")
    folder = tmp_path_factory.mktemp("hip")
    source = ROOT / "tests/programs/hip_binding.c"
    builds = {
        "linked": ["-DLINKED", "-DMAIN", f"-l:{library}"],
        "dlsym": ["-DMAIN"],
        "plugin.so": ["-DLINKED", "-shared", f"-l:{library}"],
    }
    for name, flags in builds.items():
        subprocess.run(
            ["cc", "-D_GNU_SOURCE", "-fPIC", source, *flags, "-ldl", "-o", folder / name],
            check=True,
        )
    return {
        "linked": [folder / "linked"],
        "dlsym": [folder / "dlsym", "dlsym", library],
        "plugin": [folder / "dlsym", "plugin", folder / "plugin.so"],
    }


@pytest.mark.parametrize("way", WAYS)
def test_the_gate_binds_to_the_real_runtime(rig, programs, way):
    def calls(command):
        result = rig.run(command, env={"LD_LIBRARY_PATH": None})
        assert result.returncode == 0, result.stderr
        return [line.split() for line in result.stdout.splitlines()]

    bare, gated = calls(programs[way]), calls(rig.gated(programs[way], "--vram", "1G"))
    assert len(bare) == 5
    assert all("libamdhip64" in origin for _, origin, _ in bare)
    assert all("libgpugate-preload" in origin for _, origin, _ in gated)
    assert [(name, status) for name, _, status in gated] == [(n, s) for n, _, s in bare]
    assert "801" not in [status for _, _, status in gated]  # what the gate says with no runtime
