"""`pytest --gpugate`, with the plugin found as an installed one is."""

import os
import shutil
from pathlib import Path

import pytest
from rig import BUILD
from suite import PYTHON, notes, write_suite

MODULE = [PYTHON, "-m", "pytest"]
SUITE = """
def test_it(pytestconfig):
    torch.empty(1)
    names = [name for name, _ in pytestconfig.pluginmanager.list_name_plugin()]
    assert names.count("pytest_gpugate") == 1
    note("gated" if "libgpugate" in pathlib.Path("/proc/self/maps").read_text() else "bare")
"""


def offer_plugin(rig, folder=BUILD / "lib/gpugate/python"):
    rig.env["PYTHONPATH"] += f":{folder}"
    write_suite(rig, SUITE)


def assert_ran(rig, result, how):
    assert result.returncode == 0, result.stdout + result.stderr
    assert notes(rig) == [how]
    assert result.stdout.count("gpugate: peak use") == (how == "gated")


@pytest.mark.parametrize(
    "command",
    [
        [Path(PYTHON).with_name("pytest"), "-n", "1"],
        [*MODULE, "-p", "no:xdist"],
        [BUILD / "bin/gpugate", "run", "--", *MODULE],
    ],
    ids=["script with xdist", "module without", "under run"],
)
def test_the_option_gates_the_suite(rig, command):
    offer_plugin(rig)
    assert_ran(rig, rig.run([*command, "--gpugate"]), "gated")


def test_in_addopts_it_keeps_the_interpreters_options_and_loads_a_conftest_once(rig):
    offer_plugin(rig)
    rig.write("pytest.ini", "[pytest]\naddopts = --gpugate")
    rig.write("conftest.py", "import sys\nopen('loads', 'a').write(sys._xoptions['mark'])")
    assert_ran(rig, rig.run([PYTHON, "-X", "mark=a b", "-m", "pytest", "-k", ""]), "gated")
    assert (rig.work / "loads").read_text() == "a b"


@pytest.mark.parametrize(("arguments", "disable"), [([], None), (["--gpugate"], "1")])
def test_the_plugin_is_inert_unless_it_is_wanted(make_rig, arguments, disable):
    rig = make_rig()
    offer_plugin(rig)
    assert_ran(rig, rig.run([*MODULE, *arguments], env={"GPUGATE_DISABLE": disable}), "bare")
    assert not (rig.folder / "state").exists()


@pytest.mark.skipif(
    os.path.exists("/dev/nvidiactl"), reason="not applicable: this machine has a GPU"
)
def test_with_no_gpu_it_says_so_once_and_keeps_pytests_exit_status(make_rig):
    rig = make_rig()
    rig.configure(backend=None, sysfs_root=str(rig.work))
    offer_plugin(rig)
    result = rig.run([*MODULE, "--gpugate", "-k", "nothing"])
    assert result.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert result.stderr == "gpugate: no GPU found; running the command ungated\n"


def test_a_program_that_calls_pytest_is_not_started_again(make_rig):
    rig = make_rig()
    offer_plugin(rig)
    script = "import pytest; print('before'); raise SystemExit(pytest.main(['--gpugate']))"
    result = rig.run([PYTHON, "-c", script])
    assert (result.returncode, result.stdout.count("before"), notes(rig)) == (4, 1, [])
    assert "put `gpugate run --` before the command" in result.stderr


def test_a_plugin_without_its_program_says_so(make_rig):
    rig = make_rig()
    offer_plugin(rig, shutil.copytree(BUILD / "lib/gpugate/python", rig.folder / "a/b/c/d"))
    result = rig.run([*MODULE, "--gpugate"], env={"PATH": "/nowhere"})
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "finds no `gpugate` program" in result.stderr
