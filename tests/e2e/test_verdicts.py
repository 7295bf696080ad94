"""Why a task failed, what is done about it, and the health of its card."""

import json
import sys
from pathlib import Path

import pytest
from jobs import await_cpu, noting, release, results, run_jobs, states, submit, until, write_jobs
from machine import GIB, Card
from rig import wait_for
from suite import (
    junit_properties,
    notes,
    outcomes,
    pytest_command,
    reruns,
    run_bare,
    run_gated,
    write_suite,
)

native = pytest.mark.native

SIGNATURES = {
    "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: The agent attempted": (
        "GPU fault",
        "AMD_SERIALIZE_KERNEL",
    ),
    "HW Exception by GPU node-2 (Agent handle: 0x1) reason :GPU Hang": (
        "GPU fault",
        "hung or was reset",
    ),
    "out of resource: shared memory, Required: 131072, Hardware limit: 65536": (
        "kernel limit",
        "More VRAM will not help",
    ),
    "RESOURCE_EXHAUSTED; 131072 bytes of shared memory; exceeded the limit of 65536": (
        "kernel limit",
        "LDS",
    ),
    "INTERNAL; VK_ERROR_INITIALIZATION_FAILED\nwhile invoking hal.executable.create": (
        "kernel limit",
        "LDS",
    ),
    "hipErrorNoBinaryForGpu: Unable to find code object": (
        "wrong target",
        "whose architecture is gfx90a",
    ),
    "HIP out of memory. Tried to allocate": ("too large", "Highest use: vram"),
    "our own ECC counter says: uncorrectable": ("GPU fault", "a kernel faulted"),
    "VK_ERROR_INITIALIZATION_FAILED in vkCreateInstance": ("failed", ""),
}


def dying(message):
    return ["sh", "-c", 'echo ran >>notes; echo "$0" >&2; kill -ABRT $$', message]


@native
def test_each_signature_gives_its_verdict_and_no_rerun(make_rig):
    extra = {"fault": ["ECC*uncorrectable"]}
    rig = make_rig(Card(gfx_target_version=90010), cpu_slots=9, signatures=extra).start_daemon()
    # Beside another job, a lack of memory would be a reason to run again.
    jobs = ({"name": message, "run": dying(message), "exclusive": True} for message in SIGNATURES)
    shown = run_jobs(rig, *jobs, options=["--junit", "report.xml"]).stdout
    assert len(notes(rig)) == len(SIGNATURES)
    found, properties = results(rig), junit_properties(rig)
    for message, (verdict, advice) in SIGNATURES.items():
        assert (found[message]["verdict"], properties[message]["gpugate_verdict"]) == (verdict,) * 2
        assert advice in found[message]["detail"]
        assert found[message]["detail"] == properties[message].get("gpugate_advice", "")
        assert found[message]["detail"] in shown


@native
def test_a_compile_can_hit_a_kernel_limit_but_nothing_else(rig):
    limit = dying("error: local memory (131072) exceeds limit (65536) in function")
    run_jobs(
        rig,
        {"name": "lds", "compile": limit},
        {"name": "quote", "compile": dying("hipErrorOutOfMemory")},
    )
    assert {name: job["verdict"] for name, job in results(rig).items()} == {
        "lds": "kernel limit",
        "quote": "failed",
    }


@native
@pytest.mark.parametrize("options", [[], ["--name", "it"]])
@pytest.mark.parametrize(
    ("steps", "line"),
    [
        (["linear 1", "aperture-violation"], "GPU fault: a kernel faulted on GPU 0000:03:00.0"),
        (
            ["linear 20480", "linear 8192"],
            "too large: it needs at least 28.0 GiB beside its context, and GPU",
        ),
    ],
)
def test_a_commands_verdict_is_told(rig, steps, line, options):
    result = rig.run(rig.gated(rig.program(*steps), "--summary", "summary.json", *options))
    assert f"gpugate: {line}" in result.stderr
    [told] = json.loads((rig.work / "summary.json").read_text())["verdicts"]
    assert f"{told['verdict']}: {told['advice']}".startswith(line)


@native
def test_a_command_that_cannot_be_rerun_is_told_that_it_was_crowded_out(rig):
    rig.holder(14)
    command = rig.gated(rig.program("hidden 12288"), "--vram", "1G")
    assert "gpugate: crowded out: " in rig.run(command, env={"ACTOR_EXPLAINS": "1"}).stderr


