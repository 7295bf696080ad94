"""Heaps, and memory that does not pass the gate."""

import json
import re
import shlex
import sys

import pytest
from jobs import results, write_jobs
from machine import GIB, MIB, Card
from rig import GPUGATE, ROOT, can_use_rocm_smi, wait_for
from suite import outcomes, pytest_command, reruns, run_bare, write_suite

native = pytest.mark.native
in_namespace = pytest.mark.skipif(not can_use_rocm_smi(), reason="namespaces are not allowed here")


def vulkan(*steps):
    return [sys.executable, ROOT / "tests/emulator/vulkan.py", *steps]


def shares(rig):
    return {share["heap"]: share for lane in rig.status()["lanes"] for share in lane["memory"]}


@native
def test_each_heap_has_its_own_budget(rig):
    first = rig.actor("--vram", "200M", "--heap", "visible")
    first.do("count")
    assert {heap: share["taken_bytes"] for heap, share in shares(rig).items()} == {
        "visible": 200 * MIB,
        "vram": 200 * MIB,
    }
    second = rig.actor("--vram", "200M", "--heap", "visible")
    wait_for(lambda: rig.waiting() == 1)
    for options in (["--vram", "20G"], ["--vram", "7G", "--heap", "gtt"]):
        assert rig.gpugate("run", *options, "true").returncode == 0
    first.finish()
    assert second.do("count") == (0, 1)


@native
def test_a_request_that_its_heap_can_never_hold_names_one_that_could(make_rig):
    rig = make_rig(Card(total=48 * GIB)).start_daemon()
    result = rig.gpugate("run", "--vram", "26G", "--heap", "visible", "true")
    assert result.returncode == 125
    assert (
        "26.0 GiB can never fit in the visible heap of GPU 0000:03:00.0, which has 256 MiB"
        in result.stderr
    )
    assert (
        "its vram heap (48.0 GiB) could hold that with --heap vram, or ask for less"
        in result.stderr
    )


@in_namespace
@pytest.mark.parametrize("options", [[], ["--vram", "27G"]])
def test_running_out_while_vram_has_room_shows_each_heap(make_rig, options):
    rig = make_rig(Card(total=48 * GIB)).start_daemon()
    result = rig.run([*rig.machine.mount_command(), *rig.gated(vulkan("visible 26624"), *options)])
    assert result.returncode == 1
    assert result.stderr.startswith("vkAllocateMemory: VK_ERROR_OUT_OF_DEVICE_MEMORY\n")
    assert "while VRAM had room for 48.0 GiB" in result.stderr
    assert "vram 16 MiB of 48.0 GiB, visible 0 B of 256 MiB, gtt 0 B of 8.0 GiB" in result.stderr


@in_namespace
def test_a_vulkan_programs_use_is_charged_to_it(rig):
    command = rig.gated(vulkan("vram 3072", "gtt 1024", "visible 100", "wait"), "--vram", "4G")
    rig.start([*rig.machine.mount_command(), *command]).stdout.readline()
    expected = {"vram": 3172 * MIB, "gtt": GIB, "visible": 100 * MIB}
    wait_for(lambda: {heap: share["held_bytes"] for heap, share in shares(rig).items()} == expected)
    wait_for(lambda: rig.vram()["room_bytes"] > 19 * GIB and rig.vram()["foreign_bytes"] < GIB)


@in_namespace
@pytest.mark.slow
def test_vulkan_jobs_are_rerun_in_a_crowd_and_then_admitted_whole(make_rig):
    rig = make_rig(cpu_slots=3).start_daemon()
    # A job that fails stays until the daemon has a reading that shows the crowd.
    await_reading = f"sleep 0.2; {GPUGATE} status >/dev/null"
    program = shlex.join(map(str, vulkan("vram 14336", "sleep 1000")))
    run = f"{program} || {{ {await_reading}; exit 1; }}"
    file = write_jobs(rig, *({"name": name, "run": run} for name in "abc"))
    for first in (True, False):
        result = rig.run([*rig.machine.mount_command(), GPUGATE, "submit", "--wait", file])
        assert result.returncode == 0, result.stdout
        assert any(job["reruns"] for job in results(rig).values()) == first


@native
@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_hidden_memory_is_charged_to_its_process(make_rig, vendor):
    rig = make_rig(vendor=vendor, context_size="512M").start_daemon()
    actor = rig.actor()
    assert (actor.do("linear 1024"), actor.do("hidden 6144")) == (0, 0)
    wait_for(lambda: shares(rig)["vram"]["unseen_bytes"] >> 24 in range(383, 385))
    assert rig.vram()["foreign_bytes"] < 64 * MIB
    assert "6.0 GiB of it did not pass the gate" in rig.gpugate("status").stdout
    actor.finish()
    assert [record["peak_bytes"] >> 30 for record in rig.history().values()] in ([7], [6])


