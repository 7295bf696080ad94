"""Starting, stopping and losing the daemon; reading the cards; config; the wire."""

import json
import os
import signal
import socket
import struct

import pytest
from machine import GIB, Card
from rig import GPUGATE, can_use_rocm_smi, stopped, wait_for

pytestmark = pytest.mark.native


def daemon_pid(rig):
    return rig.status()["daemon"]["pid"]


@pytest.mark.parametrize("backend", ["rocm-smi", "sysfs", "nvml"])
def test_each_back_end_reads_two_cards(make_rig, backend):
    if backend == "rocm-smi" and not can_use_rocm_smi():
        pytest.skip("needs librocm_smi64 and a mount namespace")
    cards = Card(), Card(total=48 * GIB, address="0000:43:00.0")
    rig = make_rig(*cards, vendor="nvidia" if backend == "nvml" else "amd")
    rig.configure(
        backend=backend, sysfs_root=str(rig.machine.sysfs) if backend == "sysfs" else None
    )
    rig.start_daemon().machine.use_foreign(5 * GIB, 1)
    wait_for(lambda: rig.vram(1)["used_bytes"] == cards[1].used)
    gpus = rig.status()["gpus"]
    assert [(gpu["id"], gpu["backend"]) for gpu in gpus] == [(c.address, backend) for c in cards]
    assert [gpu["heaps"][0]["total_bytes"] for gpu in gpus] == [24 * GIB, 48 * GIB]
    assert "0000:43:00.0" in rig.gpugate("status").stdout


def test_rocm_smi_is_chosen_by_itself(make_rig):
    if not can_use_rocm_smi():
        pytest.skip("needs librocm_smi64 and a mount namespace")
    rig = make_rig()
    rig.configure(backend=None)
    assert "rocm-smi" in [gpu["backend"] for gpu in rig.start_daemon().status()["gpus"]]