@native
@pytest.mark.parametrize("leaves", [True, False])
def test_a_job_that_meets_foreign_use_waits_once_for_it_to_go(rig, leaves):
    rig.use_foreign_beforehand(10 * GIB)
    job = {"run": rig.program("linear 20480"), "max_wait": "3m" if leaves else "2s"}
    submit(rig, {"name": "a", **job})
    if leaves:
        wait_for(
            lambda: [lane for lane in rig.status()["lanes"] if "outside gpugate" in lane["reason"]]
        )
        rig.machine.use_foreign(-10 * GIB)
    first = results(rig)["a"]
    assert (first["verdict"], first["reruns"]) == ("passed" if leaves else "too large", 1)
    assert leaves or "programs outside gpugate use 10.0 GiB" in first["detail"]
    run_jobs(rig, {"name": "b", **job})
    assert results(rig)["b"]["reruns"] == 0


@native
def test_a_job_built_for_one_of_two_architectures_finds_its_card(make_rig):
    rig = make_rig(Card(gfx_target_version=100300), Card(gfx_target_version=90010)).start_daemon()
    script = (
        f"{rig.program()[0]} address | grep -q $0 || {{ echo hipErrorNoBinaryForGpu; exit 1; }}"
    )
    places = [*(card.address for card in rig.machine.cards), "nowhere"]
    run_jobs(rig, *({"name": place, "run": ["sh", "-c", script, place]} for place in places))
    assert [job["verdict"] for job in results(rig).values()] == ["passed", "passed", "wrong target"]


@pytest.mark.parametrize("dist", ["load", "loadfile"])
def test_d9_a_fault_fails_one_test_and_replaces_its_worker(rig, dist):
    source = """
        def test_faults():
            memory = torch.empty(1)
            torch.illegal_access()

        def test_expects_a_fault():
            memory = torch.empty(1)
            with pytest.raises(RuntimeError):
                torch.illegal_access()

        @pytest.mark.parametrize("case", range(10))
        def test_later(case):
            torch.empty(1)
    """
    write_suite(rig, source)
    assert "12 failed" in run_bare(rig, "-n", "1").stdout
    result = run_gated(rig, "-n", "1", "--dist", dist)
    assert "1 failed, 11 passed" in result.stdout
    assert "gpugate: test_suite.py::test_faults: GPU fault: a kernel faulted" in result.stdout
    assert junit_properties(rig)["test_faults"]["gpugate_verdict"] == "GPU fault"
    assert (reruns(result), rig.card.probes) == (0, 2)


@pytest.mark.slow
def test_a_fault_that_aborts_the_worker_gets_its_verdict_and_spends_no_restart(rig):
    source = """
        @pytest.mark.parametrize("case", range(6))
        def test_aborts(case):
            memory = torch.empty(1)
            torch.aperture_violation()

        def test_other():
            torch.empty(1)
    """
    write_suite(rig, source)
    assert "maximum crashed workers reached" in run_bare(rig, "-n", "1").stdout
    result = run_gated(rig, "-n", "1")
    assert "6 failed, 1 passed" in result.stdout
    assert result.stdout.count("HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION") == 6
    assert junit_properties(rig)["test_aborts[5]"]["gpugate_verdict"] == "GPU fault"


def test_an_abort_is_judged_where_only_pythons_streams_are_captured(rig):
    source = """
        def test_talks():
            os.write(2, b"from a library")

        def test_aborts():
            torch.aperture_violation()
    """
    write_suite(rig, source)
    result = run_gated(rig, "-n", "1", "--capture=sys")
    assert junit_properties(rig)["test_aborts"]["gpugate_verdict"] == "GPU fault"
    assert ("from a library" in result.stderr, "from a library" in result.stdout) == (True, False)


def test_tests_that_a_reset_killed_are_run_again(rig):
    source = """
        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            memory = torch.empty(1)
            note("holding")
            until((HERE / "go").exists)
            torch.cuda.synchronize()
    """
    write_suite(rig, source)
    process = rig.start(rig.gated(pytest_command("-n", "2")))
    wait_for(lambda: len(notes(rig)) == 2)
    rig.machine.reset(0)
    release(rig, "go")
    result = rig.finish(process)
    assert list(outcomes(rig).values()) == ["passed"] * 2, result.stdout
    assert (result.returncode, reruns(result)) == (0, 2)


