"""The daemon as a service: the units, activation, readiness, the watchdog and reloading."""

import json
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from machine import GIB, MIB
from rig import BUILD, GPUGATE, PATIENCE, ROOT, wait_for

native = pytest.mark.native
with_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="needs systemd's tools"
)


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(
        ["make", "-s", "install", f"BUILD={BUILD}", f"PREFIX={prefix}"], cwd=ROOT, check=True
    )
    return prefix / "lib/systemd/system"


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


@with_systemd
def test_the_installed_units_verify(units):
    result = analyze("verify", "--man=no", units / "gpugate.service", units / "gpugate.socket")
    assert (result.returncode, "gpugate." in result.stdout + result.stderr) == (0, False), result
    assert f"ExecStart={units.parents[2]}/bin/gpugate " in (units / "gpugate.service").read_text()


@with_systemd
def test_the_service_is_well_confined_and_has_no_capability(units):
    arguments = "security", "--offline=true", "--threshold=20", "--json=short"
    result = analyze(*arguments, units / "gpugate.service")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [row for row in json.loads(result.stdout) if "Capabilit" in row["name"]]
    assert len(rows) > 10
    assert [row["name"] for row in rows if not row["set"]] == []


def log_of(rig):
    return (rig.folder / "daemon.stderr").read_text()


def activate(rig, *options):
    """systemd's own code makes the socket, and starts the daemon for the first client."""
    path = rig.folder / "activated.sock"
    passed = [f"--setenv={name}" for name in rig.env]
    command = ["systemd-socket-activate", *options, f"--listen={path}", *passed, GPUGATE, "daemon"]
    with (rig.folder / "daemon.stderr").open("wb") as log:
        process = rig.start(command, stderr=log)
    wait_for(lambda: f"Listening on {path}" in log_of(rig))
    rig.env["GPUGATE_SOCKET"] = str(path)
    return process, path


@native
@with_systemd
def test_an_activated_daemon_serves_its_first_client_and_leaves_the_socket(make_rig):
    rig = make_rig().start_on_demand()
    rig.daemon, path = activate(rig)
    assert rig.run(rig.gated(rig.program("linear 1024"))).returncode == 0
    expected = {"pid": rig.daemon.pid, "socket": str(path), "private": False}
    assert expected.items() <= rig.status()["daemon"].items()
    assert "already running" in rig.gpugate("daemon").stderr
    rig.stop_daemon()
    assert path.is_socket()


@native
@with_systemd
def test_a_socket_unit_of_the_wrong_kind_is_explained(make_rig):
    rig = make_rig()
    process, path = activate(rig, "--datagram")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        client.sendto(b"?", str(path))
    assert process.wait(PATIENCE) == 2
    assert "exactly one ListenStream=" in log_of(rig)


def listen_as_manager(rig, name):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    rig.on_close(manager.close)
    manager.bind(re.sub("^@", "\0", name))
    manager.settimeout(PATIENCE)
    rig.env["NOTIFY_SOCKET"] = name
    return manager


@native
@pytest.mark.parametrize("prefix", ["", "@"], ids=["path", "abstract"])
def test_an_idle_daemon_reports_readiness_feeds_the_watchdog_and_reports_its_end(make_rig, prefix):
    rig = make_rig()
    manager = listen_as_manager(rig, f"{prefix}{rig.folder}/manager")
    rig.env["WATCHDOG_USEC"] = "600000"
    rig.start_daemon()
    assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    rig.daemon.terminate()
    wait_for(lambda: manager.recv(99) == b"STOPPING=1")
    assert rig.daemon.wait(PATIENCE) == 0


@native
def test_a_daemon_that_a_client_starts_does_not_speak_for_the_clients_service(make_rig):
    rig = make_rig().start_on_demand()
    manager = listen_as_manager(rig, f"{rig.folder}/manager")
    assert rig.status()["gpus"]
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(99)


def reload(rig):
    """Returns the line that the daemon logs."""
    before = log_of(rig)
    rig.daemon.send_signal(signal.SIGHUP)
    return wait_for(lambda: log_of(rig)[len(before) :])


@native
def test_a_reload_applies_the_headroom_to_a_request_that_waits(make_rig):
    rig = make_rig(headroom="10G").start_daemon()
    holder = rig.holder(8)
    waiter = rig.actor("--vram", "8G")
    waiter.queue("linear 8192")
    rig.configure(headroom="1G")
    assert reload(rig) == "gpugate: the config is reloaded\n"
    assert waiter.answer() == 0
    assert rig.vram()["headroom_bytes"] == GIB
    assert holder.do("free") == 0


@native
def test_a_bad_file_keeps_the_old_config_and_says_why(make_rig):
    rig = make_rig(headroom="2G").start_daemon()
    assert rig.gpugate("daemon", "--check").returncode == 0
    rig.configure(headroom="3G", max_wiat="1m")
    complaint = f'{rig.folder}/config.json: unknown setting "max_wiat"'
    assert f"the old config stays: {complaint}" in reload(rig)
    check = rig.gpugate("daemon", "--check")
    assert (check.returncode, complaint in check.stderr) == (2, True)
    assert rig.vram()["headroom_bytes"] == 2 * GIB


@native
def test_a_reload_names_what_needs_a_restart_and_applies_the_rest(rig):
    rig.run(rig.gated(rig.program("linear 1024"), "--name", "old"))
    rig.configure(budgets={rig.card.address: "4G"}, sysfs_root="/else", cpu_slots=7)
    rig.configure(headroom="640M", history_max_tests=1)
    assert 'only a restart applies the change to "sysfs_root", "budgets"\n' in reload(rig)
    assert (rig.vram()["total_bytes"], rig.vram()["headroom_bytes"]) == (24 * GIB, 640 * MIB)
    assert rig.status()["cpu"]["slots"] == 7
    rig.run(rig.gated(rig.program("linear 1024"), "--name", "new"))
    wait_for(lambda: list(rig.history()) == ["new"])


@native
@pytest.mark.parametrize(("inode_shift", "start"), [(0, "<4>"), (1, "gpugate: ")])
def test_lines_have_a_priority_only_if_stderr_is_the_journal(make_rig, inode_shift, start):
    rig = make_rig()
    log = rig.folder / "daemon.stderr"
    log.touch()
    rig.env["JOURNAL_STREAM"] = f"{log.stat().st_dev}:{log.stat().st_ino + inode_shift}"
    rig.start_daemon()
    assert log_of(rig).startswith(f"{start.replace('4', '6')}daemon ")
    rig.configure(headroom="much")
    assert reload(rig).startswith(f"{start}the old config stays")


@native
def test_a_new_client_waits_for_a_shared_daemon_that_is_restarting(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.start_daemon().stop_daemon(signal.SIGKILL)
    client = rig.start([GPUGATE, "status"])
    # It sleeps only between tries.
    wait_for(lambda: "nanosleep" in Path(f"/proc/{client.pid}/wchan").read_text())
    client.send_signal(signal.SIGSTOP)
    rig.start_daemon()
    client.send_signal(signal.SIGCONT)
    assert rig.finish(client).returncode == 0
