"""What ctest, lit, meson and gtest all get, each against the real tool."""

import signal

import pytest
from machine import GIB, Card
from rig import is_alive, wait_for
from runner_suites import LOAD
from suite import notes

GROWS = "note:began take:10 take:8192 note:holding take:8192"


def waited_ms(rig):
    return max((lane["waited_ms"] for lane in rig.status()["lanes"]), default=0)


def steps_noted(rig):
    return [note.split()[0] for note in notes(rig)]


def run_into_deadlock(rig, command):
    rival = rig.holder(10)
    process = rig.start(command)
    wait_for(lambda: "holding" in steps_noted(rig) and rig.waiting() == 1)
    assert rival.do("linear 10240") == 0
    rival.finish()
    return rig.finish(process)


def test_a_load_that_fails_bare_passes_with_a_task_for_each_test(rig, suite):
    suite.write({name: steps.replace(":500", ":200") for name, steps in LOAD.items()})
    assert suite.bare().returncode != 0
    assert rig.card.refusals > 0
    rig.card.refusals = 0
    result = suite.gated()
    assert (result.returncode, suite.failed(), rig.card.refusals) == (0, set(), 0), result.stderr
    assert result.stderr.count("gpugate: peak use") == 1
    assert "cannot follow" not in result.stderr
    peaks = {name: record["peak_bytes"] for name, record in rig.history().items()}
    assert peaks == {suite.task(f"hold{i}"): (i * 5 % 12 + 1) * GIB for i in range(48)}
    assert suite.report()["totals"]["verdicts"] == {"passed": 48}
    assert suite.properties("hold1")["gpugate_peak_bytes"] == str(6 * GIB)


def test_tests_with_no_history_run_side_by_side(suite):
    suite.write({"a": "take:1024 create:a until:b", "b": "take:1024 create:b until:a"})
    assert suite.gated().returncode == 0
    assert suite.report()["totals"]["waited_ms"] < 5000


def test_the_clock_stops_in_the_queue_and_nowhere_else(rig, suite):
    suite.write({"queued": "take:8192", "hung": "sleep:600000"}, timeout=3)
    holder = rig.holder(20)
    process = rig.start(suite.command())
    wait_for(lambda: waited_ms(rig) > 4000)
    holder.finish()
    result = rig.finish(process)
    assert (result.returncode != 0, suite.failed()) == (True, {"hung"})
    assert any(word in result.stdout + result.stderr for word in ("TIMEOUT", "timed out"))
    assert int(suite.properties("queued")["gpugate_waited_ms"]) > 4000


@pytest.mark.parametrize("when_refused", ["take", "take-or-skip", "take-or-hang"])
def test_a_victim_runs_again_and_is_reported_once(rig, suite, when_refused):
    suite.write({"grows": GROWS.replace("holding take", f"holding {when_refused}") + " note:done"})
    result = run_into_deadlock(rig, suite.command())
    assert (result.returncode, suite.failed()) == (0, set()), result.stdout + result.stderr
    assert steps_noted(rig) == ["began", "holding", "began", "holding", "done"]
    assert "OutOfMemory" not in result.stdout
    assert "1 rerun" in result.stderr


def test_nothing_runs_twice_when_that_is_forbidden(rig, suite):
    grows = "note:began take:9000 sleep:200 take:9000"
    suite.write({"a": grows, "b": grows, "c": grows})
    assert suite.gated("--no-rerun").returncode == 0
    assert steps_noted(rig) == ["began"] * 3
    assert suite.report()["totals"]["waited_ms"] > 0


def test_a_test_that_can_never_fit_gets_its_verdict(suite):
    result = suite.write({"huge": "take:30000", "plain": "fail", "fine": "take:1"}).gated()
    assert (result.returncode != 0, suite.failed()) == (True, {"huge", "plain"})
    assert f"gpugate: {suite.task('huge')}: too large: it needs at least" in result.stderr
    assert suite.properties("huge")["gpugate_verdict"] == "too large"
    assert "gpugate_verdict" not in suite.properties("plain")


