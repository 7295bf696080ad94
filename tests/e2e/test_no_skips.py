"""With NO_SKIPS, which .ci/run sets, a missing tool or library fails the run."""

import shutil
import sys

import pytest
from rig import BUILD, ROOT

SKIPPING = """
import pytest

@pytest.mark.skipif(True, reason="needs a tool")
def test_marked(): pass
def test_calls(): pytest.skip("needs a tool")
def test_by_design(): pytest.skip("not applicable: this machine has a GPU")
"""


@pytest.fixture
def run(make_rig):
    rig = make_rig()
    shutil.copy(ROOT / "tests/e2e/conftest.py", rig.work)
    rig.env["PYTHONPATH"] += f":{ROOT}/tests/emulator"
    rig.env["BUILD"] = str(BUILD)

    def run(sources, **env):
        paths = [rig.write(f"test_{i}.py", source) for i, source in enumerate(sources)]
        command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *paths]
        return rig.run(command, env=env)

    return run


def test_a_skip_fails_unless_it_is_by_design(run):
    sources = [SKIPPING, "import pytest\npytest.importorskip('absent')"]
    allowed, forbidden = run(sources), run(sources, NO_SKIPS="1")
    assert (allowed.returncode, forbidden.returncode) == (0, 1)
    assert " 4 skipped in " in allowed.stdout
    assert " 1 failed, 1 skipped, 2 errors in " in forbidden.stdout


def test_the_rig_does_not_fall_back_from_rocm_smi_to_sysfs(run):
    """With no `unshare` on PATH there is no mount namespace."""
    sources = ["def test_it(make_rig): assert make_rig().config['backend'] == 'sysfs'"]
    allowed, forbidden = run(sources, PATH="/none"), run(sources, PATH="/none", NO_SKIPS="1")
    assert (allowed.returncode, forbidden.returncode) == (0, 1)
    assert "NO_SKIPS is set, and ROCm SMI cannot be used" in forbidden.stdout
