"""The plugin reaches pytest through whatever starts it, once, and never breaks the start."""

import shutil
import sys

import pytest
from rig import BUILD, ROOT
from suite import PYTHON, write_suite

SUITE = """
def test_it(pytestconfig):
    torch.empty(1)
    names = [name for name, _ in pytestconfig.pluginmanager.list_name_plugin()]
    assert names.count("pytest_gpugate") == names.count("gpugate-attempts") == 1
"""
STAND_IN = ROOT / "tests/emulator/python"


def assert_gated(result):
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("gpugate: peak use") == 1
    assert "no process reached the gate" not in result.stderr


def test_under_make_with_pythonpath_reset(rig):
    write_suite(rig, SUITE)
    rig.write("Makefile", f"check:\n\tPYTHONPATH={STAND_IN} {PYTHON} -m pytest -n 2\n")
    assert_gated(rig.run(rig.gated(["make", "check"])))


@pytest.mark.parametrize(
    ("arguments", "env"),
    [(["-p", "pytest_gpugate"], {}), ([], {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})],
)
def test_named_as_well_or_with_autoload_off(rig, arguments, env):
    write_suite(rig, SUITE)
    assert_gated(rig.run(rig.gated([PYTHON, "-m", "pytest", *arguments]), env=env))


def test_beside_a_copy_that_is_installed_in_the_environment(rig):
    write_suite(rig, SUITE)
    shutil.copytree(BUILD / "lib/gpugate/python", rig.folder / "site")
    env = {"PYTHONPATH": f"{STAND_IN}:{rig.folder}/site"}
    assert_gated(rig.run(rig.gated([PYTHON, "-m", "pytest"]), env=env))

    write_suite(rig, "@pytest.mark.gpugate(vram='99G')\ndef test_it():\n    pass")
    ungated = rig.run([PYTHON, "-m", "pytest", "--strict-markers"], env=env)
    assert ungated.returncode == 0
    assert "gpugate: " not in ungated.stdout


def test_an_isolated_python_is_gated_as_one_task(rig):
    write_suite(rig, "def test_it():\n    torch.empty(1)")
    rig.write("pytest.ini", f"[pytest]\npythonpath = {STAND_IN}")
    result = rig.run(rig.gated([PYTHON, "-I", "-m", "pytest"]), env={"PYTEST_ADDOPTS": None})
    assert (result.returncode, result.stderr) == (0, "")
    assert [record["peak_bytes"] for record in rig.history().values()] == [1 << 30]


TOX_INI = f"""
[testenv]
package = skip
pass_env = EMULATED_*
set_env = PYTHONPATH={STAND_IN}
allowlist_externals = *
commands = {PYTHON} -m pytest
"""
TOX_TOML = f"""
[{{prefix}}env_run_base]
package = "skip"
pass_env = ["EMULATED_*"]
set_env.PYTHONPATH = "{STAND_IN}"
allowlist_externals = ["*"]
commands = [["{PYTHON}", "-m", "pytest"]]
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tox.ini", TOX_INI),
        ("tox.toml", TOX_TOML.format(prefix="")),
        ("pyproject.toml", TOX_TOML.format(prefix="tool.tox.")),
    ],
    ids=["ini", "toml", "pyproject"],
)
@pytest.mark.slow
def test_under_tox(rig, name, text):
    write_suite(rig, SUITE)
    rig.write(name, text)
    tox = [sys.executable, "-m", "tox", "run", "-e", "py"]
    assert_gated(rig.run(rig.gated(tox), env={"VIRTUALENV_NO_SEED": "1"}))


@pytest.mark.slow
def test_under_nox(rig):
    write_suite(rig, SUITE)
    command = f"session.run({PYTHON!r}, '-m', 'pytest', external=True)"
    rig.write("noxfile.py", f"import nox\n@nox.session\ndef tests(session):\n    {command}")
    assert_gated(rig.run(rig.gated([sys.executable, "-m", "nox"]), env={"VIRTUALENV_NO_SEED": "1"}))


def test_a_pytest_inside_a_test_is_part_of_that_test(rig):
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("how", ["runpytest_inprocess", "runpytest_subprocess"])
        def test_outer(pytester, how):
            pytester.makepyfile("import torch\\ndef test_inner():\\n    torch.empty(2)")
            result = getattr(pytester, how)()
            result.assert_outcomes(passed=1)
            result.stdout.no_fnmatch_line("gpugate: *")
        """,
    )
    assert_gated(rig.run(rig.gated([PYTHON, "-m", "pytest", "-p", "pytester", "-n", "1"])))
    assert [record["peak_bytes"] >> 30 for record in rig.history().values()] == [2, 2]