@native
def test_the_charge_is_lifted_when_the_drivers_figure_falls_to_nothing(make_rig):
    rig = make_rig(Card(context=0)).start_daemon()
    assert rig.actor().do("hidden 14336") == 0
    wait_for(lambda: shares(rig)["vram"]["unseen_bytes"] > 12 * GIB)
    waiter = rig.actor("--vram", "14G", "--max-wait", "20s")
    wait_for(rig.waiting)
    rig.machine.free_all_unseen()
    assert waiter.do("linear 14336") == 0


@native
def test_a_figure_for_another_pid_is_charged_to_nobody(rig):
    rig.machine.pid_shift = 1 << 22
    actor = rig.actor()
    assert (actor.do("linear 1024"), actor.do("hidden 6144")) == (0, 0)
    wait_for(lambda: rig.vram()["foreign_bytes"] > 4 * GIB)
    assert shares(rig)["vram"]["unseen_bytes"] == 0
    assert rig.vram()["room_bytes"] < 17 * GIB


@native
@pytest.mark.parametrize("name", ["HIPBLAS_WORKSPACE_CONFIG", "CUBLAS_WORKSPACE_CONFIG"])
def test_blas_workspaces_count_in_the_expected_floor(rig, name):
    rig.holder(21)
    hungry = rig.actor("--rerun", env={name: ":1048576:2:4096:256"})
    hungry.queue("linear 1")
    wanted = [share["wanted_bytes"] for lane in rig.status()["lanes"] for share in lane["memory"]]
    assert max(wanted) == 768 * MIB + 3 * GIB
    assert rig.run(rig.gated(rig.program("linear 1"), "--rerun")).returncode == 0


def test_a_leak_outside_the_framework_is_named(rig):
    source = """
        def test_before():
            torch.empty(1)

        def test_workspace():
            torch.leak(3)

        def test_code():
            torch.load_code(3)
            until(lambda: '"unseen_bytes": 29' in os.popen("$GPUGATE_PROGRAM status --json").read())
    """
    write_suite(rig, source)
    result = rig.run(rig.gated(pytest_command(), "--summary", "summary.json"))
    assert (
        "3.0 GiB  test_suite.py::test_workspace (3.0 GiB outside the framework's allocator)"
        in result.stdout
    )
    assert re.search(r"::test_code \(2\.\d GiB outside", result.stdout)
    summary = json.loads((rig.work / "summary.json").read_text())
    leaks = {leak["task"]: leak["outside_framework_bytes"] for leak in summary["leaks"]}
    assert (summary["tasks"], len(leaks)) == (3, 2)
    assert round(leaks["test_suite.py::test_workspace"] / GIB) == 3


@pytest.mark.parametrize("through", ["leak", "load_code"])
@pytest.mark.slow
def test_with_a_limit_a_runaway_fails_alone(rig, through):
    source = f"""
        def test_runaway():
            try:
                while True:
                    torch.{through}(0.25)
                    time.sleep(0.04 if "LD_PRELOAD" in os.environ else 0)
            finally:
                note("ended")

        @pytest.mark.parametrize("case", range(6))
        def test_neighbour(case):
            until(lambda: "LD_PRELOAD" in os.environ or notes())
            memory = torch.empty(3)
            time.sleep(0.3)
    """
    write_suite(rig, source)
    assert "7 failed" in run_bare(rig, "-n", "3").stdout
    result = rig.run(rig.gated(pytest_command("-n", "3"), "--limit", "4G"))
    found = outcomes(rig)
    assert found.pop("test_runaway") in ("failure", "error")
    assert set(found.values()) == {"passed"}
    assert "test_runaway: too large: it went past its limit of 4.0 GiB" in result.stdout
    assert reruns(result) == 0


@native
@pytest.mark.parametrize(
    "steps", [["linear 3072", "linear 3072"], ["linear 1", "hidden 6144", "sleep 60000"]]
)
@pytest.mark.parametrize("options", [[], ["--vram", "100%"]])
def test_a_limit_stops_a_command(rig, steps, options):
    result = rig.run(rig.gated(rig.program(*steps), "--limit", "4G", *options))
    assert result.returncode in (1, -9)
    assert "gpugate: too large: it went past its limit of 4.0 GiB" in result.stderr
