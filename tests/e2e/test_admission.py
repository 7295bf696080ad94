"""Commands against each other, and against memory that gpugate does not control."""

import re
import signal
import time

import pytest
from machine import GIB, MIB, Card
from rig import GPUGATE, Actor, children, stopped, wait_for

pytestmark = pytest.mark.native

OUT_OF_MEMORY = 2


@pytest.mark.parametrize("visible", [True, False], ids=["gated", "unseen"])
def test_jobs_that_allocate_late_never_hold_more_than_fits(rig, visible):
    def start_all(prefix):
        command = rig.program() if visible else ["env", "-u", "LD_PRELOAD", *rig.program()]
        return [Actor(rig, rig.start([*prefix, *command])) for _ in range(10)]

    bare = start_all([])
    assert [actor.do("linear 10240") for actor in bare].count(OUT_OF_MEMORY) == 8
    for actor in bare:
        actor.finish()
    wait_for(lambda: rig.card.used < GIB)
    rig.card.peak = rig.card.refusals = 0

    actors = start_all([GPUGATE, "run", "--vram", "10.5G", "--"])
    wait_for(lambda: rig.waiting() == 8, "all but two to queue, before any has allocated")
    for actor in actors:
        actor.send("linear 10240")
    while actors:
        actor = wait_for(lambda: next((a for a in actors if a.has_answered()), None))
        assert actor.answer() == 0
        actor.finish()
        actors.remove(actor)
    assert rig.card.refusals == 0
    assert 10 * GIB < rig.card.peak < 22 * GIB


def test_two_large_requests_at_once_are_granted_one_at_a_time(make_rig):
    rig = make_rig(Card(context=0)).set_timers(reading_gap=0).start_daemon()

    first, second = (rig.actor(gated=False) for _ in range(2))
    assert [first.do("linear 14336"), second.do("linear 14336")] == [0, OUT_OF_MEMORY]
    first.finish()
    second.finish()
    wait_for(lambda: rig.card.used < GIB)
    rig.card.refusals = 0

    actors = [rig.actor("--vram", "1M") for _ in range(2)]
    for _ in range(1000):
        for actor in actors:
            actor.send("linear 14336")
        winner = Actor.first_to_answer(actors)
        for actor in sorted(actors, key=lambda actor: actor is not winner):
            assert [actor.answer(), actor.do("free")] == [0, 0]
    assert rig.card.refusals == 0


def test_the_next_grant_waits_until_the_device_has_freed(make_rig):
    rig = make_rig(Card(free_lag=3)).start_daemon()
    holder = rig.holder(14)
    waiter = rig.actor()
    waiter.queue("linear 14336")
    bare = rig.actor(gated=False)
    with rig.machine.frees_held_back():
        holder.finish()
        wait_for(lambda: rig.held_gib() == 0)
        assert bare.do("linear 14336") == OUT_OF_MEMORY
    assert waiter.answer() == 0
    assert rig.card.refusals == 1


def test_foreign_use_shrinks_the_budget_and_is_named(rig):
    rig.use_foreign_beforehand(10 * GIB)
    assert rig.vram()["room_bytes"] == 13.5 * GIB - 16 * MIB

    whole = rig.run(rig.gated(["true"], "--vram", "20G", "--max-wait", "300ms"))
    assert whole.returncode == 125
    assert "after 300 ms without progress" in whole.stderr
    assert "foreign use takes 10.0 GiB" in whole.stderr

    allocation = rig.run(rig.gated(rig.program("linear 20480")))
    assert allocation.stdout == f"{OUT_OF_MEMORY}\n"
    assert "foreign use takes 10.0 GiB" in allocation.stderr


def test_a_command_that_waits_for_foreign_memory_holds_nobody_up_and_runs_when_it_goes(rig):
    rig.use_foreign_beforehand(10 * GIB)
    large = rig.start(rig.gated(["true"], "--vram", "20G"))
    wait_for(lambda: rig.waiting() == 1)
    rig.holder(5).finish()
    rig.machine.use_foreign(-10 * GIB)
    assert rig.finish(large).returncode == 0


def test_an_expired_wait_says_who_holds_what(rig):
    holder = rig.holder(14)
    result = rig.run(rig.gated(["true"], "--vram", "14G", "--max-wait", "200ms"))
    assert result.returncode == 125
    assert re.search(rf"pid {holder.process.pid} holds 1[45]\.", result.stderr)
    assert "for 'actor'" in result.stderr
    assert "--max-wait" in result.stderr


def test_a_late_reading_is_not_blamed_on_the_driver(rig):
    rig.holder(14)
    [sampler] = children(rig.daemon)
    with stopped(sampler):
        result = rig.run(rig.gated(["true"], "--vram", "14G", "--max-wait", "400ms"))
    assert "after 400 ms without progress" in result.stderr


