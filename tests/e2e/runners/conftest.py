import pytest
from rig import BUILD, GPUGATE
from runner_suites import RUNNERS, TOOLS


@pytest.fixture
def suite_on():
    def make(rig, runner):
        rig.env["PATH"] = f"{TOOLS}:{rig.env['PATH']}"
        return RUNNERS[runner](rig.work, BUILD / "tests/amd/gtest-cases", GPUGATE, rig.run)

    return make


@pytest.fixture(params=RUNNERS)
def runner(request):
    return request.param


@pytest.fixture
def suite(rig, suite_on, runner):
    return suite_on(rig, runner)
