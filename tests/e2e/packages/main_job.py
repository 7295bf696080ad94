"""What every package has to do: pass a suite with `pytest -n` that fails bare."""

from suite import assert_passed, write_suite

WORKERS = 16
SUITE = """
@pytest.mark.parametrize("case", range(32))
def test_kernel(case):
    inputs = torch.empty(1)
    meet("compiling", int(os.environ["TOGETHER"]))
    reference = torch.empty(2)
"""


def check_main_job(rig, bare, gated):
    """`bare` and `gated` are commands that start pytest."""
    arguments = ["-p", "no:cacheprovider", "--junitxml=report.xml", "-n", str(WORKERS)]
    write_suite(rig, SUITE)
    result = rig.run([*bare, *arguments], env={"TOGETHER": "15"})
    assert result.returncode == 1, result.stdout + result.stderr
    assert "HIP out of memory" in result.stdout
    assert "gpugate: " not in result.stdout
    (rig.work / "notes").unlink()

    result = rig.run([*gated, *arguments], env={"TOGETHER": "3"})
    assert_passed(rig, result, 32)
    assert result.stdout.count("gpugate: peak use") == 1
