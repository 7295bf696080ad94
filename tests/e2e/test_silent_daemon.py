"""A daemon that is stopped keeps its connections open, and answers none."""

import os
import signal

import pytest
from ctest_trees import Tree
from rig import GPUGATE, wait_for

pytestmark = pytest.mark.native


def start_sleeper(rig, *options):
    process = rig.start(rig.gated(["sh", "-c", "touch begun; exec sleep 1000"], *options))
    wait_for((rig.work / "begun").exists)
    return process


@pytest.mark.parametrize("options", [[], ["--vram", "1G"]])
def test_a_run_keeps_its_timeout(rig, options):
    rig.set_timers(daemon_return=1000)
    process = start_sleeper(rig, "--timeout", "2s", *options)
    with rig.daemon_stopped():
        assert rig.finish(process, patience=60).returncode == 124


@pytest.mark.parametrize("options", [[], ["--vram", "1G"]])
def test_a_run_ends_on_an_interrupt(rig, options):
    rig.set_timers(daemon_return=1000)
    process = start_sleeper(rig, "--timeout", "1h", *options)
    with rig.daemon_stopped():
        process.send_signal(signal.SIGINT)
        assert rig.finish(process, patience=60).returncode == -signal.SIGINT


def test_an_interrupt_ends_a_command_that_cannot_act_on_it(rig):
    rig.set_timers(daemon_return=1000)
    process = rig.start(rig.gated(["sh", "-c", "trap '' INT; touch begun; exec sleep 1000"]))
    wait_for((rig.work / "begun").exists)
    with rig.daemon_stopped():
        process.send_signal(signal.SIGINT)
        assert rig.finish(process, patience=60).returncode == -signal.SIGINT


def test_ctest_does_not_wait_for_each_test_in_turn(rig):
    tests = "".join(f'add_test(t{i} sh -c "touch ../begun; sleep 1")\n' for i in range(1000))
    process = Tree(rig.set_timers(daemon_return=2)).write_tests(tests).start()
    wait_for((rig.work / "begun").exists)
    with rig.daemon_stopped():
        result = rig.finish(process, patience=60)
    assert (result.returncode, "the daemon does not answer" in result.stderr) == (125, True)


def test_each_wait_for_the_daemon_ends_with_its_cause(rig):
    rig.holder(14)
    rig.set_timers(daemon_return=2)
    waiter, finisher = rig.actor(), rig.actor("--vram", "1G")
    waiter.queue("linear 14336")
    assert finisher.do("linear 1") == 0
    with rig.daemon_stopped():
        status = rig.start([GPUGATE, "status"])
        assert waiter.answer() != 0
        assert "is it stopped?" in waiter.finish()
        finisher.finish()
        assert finisher.process.returncode == 0
        assert "is it stopped?" in rig.finish(status).stderr
    assert rig.run(rig.gated(rig.program("linear 1"), "--vram", "1G")).returncode == 0


@pytest.mark.parametrize("command", [["status"], ["run", "--", "true"]])
def test_the_wait_for_a_daemon_that_hangs_as_it_starts_ends_too(make_rig, command):
    rig = make_rig().start_on_demand().set_timers(daemon_return=1)
    log = rig.folder / "state/daemon.log"
    log.parent.mkdir(mode=0o700)
    os.mkfifo(log)  # opening it blocks, as on a file system that hangs
    try:
        result = rig.finish(rig.start([GPUGATE, *command]), patience=60)
    finally:
        with log.open("r+b", buffering=0):  # lets the daemon go on, and exit when it is idle
            log.unlink()
    assert result.returncode != 0
    assert "the daemon has not started" in result.stderr


def test_a_wait_outlasts_the_deadline_while_the_daemon_answers(rig):
    holder = rig.holder(14)
    waiter = rig.set_timers(daemon_return=2).actor()
    waiter.queue("linear 14336")
    wait_for(lambda: any(lane["waited_ms"] > 4500 for lane in rig.status()["lanes"]))
    holder.finish()
    assert waiter.answer() == 0
