"""A discarded attempt must be invisible to pytest and to every plugin."""

import pytest
from rig import wait_for
from suite import (
    GROW,
    assert_passed,
    notes,
    outcomes,
    pytest_command,
    reruns,
    run_bare,
    run_gated,
    run_into_deadlock,
    write_suite,
)

CASES = {
    "plain": ("def test_it():\n    grow()", [], "passed"),
    "catches and passes": (
        "def test_it():\n    try:\n        grow()\n    except RuntimeError:\n        return\n"
        "    assert False",
        [],
        "failure",
    ),
    "catches and skips": (
        "def test_it():\n    try:\n        grow()\n    except RuntimeError:\n        pytest.skip()",
        [],
        "passed",
    ),
    "exitfirst": ("def test_it():\n    grow()\ndef test_later():\n    pass", ["-x"], "passed"),
    "exitfirst with workers": (
        "def test_it():\n    grow()\ndef test_later():\n    pass",
        ["--maxfail=1", "-n", "1"],
        "passed",
    ),
    "strict xfail": ("@pytest.mark.xfail(strict=True)\ndef test_it():\n    grow()", [], "failure"),
    "rerunfailures": ("def test_it():\n    grow()", ["--reruns", "2"], "passed"),
    "pdb": ("def test_it():\n    grow()", ["--pdb"], "passed"),
    "class": (
        "class TestIt:\n    def test_it(self):\n        assert not vars(self)\n"
        "        self.first = torch.empty(0.01), torch.empty(8)\n"
        "        note('holding')\n        torch.empty(8)",
        [],
        "passed",
    ),
    "unittest": (
        "import unittest\nclass Case(unittest.TestCase):\n    def test_it(self):\n        grow()",
        [],
        "passed",
    ),
    "unittest subtests": (
        "import unittest\nclass Case(unittest.TestCase):\n    def test_it(self):\n"
        "        with self.subTest(size=8):\n            grow()",
        [],
        "passed",
    ),
    "setUpClass": (
        "import unittest\nclass Case(unittest.TestCase):\n    @classmethod\n"
        "    def setUpClass(cls):\n        grow()\n    def test_it(self):\n        pass\n"
        "    def test_later(self):\n        pass",
        [],
        "passed",
    ),
    "module fixture": (
        "@pytest.fixture(scope='module')\ndef shared():\n    return grow()\n"
        "def test_it(shared):\n    pass\ndef test_later(shared):\n    pass",
        [],
        "passed",
    ),
    "session fixture that makes do": (
        "@pytest.fixture(scope='session')\ndef shared():\n    try:\n        return grow()\n"
        "    except RuntimeError:\n        return None\n"
        "def test_it(shared):\n    assert shared\ndef test_later(shared):\n    assert shared",
        ["-n", "1", "--dist", "loadfile"],
        "passed",
    ),
    "properties and output": (
        "def test_it(record_property):\n    record_property('k', 1)\n"
        "    print('printed')\n    grow()",
        ["-rP"],
        "passed",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_victim_is_reported_once_with_the_outcome_that_it_has_alone(rig, case):
    source, arguments, expected = CASES[case]
    write_suite(rig, GROW + source)
    result = run_into_deadlock(rig, rig.gated(pytest_command("-v", *arguments)))
    assert reruns(result) == 1
    assert notes(rig) == ["holding", "holding"]
    later = {"test_later": "passed"} if "test_later" in source else {}
    assert outcomes(rig) == {"test_it": expected} | later, result.stdout
    assert result.returncode == (expected == "failure")
    for trace in ("out of memory", "RERUN", "SKIPPED", "(Pdb)", "SUBFAIL", "printed\nprinted"):
        assert trace not in result.stdout
    assert (rig.work / "report.xml").read_text().replace('<property name="gpugate_', "").count(
        "<property "
    ) <= 1


def test_a_conftest_does_not_take_a_discarded_attempt_for_a_failure(rig):
    conftest = """
def pytest_runtest_makereport(item, call):
    if call.excinfo is not None:
        item.session.shouldstop = "a step has failed"
"""
    rig.write("conftest.py", conftest)
    write_suite(rig, GROW + "def test_it(): grow()\ndef test_later(): pass")
    assert_passed(rig, run_into_deadlock(rig, rig.gated(pytest_command())), 2)


def test_the_same_load_fails_without_the_gate(rig):
    write_suite(rig, GROW + CASES["plain"][0])
    rig.holder(10)
    assert "HIP out of memory" in rig.run(pytest_command()).stdout


def test_a_real_failure_still_gets_its_own_reruns(rig):
    write_suite(
        rig, "def test_it():\n    torch.empty(1)\n    note('ran')\n    assert len(notes()) == 3"
    )
    result = rig.run(rig.gated(pytest_command("--reruns", "2", "-n", "1")))
    assert "1 passed, 2 rerun" in result.stdout
    assert reruns(result) == 0


def test_a_report_stays_as_it_was_when_a_plugin_logged_it(rig):
    """pytest-retry logs a failure as retried, and then uses the same report for the result."""
    conftest = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.when == "call":
        report.outcome = "retried"
        item.ihook.pytest_runtest_logreport(report=report)
        report.outcome = "passed"

def pytest_report_teststatus(report):
    return ("retried", "R", "RETRY") if report.outcome == "retried" else None
"""
    rig.write("conftest.py", conftest)
    write_suite(rig, "def test_it(): pass")
    for run in (run_bare, run_gated):
        assert "1 passed, 1 retried" in run(rig).stdout


def test_a_test_that_is_marked_so_is_never_rerun(rig):
    source = """
        @pytest.mark.gpugate(rerun=False)
        def test_it():
            note("ran")
            torch.load_code(12)
    """
    write_suite(rig, source)
    rig.holder(14)
    result = rig.run(rig.gated(pytest_command(), "--max-wait=5s"))
    assert ("test_it: crowded out" in result.stdout, notes(rig)) == (True, ["ran"])


def test_a_hidden_allocation_that_fails_in_a_crowd_is_rerun_alone(rig):
    write_suite(rig, "def test_it():\n    note('ran')\n    torch.load_code(12)")
    holder = rig.holder(14)
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: any(lane["attempt"] == 1 for lane in rig.status()["lanes"]))
    holder.finish()
    assert reruns(rig.finish(process)) == 1
    assert (outcomes(rig), notes(rig)) == ({"test_it": "passed"}, ["ran", "ran"])


@pytest.mark.parametrize("may_rerun", [True, False])
def test_a_deadline_of_its_own_that_passed_at_the_gate_does_not_count(rig, may_rerun):
    source = """
        def test_it():
            note("ran")
            torch.empty(14)
            if notes() == ["ran"]:
                raise TimeoutError("too slow")
    """
    write_suite(rig, source)
    holder = rig.holder(14)
    process = rig.start(rig.gated(pytest_command(), *["--no-rerun"] * (not may_rerun)))
    wait_for(lambda: any(map(has_been_halted, rig.status()["lanes"])))
    holder.finish()
    result = rig.finish(process)
    assert (result.returncode, len(notes(rig))) == ((0, 2) if may_rerun else (1, 1))
    assert ("it had been queued for GPU" in result.stdout) != may_rerun


def has_been_halted(lane):
    return lane["wait"] and lane["wait"]["kind"] == "allocation" and lane["wait"]["for_ms"] > 100


def test_an_error_that_was_hidden_is_no_pass_if_the_daemon_forgets_the_rerun(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.start_daemon()
    source = """
        @pytest.fixture
        def pause():
            yield
            note("tearing down")
            until((HERE / "go").exists)

        def test_it(pause):
            torch.empty(14)
            raise TimeoutError("always")
    """
    write_suite(rig, source)
    holder = rig.holder(14)
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: any(map(has_been_halted, rig.status()["lanes"])))
    holder.finish()
    wait_for(lambda: notes(rig))
    rig.stop_daemon()
    rig.start_daemon().write("go", "")
    assert (rig.finish(process).returncode, outcomes(rig)) == (1, {"test_it": "failure"})


def test_a_deadline_that_passed_with_no_wait_is_a_plain_failure(rig):
    write_suite(rig, "def test_it():\n    note('ran')\n    raise TimeoutError('too slow')")
    assert (run_gated(rig).returncode, notes(rig)) == (1, ["ran"])


def test_a_test_that_waits_with_a_lock_that_another_holder_wants_gives_way(make_rig):
    rig = make_rig().set_timers(stall_idle=2, stall_busy=3).start_daemon()
    source = """
        import fcntl

        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            inputs = torch.empty(0.25), torch.empty(8)
            meet("holding", 2)
            with open(HERE / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                torch.empty(8)
    """
    write_suite(rig, source)
    assert_passed(rig, rig.run(rig.gated(pytest_command("-n", "2"), "--max-wait=24s")), 2)


def test_with_no_rerun_unknown_tests_take_turns(rig):
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("case", range(3))
        def test_it(case):
            first = torch.empty(8)
            note(case)
            time.sleep(0.2)
            second = torch.empty(12)
        """,
    )
    result = rig.run(rig.gated(pytest_command("-n", "3"), "--no-rerun"))
    assert (result.returncode, sorted(notes(rig))) == (0, ["0", "1", "2"])
