"""ROCm is found where pip, conda and AMD's packages put it. SMI and HIP share one search."""

import shutil

import pytest
from rig import GPUGATE

pytestmark = pytest.mark.native

SITE = "lib/python3.12/site-packages"


def probe(rig, program=GPUGATE, **env):
    return rig.run(
        [program, "probe", "--list", "--runtime", "hip"], env={"LD_LIBRARY_PATH": None, **env}
    )


def put_runtime(rig, path):
    path.parent.mkdir(parents=True)
    shutil.copy(rig.libraries / "libamdhip64.so", path)


def assert_sees_the_card(rig, result):
    assert rig.card.address in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("variable", "path"),
    [
        ("ROCM_PATH", "lib/libamdhip64.so.9"),
        ("VIRTUAL_ENV", f"{SITE}/torch/lib/libamdhip64.so"),
        ("VIRTUAL_ENV", f"{SITE}/_rocm_sdk_core/lib/libamdhip64.so.7"),
        ("CONDA_PREFIX", "lib/libamdhip64.so.6"),
        ("CONDA_PREFIX", f"{SITE}/torch/lib/libamdhip64.so"),
    ],
)
def test_through_a_variable(make_rig, variable, path):
    rig = make_rig()
    prefix = rig.work / "odd [name], {really}*"
    put_runtime(rig, prefix / path)
    assert_sees_the_card(rig, probe(rig, **{variable: str(prefix)}))


def test_in_the_environment_that_holds_gpugate(make_rig):
    rig = make_rig()
    put_runtime(rig, rig.work / SITE / "_rocm_sdk_core/lib/libamdhip64.so.7")
    (rig.work / "bin").mkdir()
    assert_sees_the_card(rig, probe(rig, shutil.copy(GPUGATE, rig.work / "bin")))


def test_a_copy_that_does_not_load_is_passed_over(make_rig):
    rig = make_rig()
    rig.write("rocm/lib/libamdhip64.so", "not a library")
    put_runtime(rig, rig.work / SITE / "torch/lib/libamdhip64.so")
    assert_sees_the_card(rig, probe(rig, ROCM_PATH="rocm", VIRTUAL_ENV=str(rig.work)))