def test_a_limit_holds_for_each_test(suite):
    result = suite.write({"over": "take:4096", "under": "take:1024"}).gated("--limit=2G")
    assert (result.returncode != 0, suite.failed()) == (True, {"over"})
    assert "past its limit of 2.0 GiB" in result.stdout + result.stderr


def test_an_exclusive_run_does_not_wait_for_itself(suite):
    suite.write({"a": "take:1024", "b": "take:1024"})
    assert suite.gated("--exclusive", "--max-wait=20s").returncode == 0


def test_tests_are_spread_over_the_gpus(make_rig, suite_on, runner):
    rig = make_rig(Card(), Card()).start_daemon()
    tests = {"a": "take:20000 create:a until:b", "b": "take:20000 create:b until:a"}
    assert suite_on(rig, runner).write(tests).gated("--max-wait=30s").returncode == 0
    assert [card.peak > 19 * GIB for card in rig.machine.cards] == [True, True]


def test_a_failure_is_retried_alone_only_when_asked(rig, suite):
    suite.write(
        {
            "shy": "until:started fail-if:busy",
            "noisy": "create:busy create:started sleep:1500 remove:busy",
            "broken": "note:broken fail",
        }
    )
    suite.gated()
    assert (suite.failed(), steps_noted(rig)) == ({"shy", "broken"}, ["broken"])
    (rig.work / "started").unlink()
    result = suite.gated("--retry-alone")
    assert (suite.failed(), steps_noted(rig)) == ({"broken"}, ["broken"] * 3)
    assert "1 test passed only when retried alone" in result.stderr
    marks = suite.properties("shy")
    assert (marks["gpugate_retried_alone"], marks["gpugate_verdict"]) == ("true", "passed")
    assert suite.task("noisy") in marks["gpugate_advice"]
    assert marks["gpugate_advice"] in result.stderr
    assert "gpugate_retried_alone" not in suite.properties("noisy")


def test_a_run_passes_if_each_retry_does(suite):
    suite.write(
        {
            "shy": "until:started fail-if:busy",
            "noisy": "create:busy create:started sleep:1500 remove:busy",
        }
    )
    assert suite.gated("--retry-alone").returncode == 0
    assert suite.report()["totals"]["verdicts"] == {"passed": 2}


def test_an_interrupt_leaves_no_process_and_calls_nothing_failed(rig, suite):
    suite.write({"runs": "take:1024 note:up sleep:600000", "waits": "until:notes take:20000"})
    rig.holder(10)
    wait_for(lambda: rig.gpugate("report").returncode == 0)  # so that its run is not the latest
    process = rig.start(suite.command())
    wait_for(lambda: rig.waiting() == 1)
    pid = int(notes(rig)[0].split()[1])
    rig.kill(process, signal.SIGINT)
    wait_for(lambda: not is_alive(pid) and len(rig.status()["lanes"]) == 1)
    assert not list(rig.folder.glob("gpugate-*"))
    assert set(suite.report()["totals"]["verdicts"]) == {"cancelled"}


def test_a_run_outlives_its_daemon(make_rig, suite_on, runner):
    rig = make_rig().start_on_demand().start_daemon()
    tests = {"a": "take:15000 note:a until:go", "b": "until:notes take:15000"}
    process = rig.start(suite_on(rig, runner).write(tests).command())
    wait_for(lambda: rig.waiting() == 1)
    rig.stop_daemon(signal.SIGKILL)
    wait_for(lambda: rig.waiting() == 1)
    rig.write("go", "")
    assert (rig.finish(process).returncode, rig.card.refusals) == (0, 0)


@pytest.mark.parametrize("kernel", ["illegal-access", "aperture-violation"])
def test_a_fault_fails_only_its_own_test(suite, kernel):
    """With one job, gtest has the tests in batches, whose context the first kind spoils."""
    tests = {f"test{i}": "take:1" for i in range(12)} | {"test4": f"take:1 launch:{kernel}"}
    assert suite.write(tests).gated(jobs=1).returncode != 0
    assert suite.failed() == {"test4"}
    assert suite.properties("test4")["gpugate_verdict"] == "GPU fault"
