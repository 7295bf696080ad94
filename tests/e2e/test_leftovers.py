"""Processes that outlive the test that started them."""

import io
import os
import runpy
import signal
import subprocess

import pytest
from ctest_trees import Tree, verdicts
from rig import ROOT, is_alive
from suite import assert_passed, notes, outcomes, pytest_command, run_gated, write_suite

native = pytest.mark.native


def test_a_child_that_a_test_left_behind_makes_way_for_a_later_test(make_rig):
    rig = make_rig().set_timers(stall_idle=1).start_daemon()
    source = """
        import subprocess

        def test_leaves_a_child():
            actor = os.environ["EMULATED_GPU_LIBRARIES"] + "/actor"
            steps = ["linear 12288", "sleep 600000"]
            child = subprocess.Popen([actor, *steps], stdout=subprocess.PIPE)
            child.stdout.readline()
            note(child.pid)

        def test_fits_beside_it():
            torch.empty(8)
            os.kill(int(notes()[0]), 0)

        def test_large(): torch.empty(20)
    """
    write_suite(rig, source)
    result = run_gated(rig, "-n", "1")
    assert_passed(rig, result, 3)
    assert "killed 1 process that a test had left holding memory" in result.stdout
    assert not is_alive(int(notes(rig)[0]))


def test_a_stranger_that_ends_during_the_search_does_not_stop_it(monkeypatch):
    """For a moment, every use of such a process's files fails with ESRCH instead of ENOENT."""

    def failing_for_init(call):
        def wrapper(path, *arguments, **options):
            if str(path).startswith("/proc/1/"):
                raise ProcessLookupError
            return call(path, *arguments, **options)

        return wrapper

    processes = runpy.run_path(str(ROOT / "src/pytest_gpugate/processes.py"))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, monkeypatch.context() as patch:
        for module, name in ((os, "stat"), (os, "lstat"), (io, "open")):
            patch.setattr(module, name, failing_for_init(getattr(module, name)))
        processes["kill_descendants"](os.getpid(), among={child.pid})
    assert child.returncode == -signal.SIGKILL


def test_a_server_that_a_shared_fixture_started_is_never_killed(make_rig):
    rig = make_rig().set_timers(stall_idle=0.5).start_daemon()
    source = """
        import subprocess

        @pytest.fixture(scope="session")
        def server():
            if not notes():
                actor = os.environ["EMULATED_GPU_LIBRARIES"] + "/actor"
                steps = ["linear 12288", "sleep 600000"]
                child = subprocess.Popen([actor, *steps], stdout=subprocess.PIPE)
                child.stdout.readline()
                note(child.pid)
            return int(notes()[0])

        def test_starts_it(server): pass
        def test_large(): torch.empty(20)
        def test_uses_it(server): assert pathlib.Path(f"/proc/{server}/cmdline").read_text()
    """
    write_suite(rig, source)
    process = rig.start(rig.gated(pytest_command("-n", "1")))
    rig.on_close(lambda: rig.kill(process))
    assert "beside what other processes keep" in rig.finish(process).stdout
    assert list(outcomes(rig).values()) == ["passed", "failure", "passed"]


@native
@pytest.mark.parametrize("is_fixture", [False, True])
def test_what_a_ctest_test_leaves_running_is_ended_unless_it_is_a_fixture(make_rig, is_fixture):
    rig = make_rig().set_timers(stall_idle=1).start_daemon()
    rig.write(
        "build/leave.sh",
        """
        $ACTOR 'linear 12288' 'sleep 600000' >out 2>&1 &
        echo $! >../notes
        until test -s out; do sleep 0.05; done
        """,
    )
    tests = f'add_test(leaves sh leave.sh)\nadd_test(large "{rig.program()[0]}" "linear 20480")\n'
    if is_fixture:
        tests += "set_tests_properties(leaves PROPERTIES FIXTURES_SETUP server)\n"
    process = Tree(rig).write_tests(tests).start()
    rig.on_close(lambda: rig.kill(process))
    found = verdicts(rig.finish(process))
    assert (found["large"], is_alive(int(notes(rig)[0]))) == (
        ("Failed", True) if is_fixture else ("Passed", False)
    )
