"""Exclusive mode: the card drains, and nothing else runs on it."""

import signal

import pytest
from jobs import await_cpu, noting, release, states, submit, until
from machine import Card
from rig import GPUGATE, wait_for
from suite import assert_passed, notes, pytest_command, reruns, run_bare, write_suite

native = pytest.mark.native


def reasons(rig):
    return [lane["reason"] for lane in rig.status()["lanes"] if lane["waited_ms"] >= 100]


@native
@pytest.mark.parametrize("options", [[], ["--vram", "1G"]])
def test_the_card_drains_and_newcomers_wait_their_turn(rig, options):
    running = rig.holder(1)
    benchmark = rig.actor("--exclusive", *options)
    wait_for(lambda: reasons(rig) == ["the running tasks have to end first"])
    newcomer = rig.actor()
    newcomer.queue("linear 1")
    assert running.do("linear 1024") == 0
    running.finish()
    assert benchmark.do("linear 20480") == 0
    assert "an exclusive task has it, or is next" in reasons(rig)
    assert not newcomer.has_answered()
    assert "waiting for GPU 0000:03:00.0: the running tasks" in benchmark.finish()
    assert newcomer.answer() == 0


@native
def test_it_waits_for_a_job_that_has_yet_to_come_to_the_gate(rig):
    submit(rig, {"name": "a", "run": f"{noting('on')}; {until('go')}"})
    wait_for(lambda: notes(rig))
    result = rig.gpugate("run", "--exclusive", "--max-wait=100ms", "true")
    assert (result.returncode, "the running tasks have to end" in result.stderr) == (125, True)


@native
def test_jobs_that_each_start_an_exclusive_command_take_turns(make_rig):
    rig = make_rig(cpu_slots=2).start_daemon()
    both = "until test $(wc -l <notes) = 2; do sleep 0.02; done"
    run = f"{noting('on')}; {both}; {GPUGATE} run --exclusive -- sh -c 'mkdir lock && rmdir lock'"
    submit(rig, *({"name": name, "run": run, "vram": "1G", "max_wait": "30s"} for name in "ab"))
    assert states(rig) == {"a": "passed", "b": "passed"}


@native
def test_exclusive_commands_inside_an_exclusive_job_cost_it_no_rerun(rig):
    inner = f"{GPUGATE} run --exclusive -- sleep 0.3 &"
    submit(rig, {"name": "a", "run": f"{noting('ran')}; {inner * 3} wait", "exclusive": True})
    assert (states(rig), notes(rig)) == ({"a": "passed"}, ["ran"])