def test_a_request_above_the_card_gets_the_drivers_error_without_waiting(rig):
    rig.holder(14)
    result = rig.run(rig.gated(rig.program(f"linear {1 << 30}"), "--rerun"))
    assert (result.returncode, result.stdout) == (1, f"{OUT_OF_MEMORY}\n")
    assert result.stderr.startswith("gpugate: too large: ")


def test_a_forked_child_has_its_own_connection_and_its_parents_task(rig):
    actor = rig.actor()
    assert [actor.do(s) for s in ("linear 1024", "fork", "linear 2048")] == [0, 0, 0]
    wait_for(lambda: rig.held_gib() == 3)
    [lane] = rig.status()["lanes"]
    assert len(set(lane["pids"])) == 2
    assert actor.do("exit 0") == 0  # the child goes, and the parent answers
    wait_for(lambda: rig.held_gib() == 1)
    assert actor.do("linear 4096") == 0
    wait_for(lambda: rig.held_gib() == 5)


def test_one_thread_frees_while_another_waits(rig):
    rig.holder(8)
    actor = rig.actor()
    assert [actor.do("linear 10240"), actor.do("thread 10240")] == [0, 0]
    wait_for(lambda: rig.waiting() == 1)
    assert [actor.do("free"), actor.answer()] == [0, 0]


def test_each_program_under_make_is_a_task_of_its_own(rig):
    actor = rig.program()[0]
    recipe = f"\t{actor} 'linear 14336' 'sleep $(PAUSE)'\n"
    rig.write("Makefile", f"check: a b c d\na b c d:\n{recipe}")
    # Without -k, an early failure would keep make from starting the rest.
    bare = rig.start(["make", "-k", "-j4", "check", "PAUSE=60000"])
    wait_for(lambda: rig.card.refusals == 3)
    rig.kill(bare)
    wait_for(lambda: rig.card.used < GIB)

    result = rig.run(rig.gated(["make", "-j4", "check", "PAUSE=100"]))
    assert result.returncode == 0, result.stdout + result.stderr
    assert rig.card.refusals == 3
    assert list(rig.history()) == ["actor linear 14336 sleep 100"]


def test_a_run_inside_a_run_draws_on_its_parents_grant(rig):
    inner = rig.gated(rig.program("linear 18432"), "--vram", "19G", "--max-wait", "2s")
    result = rig.run(rig.gated(inner, "--vram", "20G"))
    assert (result.returncode, result.stderr) == (0, "")


def test_runs_inside_a_scope_queue_against_each_other(rig):
    inner = " ".join(map(str, rig.gated(rig.program(), "--vram", "14G")))
    scope = rig.start(rig.gated(["sh", "-c", f"exec 3<&0; {inner} <&3 & {inner} <&3; wait"]))
    wait_for(lambda: rig.waiting() == 1)
    assert sorted(lane["state"] for lane in rig.status()["lanes"]) == ["running", "waiting"]
    assert rig.finish(scope).returncode == 0


def test_tasks_that_wait_for_each_other_outside_the_gate_both_finish(make_rig):
    """The server's claim is the whole card, and it frees nothing until its client has allocated."""
    rig = make_rig().set_timers(stopped_growing=1).start_daemon()
    server, client = rig.actor(), rig.actor()
    assert [server.do("sleep 0"), client.do("sleep 0")] == [0, 0]
    began = time.monotonic()
    assert [server.do("linear 4096"), client.do("linear 4096")] == [0, 0]
    assert time.monotonic() - began > 0.9, "the client did not wait"
    assert [server.do("linear 4096"), client.do("linear 4096")] == [0, 0]


def test_a_deadlocked_command_is_rerun_only_on_request(rig):
    patient = rig.actor("--vram", "10G")
    assert patient.do("linear 10240") == 0
    script = f"echo attempt; read go; exec {rig.program()[0]} 'linear 10240' 'linear 10240'"
    victim = rig.start(rig.gated(["sh", "-c", script], "--vram", "10G", "--rerun"))
    victim.stdin.write(b"go\ngo\n")
    wait_for(lambda: rig.waiting() == 1)
    assert patient.do("linear 10240") == 0
    patient.finish()
    result = rig.finish(victim)
    assert result.returncode == 0
    assert result.stdout.split() == ["attempt", "0", str(OUT_OF_MEMORY), "attempt", "0", "0"]
    assert "running the command again" in result.stderr


def test_a_killed_holder_releases_its_memory_alone(rig):
    killed, kept = rig.holder(10), rig.holder(10)
    waiter = rig.actor()
    waiter.queue("linear 8192")
    rig.kill(killed.process, signal.SIGKILL)
    assert waiter.answer() == 0
    wait_for(lambda: rig.held_gib() == 18)
    assert kept.do("free") == 0
