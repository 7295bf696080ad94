"""Jobs whose run step starts pytest or ctest, and so is no more than a launcher."""

import shlex

import pytest
from jobs import release, results, run_jobs, states, submit, write_jobs
from machine import GIB
from rig import GPUGATE, ROOT, can_use_rocm_smi, stopped, wait_for
from suite import notes, pytest_command, write_suite


def test_a_suite_inside_a_job_is_not_judged_again_by_its_output(rig):
    write_suite(rig, "def test_it():\n    note('ran')\n    assert 0, 'HIP out of memory'[:0]")
    rig.holder(2)
    run_jobs(rig, {"name": "suite", "run": pytest_command(), "max_wait": "5s"})
    assert "HIP out of memory" in rig.gpugate("logs").stdout
    job = results(rig)["suite"]
    assert (job["verdict"], job["reruns"], notes(rig)) == ("failed", 0, ["ran"])


def test_a_suite_that_dies_in_a_test_leaves_the_verdict_to_its_job(rig):
    source = """
        def test_before():
            pass

        def test_aborts():
            memory = torch.empty(1)
            torch.aperture_violation()
    """
    write_suite(rig, source)
    run_jobs(rig, {"name": "suite", "run": pytest_command("-s")})
    assert results(rig)["suite"]["verdict"] == "GPU fault"


def test_a_suite_inside_a_job_has_its_tests_gated_and_their_waits_not_timed(rig):
    source = """
        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            memory = torch.empty(14)
    """
    write_suite(rig, source)
    holder = rig.holder(14)
    submit(rig, {"name": "suite", "run": pytest_command("-n", "2")})
    wait_for(
        lambda: any(
            lane["task"] == "suite" and lane["waited_ms"] > 500 for lane in rig.status()["lanes"]
        )
    )
    holder.finish()
    assert states(rig) == {"suite": "passed"}
    assert rig.history()["test_suite.py::test_it[1]"]["peak_bytes"] >> 30 == 14


@pytest.mark.native
def test_ctest_inside_a_job_has_its_tests_gated(rig):
    actor = rig.program()[0]
    tests = (f'add_test(t{i} {actor} "linear 14336" "sleep 200")\n' for i in range(2))
    rig.write("CTestTestfile.cmake", "".join(tests))
    assert run_jobs(rig, {"name": "suite", "run": [str(GPUGATE), "ctest", "-j2"]}).returncode == 0
    peaks = {name: record["peak_bytes"] for name, record in rig.history().items()}
    assert peaks == {"t0": 14 * GIB, "t1": 14 * GIB, "suite": 0}


def test_a_step_that_has_used_the_gpu_itself_still_has_its_suite_gated(rig):
    source = """
        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            meet("begun", 2)
            torch.empty(14)
    """
    write_suite(rig, source)
    run = f"{rig.program()[0]} 'linear 1' && {shlex.join(pytest_command('-n', '2'))}"
    assert run_jobs(rig, {"name": "suite", "run": run}).returncode == 0
    assert rig.history()["test_suite.py::test_it[1]"]["peak_bytes"] == 14 * GIB


def test_an_exclusive_test_does_not_wait_for_its_own_jobs_server(rig):
    write_suite(rig, "@pytest.mark.gpugate(exclusive=True)\ndef test_it(): torch.empty(1)")
    server = f"{rig.program()[0]} 'linear 1' 'sleep 600000' >up &"
    run = f"{server} until test -s up; do sleep 0.02; done; {shlex.join(pytest_command())}"
    assert run_jobs(rig, {"name": "suite", "run": run, "max_wait": "30s"}).returncode == 0


def tasks(rig):
    return {lane["task"]: lane for lane in rig.status()["lanes"]}


def test_after_a_restart_a_tests_child_goes_back_to_that_test(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    source = f"""
        import subprocess

        def test_it():
            child = subprocess.Popen(["{rig.program()[0]}", "linear 1024", "sleep 600000"])
            note(os.getpid())
            until((HERE / "go").exists)
            child.kill()
    """
    write_suite(rig.start_daemon(), source)
    submit(rig, {"name": "suite", "run": pytest_command("-n", "1")})
    wait_for(lambda: notes(rig) and rig.held_gib() == 1)
    [child] = rig.machine.process_use()
    with stopped(int(notes(rig)[0])):
        with stopped(child):
            rig.stop_daemon()
            rig.start_daemon()
            wait_for(lambda: "suite" in tasks(rig))
        wait_for(lambda: rig.held_gib() == 1)
    wait_for(lambda: "test_suite.py::test_it" in tasks(rig))
    assert child in tasks(rig)["test_suite.py::test_it"]["pids"]
    release(rig, "go")
    assert states(rig) == {"suite": "passed"}, rig.gpugate("logs").stdout


@pytest.mark.skipif(not can_use_rocm_smi(), reason="namespaces are not allowed here")
@pytest.mark.parametrize("restarts", [False, True])
def test_what_drm_shows_of_the_suites_memory_is_not_charged_again(make_rig, restarts):
    """Had the step been charged the first 10 GiB too, there would be no room for the rest."""
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    source = f"""
        import collections, socket, sys
        sys.path.append("{ROOT}/tests/emulator")
        import vulkan

        def test_it():
            first = torch.empty(10)
            link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            link.connect(os.environ["EMULATED_GPU_SOCKET"])
            vulkan.publish(vulkan.cover_descriptors(), link, 0, collections.Counter(vram=10 << 30))
            note(os.getppid())
            until((HERE / "go").exists)
            time.sleep(0.5)  # for the supervisor to look
            rest = torch.empty(6)
    """
    write_suite(rig.start_daemon(), source)
    jobs = write_jobs(rig, {"name": "suite", "run": pytest_command(), "max_wait": "30s"})
    process = rig.start([*rig.machine.mount_command(), GPUGATE, "submit", "--wait", jobs])
    steward = int(wait_for(lambda: notes(rig))[0])
    if restarts:
        with stopped(steward):
            rig.stop_daemon()
            rig.start_daemon()
            wait_for(lambda: rig.held_gib() == 10)
        wait_for(lambda: "suite" in tasks(rig))
    release(rig, "go")
    assert (rig.finish(process).returncode, len(notes(rig))) == (0, 1)