@native
def test_it_takes_one_card_and_leaves_the_others(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    benchmark = rig.actor("--exclusive")
    taken = benchmark.do("address")
    others = [rig.actor("--vram", "1G").do("address") for _ in range(3)]
    assert taken not in others


@native
def test_it_outlasts_a_daemon_restart(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    benchmark = rig.start_daemon().actor("--exclusive")
    assert benchmark.do("count") == (0, 1)
    rig.stop_daemon(signal.SIGKILL)
    newcomer = rig.start_daemon().actor("--vram", "1G")
    wait_for(lambda: any(lane["waited_ms"] > 2500 for lane in rig.status()["lanes"]))
    benchmark.finish()
    assert newcomer.do("linear 1") == 0


@native
def test_it_can_pause_the_cpu_slots(make_rig):
    rig = make_rig(cpu_slots=2).start_daemon()
    submit(
        rig,
        {"name": "a", "compile": until("a")},
        {"name": "b", "compile": noting("b"), "after": "a"},
    )
    await_cpu(rig, steps=1)
    assert rig.gpugate("run", "--exclusive", "true").returncode == 0
    benchmark = rig.actor("--exclusive", "--pause-cpu")
    wait_for(lambda: rig.waiting() == 1)
    release(rig, "a")
    assert benchmark.do("linear 1") == 0
    await_cpu(rig, steps=0, waiting=1)
    assert notes(rig) == []
    benchmark.finish()
    assert states(rig) == {"a": "passed", "b": "passed"}


@native
def test_a_step_that_is_queued_for_another_card_is_paused_too(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    second_card = {"ROCR_VISIBLE_DEVICES": "1"}
    holder = rig.actor("--vram", "20G", env=second_card)
    holder.do("count")
    submit(rig, {"name": "a", "run": noting("a"), "vram": "10G"}, env=second_card)
    wait_for(lambda: rig.waiting() == 1)
    benchmark = rig.actor("--exclusive", "--pause-cpu")
    benchmark.do("count")
    holder.finish()
    wait_for(lambda: rig.vram(1)["room_bytes"] > 20 << 30)
    assert (reasons(rig), notes(rig)) == (["an exclusive task has it, or is next"], [])
    assert "--gpus all gives it every one" in benchmark.finish()
    assert states(rig) == {"a": "passed"}


# Each worker keeps memory that its tests work on, so that most of them never come to the gate.
BENCHMARKS = """
    @pytest.fixture(scope="session")
    def kept():
        return torch.empty(1)

    def work(kind):
        note(f"{kind} +")
        time.sleep(0.15)
        note(f"{kind} -")

    CASES = [pytest.param(i, marks=[pytest.mark.perf] * (i % 8 == 6)) for i in range(24)]

    @pytest.mark.parametrize("case", CASES)
    def test_it(kept, case, request):
        if os.environ.get("BARE") and case < 8:
            work("benchmark")
        work("benchmark" if request.node.get_closest_marker("perf") else "test")

    @pytest.mark.gpugate(exclusive=True)
    def test_marked(kept):
        work("benchmark")
"""


def benchmarks_ran_alone(lines):
    running = []
    for kind, sign in map(str.split, lines):
        running.append(kind) if sign == "+" else running.remove(kind)
        if "benchmark" in running and len(running) > 1:
            return False
    return True


@pytest.mark.slow
def test_a_suites_benchmarks_run_alone_beside_idle_floors(rig):
    write_suite(rig, BENCHMARKS)
    rig.run(pytest_command("-n", "4"), env={"BARE": "1"})
    assert not benchmarks_ran_alone(notes(rig))
    (rig.work / "notes").unlink()
    result = rig.run(
        rig.gated(pytest_command("-n", "4"), "--exclusive-marker", "perf and not slow")
    )
    assert_passed(rig, result, 25)
    assert notes(rig).count("benchmark +") == 4
    assert benchmarks_ran_alone(notes(rig))
    assert "; 0 retired" in result.stdout
    refused = rig.run(rig.gated(pytest_command(), "--exclusive-marker", "perf and"))
    assert refused.returncode == 4
    assert "gpugate: --exclusive-marker: 'perf and'" in refused.stderr


def test_a_worker_that_has_used_two_cards_waits_its_turn_on_both(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    source = """
        def test_first():
            memory = [torch.empty(1, device=device) for device in (0, 1)]
            note("first")
            until((HERE / "go").exists)

        def test_second():
            note("second")
    """
    write_suite(rig, source)
    suite = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: notes(rig))
    benchmark = rig.actor("--exclusive", env={"ROCR_VISIBLE_DEVICES": "1"})
    wait_for(rig.waiting)
    release(rig, "go")
    benchmark.do("count")
    wait_for(lambda: rig.waiting() or len(notes(rig)) == 2)
    assert notes(rig) == ["first"]
    benchmark.finish()
    assert_passed(rig, rig.finish(suite), 2)


def test_exclusive_tests_that_reach_for_each_others_card_both_pass(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    source = """
        @pytest.mark.gpugate(exclusive=True)
        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            own = torch.empty(1, device=0)
            meet("on its own card", 2)
            other = torch.empty(1, device=1)
    """
    write_suite(rig, source)
    result = rig.run(rig.gated(pytest_command("-n", "2"), "--max-wait=60s"))
    assert_passed(rig, result, 2)
    assert reruns(result) >= 1


def test_a_tests_marker_adds_to_its_modules(rig):
    source = """
        pytestmark = pytest.mark.gpugate(exclusive=True)

        @pytest.mark.gpugate(exclusive=False)
        def test_excused():
            note("excused")

        @pytest.mark.gpugate(vram="1G")
        def test_sized():
            note("sized")
    """
    write_suite(rig, source)
    rig.holder(1)
    result = rig.run(rig.gated(pytest_command(), "--max-wait=200ms"))
    assert ("1 passed, 1 error" in result.stdout, notes(rig)) == (True, ["excused"])


@pytest.mark.slow
def test_a_whole_run_holds_the_card_and_is_still_gated_inside(rig):
    source = """
        @pytest.mark.parametrize("case", range(4))
        def test_it(case):
            meet("begun", 2)
            memory = torch.empty(14)
            until((HERE / "go").exists)

        @pytest.mark.gpugate(exclusive=True)
        def test_benchmark():
            pass
    """
    write_suite(rig, source)
    release(rig, "go")
    assert "HIP out of memory" in run_bare(rig, "-n", "2").stdout
    (rig.work / "go").unlink()
    suite = rig.start(rig.gated(pytest_command("-n", "2"), "--exclusive"))
    wait_for(lambda: rig.held_gib() == 14 and rig.waiting() == 1)
    outsider = rig.start(rig.gated(["test", "-s", "report.xml"], "--exclusive"))
    (rig.work / "report.xml").unlink()
    wait_for(lambda: rig.waiting() == 2)
    release(rig, "go")
    assert_passed(rig, rig.finish(suite), 5)
    assert rig.finish(outsider).returncode == 0
