"""Many clients, rude clients, and the daemon's stated limits."""

import contextlib
import resource
import socket
import struct
import subprocess

import pytest
from rig import GPUGATE, PATIENCE, wait_for

native = pytest.mark.native

HELLO, ACQUIRE, STATUS = 2, 7, 10
VERSION, FLAGS, AMOUNT, GPU, BYTES = 4, 11, 16, 17, 19
OBSERVER = 1


def field(tag, value):
    value = struct.pack("<q", value) if isinstance(value, int) else value
    return struct.pack("<HI", tag, len(value)) + value


def frame(kind, *fields):
    return struct.pack("<IHI", sum(map(len, fields)), kind, 1) + b"".join(fields)


def reply(peer):
    length, _, _ = struct.unpack("<IHI", peer.recv(10, socket.MSG_WAITALL))
    return peer.recv(length, socket.MSG_WAITALL)


@pytest.fixture
def connect(rig):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 5000:
        pytest.skip("too few descriptors are allowed here")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:

        def connect(flags=OBSERVER):
            peer = stack.enter_context(socket.socket(socket.AF_UNIX))
            peer.connect(str(rig.folder / "state/gpugate.sock"))
            peer.sendall(frame(HELLO, field(VERSION, 1), field(FLAGS, flags)))
            reply(peer)
            return peer

        yield connect


@pytest.mark.slow
def test_a_thousand_commands_at_once_are_served(rig, connect):
    """Under the sanitizers they would starve the other tests for a minute."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    commands = [rig.start(rig.gated(["cat"], "--vram", "48M"), **quiet) for _ in range(1000)]
    wait_for(lambda: len(rig.status()["lanes"]) == 1000 and 490 < rig.waiting() < 510)
    for command in commands:
        command.stdin.close()
    assert {command.wait(PATIENCE) for command in commands} == {0}


@native
def test_a_client_that_floods_and_never_reads_only_stalls_itself(rig, connect):
    flooder = connect()
    flooder.settimeout(1)
    with pytest.raises(socket.timeout):
        flooder.sendall(frame(STATUS) * 2_000_000)
    assert rig.run(rig.gated(rig.program("linear 1024"))).returncode == 0
    flooder.settimeout(None)
    assert all(b"lanes" in reply(flooder) for _ in range(2000))


@native
def test_too_many_connections_are_refused_with_the_reason(rig, connect):
    peers = [connect() for _ in range(4096)]
    refused = rig.gpugate("run", "true")
    assert refused.returncode == 125
    assert "has 4096 connections to the daemon already, which is the limit" in refused.stderr
    peers.pop().close()
    wait_for(lambda: rig.gpugate("run", "true").returncode == 0)


@native
def test_too_long_a_queue_is_refused_with_the_reason(rig, connect):
    rig.holder(14)
    amount = field(GPU, rig.card.address.encode() + b"\0") + field(BYTES, 14 << 30)
    peer = connect(flags=0)
    peer.sendall(frame(ACQUIRE, field(AMOUNT, amount)) * 4097)
    assert b"has 4096 requests waiting for a GPU already, which is the limit" in reply(peer)


@native
def test_too_large_a_message_is_refused_from_its_header(rig, connect):
    peer = connect()
    peer.sendall(struct.pack("<IHI", 17 << 20, STATUS, 1))
    assert peer.recv(1) == b""
    assert "is over the limit of 16777216" in (rig.folder / "daemon.stderr").read_text()


@native
def test_unfinished_messages_cost_bounded_memory(rig, connect):
    with pytest.raises(ConnectionError):
        for _ in range(20):
            connect().sendall(struct.pack("<IHI", 15 << 20, STATUS, 1) + bytes(14 << 20))
    assert "over 256 MiB of unfinished messages" in (rig.folder / "daemon.stderr").read_text()
    assert rig.status()["gpus"]


@native
def test_a_command_that_runs_itself_is_stopped(rig):
    script = rig.write("again.sh", f"exec {GPUGATE} run -- sh $0")
    result = rig.run(["sh", script])
    assert result.returncode == 125
    assert "runs are nested over 64 deep" in result.stderr