@native
def test_of_the_jobs_in_a_reset_only_the_one_that_hangs_the_card_fails(make_rig):
    rig = make_rig(cpu_slots=3).start_daemon()
    hang = "echo HW Exception by GPU node-1 reason :GPU Hang"
    stay = f"{noting('on')}; test -e reset && exit"
    submit(
        rig,
        {"name": "hangs", "run": f"{noting('on')}; {until('reset')}; {hang}; exit 1", "vram": "1G"},
        {"name": "told", "run": f"{stay}; {until('reset')}; {hang}; exit 1", "vram": "1G"},
        {"name": "silent", "run": f"{stay}; {until('later')}; exit 1", "vram": "1G"},
    )
    wait_for(lambda: len(notes(rig)) == 3)
    release(rig, "reset")
    wait_for(lambda: rig.card.probes)
    release(rig, "later")
    assert {name: job["verdict"] for name, job in results(rig).items()} == {
        "hangs": "GPU fault",
        "told": "passed",
        "silent": "passed",
    }


@native
@pytest.mark.parametrize("waits_for", ["memory", "a CPU slot"])
def test_a_job_that_had_yet_to_start_in_a_reset_is_not_excused_by_it(make_rig, waits_for):
    rig = make_rig(cpu_slots=1).start_daemon()
    holder = rig.holder(14)
    hang = "echo HW Exception by GPU node-1 reason :GPU Hang; exit 1"
    submit(
        rig,
        {"name": "queued", "run": "false", "vram": "14G"},
        {"name": "hangs", "run": f"{noting('on')}; {until('reset')}; {hang}"},
    )
    wait_for(lambda: notes(rig))
    if waits_for == "a CPU slot":
        holder.finish()
        await_cpu(rig, waiting=1)
    release(rig, "reset")
    wait_for(lambda: rig.card.probes)
    if waits_for == "memory":
        holder.finish()
    queued = results(rig)["queued"]
    assert (queued["verdict"], queued["reruns"]) == ("failed", 0)


def health(rig):
    return [gpu["health"] for gpu in rig.status()["gpus"]]


def break_card(rig, index, how):
    rig.machine.cards[index].health = how
    rig.run(
        rig.gated(rig.program("linear 1", "aperture-violation")),
        env={"ROCR_VISIBLE_DEVICES": str(index)},
    )
    wait_for(lambda: health(rig)[index] == "quarantined")


@native
@pytest.mark.parametrize("how", ["corrupting", "failing", "hanging"])
def test_a_card_that_fails_its_probe_is_quarantined_until_one_passes(make_rig, how):
    rig = make_rig(
        probe_deadline="2s" if how == "hanging" else "60s", probe_interval="200ms"
    ).start_daemon()
    holder = rig.actor("--vram", "14G")
    holder.do("count")
    waiter = rig.start(rig.gated(["true"], "--vram", "14G"))
    wait_for(lambda: rig.waiting() == 1)
    rig.card.health = how
    rig.gpugate("run", "--vram", "1G", *dying("Memory access fault by GPU node-1"))
    failed = rig.finish(waiter)
    assert failed.returncode == 125
    assert "is quarantined (" in failed.stderr
    assert "no healthy GPU is left" in failed.stderr
    assert "It is quarantined." in rig.gpugate("status").stdout
    rig.card.health = "healthy"
    wait_for(lambda: health(rig) == ["healthy"])
    assert rig.run(rig.gated(rig.program("linear 1"), "--vram", "1G")).returncode == 0


@native
def test_a_quarantined_cards_queue_moves_to_the_others(make_rig):
    rig = make_rig(Card(), Card(), cpu_slots=4).start_daemon()
    holders = {holder.do("address")[1]: holder for holder in (rig.holder(14), rig.holder(14))}
    run = rig.program("linear 14336", "address")
    submit(
        rig,
        {"name": "declared", "run": run, "vram": "15G"},
        *({"name": n, "run": run} for n in "ab"),
    )
    wait_for(lambda: rig.waiting() == 3)
    rig.card.health = "failing"
    holders[rig.card.address].send("aperture-violation")
    wait_for(lambda: health(rig) == ["quarantined", "healthy"])
    holders[rig.machine.cards[1].address].finish()
    assert set(states(rig).values()) == {"passed"}
    assert rig.gpugate("logs").stdout.count(f"0 {rig.machine.cards[1].address}") == 3


