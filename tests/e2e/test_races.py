"""Orders of events that the fuzzer and the chaos test have found to matter."""

import signal
import socket

import pytest
from machine import GIB
from rig import PATIENCE, wait_for

import wire

pytestmark = pytest.mark.native

OWNER = 2
OUT_OF_MEMORY = 2


def test_a_process_may_open_a_lane_while_another_of_its_threads_waits(rig):
    holder = rig.holder(20)
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(rig.folder / "state/gpugate.sock"))
        peer.settimeout(PATIENCE)
        peer.sendall(
            wire.frame("HELLO", 1, VERSION=1, RUN=1, OWN_LANE=1, NAME="command")
            + wire.frame("ACQUIRE", 2, AMOUNT={"GPU": rig.card.address, "BYTES": 8 * GIB})
            + wire.frame("JOIN", 3, RUN=1, OWN_LANE=1, FLAGS=OWNER)
        )
        assert [wire.HEADER.unpack_from(wire.receive(peer))[2] for _ in range(2)] == [1, 3]
        holder.finish()
        grant = wire.receive(peer)
    assert wire.HEADER.unpack_from(grant)[2] == 2
    answer = wire.fields(grant[wire.HEADER.size :])
    assert (wire.number(answer, "ERROR"), wire.number(answer, "ANSWER")) == (0, 0)


def test_a_process_of_a_run_outlasts_a_daemon_that_dies_before_greeting_it(make_rig):
    rig = make_rig()
    path = rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    actor = rig.start_daemon().actor()
    assert actor.do("sleep 0") == 0
    rig.stop_daemon()  # which takes its socket away, since nobody holds anything
    with socket.socket(socket.AF_UNIX) as dying:
        dying.bind(path)
        dying.listen()
        dying.settimeout(PATIENCE)
        actor.send("linear 1024")
        dying.accept()[0].close()
    rig.start_daemon()
    assert actor.answer() == 0
    assert rig.held_gib() == 1


def test_memory_is_waited_for_though_its_holders_supervisor_was_killed(rig):
    orphan = rig.actor_from(rig.gated(["sh", "-c", '"$0"; true', *rig.program()], "--name", "big"))
    assert orphan.do("linear 20480") == 0
    waiter = rig.actor("--rerun")
    waiter.queue("linear 8192")
    orphan.process.kill()
    wait_for(lambda: [lane["state"] for lane in rig.status()["lanes"]].count("idle") == 1)
    assert orphan.do("sleep 200") == 0
    assert orphan.do("free") == 0
    assert (waiter.answer(), rig.card.refusals) == (0, 0)


def test_a_task_gives_way_to_a_command_that_waits_without_its_supervisor(rig):
    command = ["sh", "-c", '"$0"; true', *rig.program()]
    orphan = rig.actor_from(rig.gated(command, "--vram", "6G"))
    assert orphan.do("linear 6144") == 0
    task = rig.actor("--rerun")
    assert task.do("linear 2048") == task.do("linear 8192") == 0
    orphan.process.kill()
    wait_for(lambda: [lane["state"] for lane in rig.status()["lanes"]].count("idle") == 1)
    orphan.queue("linear 8192")
    assert task.do("linear 8192") == OUT_OF_MEMORY
    task.send("exit 1")
    assert orphan.answer() == 0
    assert task.do("count") == (0, 1)  # its second attempt
    assert rig.card.refusals == 0


def test_a_command_that_reaches_a_new_daemon_before_its_supervisor_keeps_its_reservation(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    actor = rig.start_daemon().actor("--vram", "20G")
    assert actor.do("sleep 0") == 0
    actor.process.send_signal(signal.SIGSTOP)
    rig.stop_daemon(signal.SIGKILL)
    rig.start_daemon()
    assert actor.do("linear 1024") == 0
    actor.process.send_signal(signal.SIGCONT)
    wait_for(lambda: rig.vram()["granted_bytes"] >= 20 * GIB)
    assert len(rig.status()["lanes"]) == 1
    assert actor.do("linear 16384") == 0