def test_a_reservation_goes_to_the_first_visible_card(make_rig):
    rig = make_rig(Card(), Card(address="0000:43:00.0")).start_daemon()
    rig.actor("--vram", "4G", env={"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "0"})
    wait_for(lambda: rig.vram(1)["granted_bytes"] == 4 * GIB)


def test_clients_that_start_together_share_one_daemon_which_exits_when_idle(make_rig):
    rig = make_rig(idle_exit="3s").start_on_demand()
    clients = [rig.start([GPUGATE, "status", "--json"]) for _ in range(8)]
    pids = {json.loads(rig.finish(client).stdout)["daemon"]["pid"] for client in clients}
    assert len(pids) == 1
    wait_for(lambda: not (rig.folder / "state/gpugate.sock").exists())


def test_the_state_folder_may_have_a_long_path(make_rig):
    rig = make_rig().start_on_demand()
    rig.env["GPUGATE_STATE_DIR"] = str(rig.folder / ("long" * 40))
    assert rig.run(rig.gated(rig.program("linear 1"))).returncode == 0


def test_a_signal_to_the_commands_group_does_not_reach_the_daemon(make_rig):
    rig = make_rig(idle_exit="5s").start_on_demand()
    holder = rig.holder(1)
    before = daemon_pid(rig)
    other = rig.holder(1)
    rig.kill(holder.process, signal.SIGTERM)
    assert daemon_pid(rig) == before
    assert other.do("free") == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_holdings_and_waits_survive_a_restart(make_rig, number):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.start_daemon()
    reserved = rig.actor("--vram", "6G")  # has allocated nothing, so only the ledger knows of it
    holder = rig.holder(8)
    wait_for(lambda: rig.vram()["granted_bytes"] > 14 * GIB)
    waiter = rig.actor()
    waiter.queue("linear 12288")
    rig.stop_daemon(number)
    rig.start_daemon()
    wait_for(lambda: any(lane["waited_ms"] > 2500 for lane in rig.status()["lanes"]))
    assert rig.held_gib() == 8
    assert not waiter.has_answered()
    reserved.finish()
    assert waiter.answer() == 0
    assert holder.do("free") == 0
    assert rig.card.refusals == 0


def test_after_a_restart_memory_that_was_admitted_whole_is_still_waited_for(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    unseen = rig.gated(["env", "-u", "LD_PRELOAD", *rig.program()], "--vram", "18G")
    holder = rig.start_daemon().actor_from(unseen)
    assert holder.do("linear 16384") == 0
    neighbour = rig.actor()
    assert neighbour.do("linear 64") == 0
    with stopped(holder.process.pid):  # so that the card is read before it is back
        rig.stop_daemon()
        rig.start_daemon()
        wait_for(lambda: rig.vram()["foreign_bytes"] > 15 * GIB)
    wait_for(lambda: rig.vram()["granted_bytes"] >= 18 * GIB)
    neighbour.send("linear 10240")
    wait_for(
        lambda: (
            neighbour.has_answered()
            or any(lane["waited_ms"] > 2500 for lane in rig.status()["lanes"])
        )
    )
    holder.finish()
    assert (neighbour.answer(), rig.card.refusals) == (0, 0)


def test_after_a_restart_a_nested_run_that_is_back_first_leaves_its_parent_the_lane(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    inner = rig.gated(rig.program(), "--name", "inner", "--vram", "2G")
    holder = rig.start_daemon().actor_from(rig.gated(inner, "--name", "outer", "--vram", "16G"))
    assert holder.do("linear 1024") == 0
    with stopped(holder.process.pid):
        rig.stop_daemon()
        rig.start_daemon()
        wait_for(lambda: [len(lane["pids"]) for lane in rig.status()["lanes"]] == [2])
    wait_for(lambda: len(rig.status()["lanes"][0]["pids"]) == 3)
    assert [lane["task"] for lane in rig.status()["lanes"]] == ["outer"]
    assert rig.vram()["granted_bytes"] >= 16 * GIB
    holder.finish()


def test_after_a_restart_foreign_use_is_not_put_down_to_a_reservation_that_is_used_up(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.machine.use_foreign(8 * GIB)
    holder = rig.start_daemon().holder(8)
    rig.stop_daemon()
    rig.start_daemon()
    wait_for(lambda: rig.held_gib() == 8 and len(rig.status()["lanes"][0]["pids"]) == 2)
    assert holder.do("info")[1] < 9 * 1024


def test_clients_replace_a_private_daemon_that_was_killed(make_rig):
    rig = make_rig().start_on_demand()
    rig.holder(8)
    before = daemon_pid(rig)
    os.kill(before, signal.SIGKILL)
    wait_for(lambda: daemon_pid(rig) != before and rig.held_gib() == 8)


def test_a_socket_that_is_named_but_unreachable_is_an_error(make_rig):
    rig = make_rig()
    result = rig.run(rig.gated(["echo", "ran"]), env={"GPUGATE_SOCKET": str(rig.folder / "none")})
    assert (result.returncode, result.stdout) == (125, "")
    assert "start it with `gpugate daemon`, or unset GPUGATE_SOCKET" in result.stderr


def test_a_second_daemon_leaves_the_first_alone(rig):
    second = rig.gpugate("daemon")
    assert second.returncode == 1
    assert "already running" in second.stderr
    assert daemon_pid(rig) == rig.daemon.pid


def test_the_daemon_does_not_replace_a_file_with_its_socket(make_rig):
    rig = make_rig()
    precious = rig.write("notes.txt", "mine")
    result = rig.gpugate("daemon", env={"GPUGATE_SOCKET": str(precious)})
    assert "is not a socket" in result.stderr
    assert precious.read_text() == "mine"


@pytest.mark.skipif(
    os.path.exists("/dev/nvidiactl"), reason="not applicable: this machine has a GPU"
)
def test_with_no_gpu_it_says_so_and_runs_the_command(make_rig):
    rig = make_rig()
    rig.configure(backend=None, sysfs_root=str(rig.work))
    result = rig.run(rig.gated(["echo", "ran"]))
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert result.stderr == "gpugate: no GPU found; running the command ungated\n"


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_a_gpu_that_cannot_be_read_is_an_error(make_rig, vendor):
    rig = make_rig(vendor=vendor).start_on_demand()
    if vendor == "amd":
        (rig.machine.pci_folder() / "mem_info_vram_used").unlink()
    (rig.folder / "nvml-fault").write_text("refuse")
    result = rig.run(rig.gated(["echo", "ran"]))
    assert (result.returncode, result.stdout) == (125, "")
    cause = "mem_info_vram_used: No such file" if vendor == "amd" else "Insufficient Permissions"
    assert cause in result.stderr
    assert "GPUGATE_DISABLE=1" in result.stderr
    assert rig.gpugate("status").returncode == 1


def test_a_gpu_that_stops_answering_is_not_taken_for_empty(make_rig):
    rig = make_rig(vendor="nvidia").start_daemon()
    (rig.folder / "nvml-fault").write_text("refuse")
    wait_for(lambda: not rig.vram()["readable"])
    result = rig.run(rig.gated(["echo", "ran"], "--vram", "1G", "--max-wait", "200ms"))
    assert (result.returncode, result.stdout) == (125, "")
    assert "cannot be read (the memory query: Insufficient Permissions)" in result.stderr


@pytest.mark.parametrize("fault", ["hang", "abort"])
def test_a_library_that_hangs_or_aborts_is_replaced(make_rig, fault):
    rig = make_rig(vendor="nvidia", sampler_deadline="3s").start_daemon()
    (rig.folder / "nvml-fault").write_text(fault)
    wait_for(lambda: rig.status() and "is replaced" in (rig.folder / "daemon.stderr").read_text())
    assert rig.run(rig.gated(rig.program("linear 1024"))).returncode == 0


@pytest.mark.parametrize("command", [["run", "true"], ["status"], ["daemon"]])
def test_a_bad_config_is_explained(make_rig, command):
    rig = make_rig(headrom="1G")
    result = rig.gpugate(*command)
    assert result.returncode != 0
    assert f'{rig.folder}/config.json: unknown setting "headrom"' in result.stderr
    assert "did you mean 'headroom'?" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_works_as_editors_save_it(make_rig, encoding):
    rig = make_rig(headroom="2 GiB").start_on_demand()
    text = json.dumps(rig.config, indent=2).replace("\n", "\r\n")
    (rig.folder / "config.json").write_bytes(text.encode(encoding))
    assert rig.vram()["headroom_bytes"] == 2 * GIB


def exchange(rig, *frames):
    """Sends (type, {tag: number}) frames, and returns each reply's fields."""
    replies = []
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(rig.folder / "state/gpugate.sock"))
        for kind, numbers in frames:
            body = b"".join(struct.pack("<HIq", tag, 8, value) for tag, value in numbers.items())
            peer.sendall(struct.pack("<IHI", len(body), kind, 1) + body)
            length, _, _ = struct.unpack("<IHI", peer.recv(10, socket.MSG_WAITALL))
            body, fields = peer.recv(length, socket.MSG_WAITALL), {}
            while body:
                tag, size = struct.unpack_from("<HI", body)
                fields[tag], body = body[6 : 6 + size], body[6 + size :]
            replies.append(fields)
    return replies


HELLO, ACQUIRE, STATUS = 2, 7, 10
ERROR, TEXT, JSON, VERSION, OLDEST_VERSION = 1, 2, 3, 4, 5


def test_a_later_client_is_served_in_the_version_that_both_know(rig):
    hello, unknown, status = exchange(
        rig, (HELLO, {VERSION: 9, OLDEST_VERSION: 1, 999: 1}), (999, {}), (STATUS, {})
    )
    assert hello[VERSION] == struct.pack("<q", 1)
    assert b"knows no message of type 999" in unknown[TEXT]
    assert json.loads(status[JSON][:-1])["gpus"]
    [refusal] = exchange(rig, (HELLO, {VERSION: 9, OLDEST_VERSION: 8}))
    assert b"shares no protocol version" in refusal[TEXT]


def test_a_confused_client_harms_nobody(rig):
    holder = rig.holder(1)
    early, _, empty = exchange(rig, (ACQUIRE, {}), (HELLO, {VERSION: 1}), (ACQUIRE, {}))
    assert ERROR in early
    assert ERROR in empty
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(rig.folder / "state/gpugate.sock"))
        peer.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert peer.recv(1) == b""
    assert holder.do("linear 1024") == 0