def test_workers_leave_a_quarantined_card(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    source = """
        @pytest.mark.parametrize("case", range(8))
        def test_it(case):
            torch.empty(1)
            note(torch.cuda.pci_address())
            until((HERE / "go").exists)
    """
    write_suite(rig, source)
    process = rig.start(rig.gated(pytest_command("-n", "2")))
    wait_for(lambda: len(set(notes(rig))) == 2)
    break_card(rig, 0, "failing")
    release(rig, "go")
    assert "8 passed" in rig.finish(process).stdout
    assert notes(rig).count(rig.card.address) == 1


def test_a_test_of_two_cards_gets_two_healthy_ones(make_rig):
    rig = make_rig(Card(), Card(), Card()).start_daemon()
    source = """
        def test_it():
            note("begun")
            until((HERE / "go").exists)
            memory = [torch.empty(1, device=device) for device in (0, 1)]
    """
    write_suite(rig, source)
    process = rig.start(rig.gated(pytest_command("-n", "1")))
    wait_for(lambda: notes(rig))
    break_card(rig, 1, "failing")
    release(rig, "go")
    assert "1 passed" in rig.finish(process).stdout


@native
def test_a_verdict_names_the_card_that_refused(make_rig):
    rig = make_rig(Card(), Card(total=8 * GIB)).start_daemon()
    result = rig.run(rig.gated(rig.program("linear 1", "device 1", "linear 10240")))
    assert "GPU 0000:13:00.0 has 8.0 GiB" in result.stderr


@native
def test_after_a_scripts_fault_each_card_that_it_used_is_probed(make_rig):
    rig = make_rig(Card(), Card(health="failing")).start_daemon()
    script = "$0 'device 1' 'linear 1' aperture-violation; $0 'linear 1'; exit 1"
    rig.run(rig.gated(["sh", "-c", script, *rig.program()]))
    wait_for(lambda: health(rig) == ["healthy", "quarantined"])


@native
@pytest.mark.parametrize("folder", ["/usr/bin", Path(sys.executable).parent], ids=["old", "new"])
def test_ctest_tells_the_verdicts_after_the_run_and_in_junit(rig, folder):
    rig.write(
        "CTestTestfile.cmake",
        f"""
        add_test("<huge> & \\"odd\\"" "{rig.program()[0]}" "linear 30720")
        add_test(plain "{rig.program()[0]}" "linear 1024" "exit")
        set_tests_properties(plain PROPERTIES LABELS quick)
        """,
    )
    result = rig.gpugate(
        "ctest", "--output-junit", "report.xml", env={"PATH": f"{folder}:{rig.env['PATH']}"}
    )
    assert 'gpugate: <huge> & "odd": too large: it needs at least 30.0 GiB' in result.stderr
    assert "plain" not in result.stderr
    huge, plain = junit_properties(rig).values()
    assert (huge["gpugate_verdict"], int(plain["gpugate_peak_bytes"]) >> 30) == ("too large", 1)
    assert "gpugate_verdict" not in plain


@native
@pytest.mark.parametrize("command", [["submit", "--wait", "jobs.json"], ["run", "sh", "lose.sh"]])
def test_a_program_that_never_comes_to_the_gate_is_judged_on_its_own_card(make_rig, command):
    rig = make_rig(Card(), Card()).start_daemon()
    pinned = {"ROCR_VISIBLE_DEVICES": "1"}
    rig.write("lose.sh", "echo VK_ERROR_DEVICE_LOST >&2; exit 1")
    write_jobs(
        rig,
        {"name": "first", "run": "true"},
        {"name": "a", "run": "sh lose.sh", "env": pinned, "after": "first"},
    )
    result = rig.gpugate(*command, env=pinned if command[0] == "run" else {})
    assert "GPU 0000:13:00.0 hung or was reset" in result.stdout + result.stderr
    wait_for(lambda: [card.probes for card in rig.machine.cards] == [0, 1])


def test_on_a_quarantined_card_only_the_tests_that_need_it_fail(rig):
    break_card(rig, 0, "failing")
    write_suite(rig, "def test_cpu(): pass\ndef test_gpu(): torch.empty(1)")
    assert "is quarantined, and it could not go to another" in run_gated(rig).stdout
    assert outcomes(rig) == {"test_cpu": "passed", "test_gpu": "failure"}
