"""`gpugate stop`."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import sqlite3
from pathlib import Path

import pytest
from rig import GPUGATE, is_alive, wait_for

pytestmark = pytest.mark.native
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

PTRACE_ATTACH = 16


@pytest.fixture
def rig(make_rig):
    """Its daemon starts on demand, and would stay for as long as any test."""
    rig = make_rig(idle_exit="10m").start_on_demand()
    rig.on_close(lambda: rig.gpugate("stop", "--force"))
    return rig


def daemon_pid(rig):
    return rig.status()["daemon"]["pid"]


def stop(rig, *options, **settings):
    result = rig.gpugate("stop", *options, **settings)
    assert result.stdout == ""
    return result.returncode, result.stderr


def learn(rig):
    assert rig.run(rig.gated(rig.program("linear 64"), "--name=learned")).returncode == 0


def stored_rows(rig):
    """Only those in the database's own file, which is all that a cache may keep."""
    path = f"file:{rig.folder}/state/history.db?immutable=1"
    with contextlib.closing(sqlite3.connect(path, uri=True)) as database:
        return database.execute("SELECT count(*) FROM tests").fetchone()[0]


def listen(rig, path):
    """As a service manager does, which starts its daemon when somebody connects."""
    path.parent.mkdir(parents=True)
    listener = socket.socket(socket.AF_UNIX)
    rig.on_close(listener.close)
    listener.bind(str(path))
    listener.listen()
    return listener


def was_contacted(listener):
    return bool(select.select([listener], [], [], 0)[0])


def test_it_returns_once_the_daemon_has_gone_and_the_history_is_on_disk(rig):
    pid = daemon_pid(rig)
    learn(rig)
    assert stop(rig) == (0, "")
    assert (is_alive(pid), stored_rows(rig)) == (False, 1)
    assert not (rig.folder / "state/gpugate.sock").exists()


def test_with_no_daemon_it_succeeds_and_starts_none(rig):
    assert stop(rig) == (0, "")
    assert stop(rig, env={"GPUGATE_SOCKET": str(rig.folder / "none.sock")}) == (0, "")
    assert list((rig.folder / "state").iterdir()) == []


def test_the_socket_of_a_killed_daemon_counts_as_none(rig):
    pid = daemon_pid(rig)
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_alive(pid))
    assert stop(rig) == (0, "")
    assert (rig.folder / "state/daemon.log").read_text().count("is listening") == 1


def test_several_at_once_all_succeed(rig):
    pid = daemon_pid(rig)
    results = map(rig.finish, [rig.start([GPUGATE, "stop"]) for _ in range(6)])
    assert {(result.returncode, result.stderr) for result in results} == {(0, "")}
    assert not is_alive(pid)


@pytest.mark.parametrize("name", ["own.sock", "long" * 40 + "/own.sock"], ids=["short", "long"])
def test_your_own_daemon_at_another_socket_is_stopped(make_rig, name):
    rig = make_rig()
    (rig.folder / name).parent.mkdir(exist_ok=True)
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / name)
    assert stop(rig.start_daemon()) == (0, "")
    assert rig.daemon.poll() == 0


def test_a_daemon_with_a_client_is_stopped_only_by_force(rig):
    holder = rig.holder(1)
    pid = daemon_pid(rig)
    hurried = {"GPUGATE_TIMER_STOP_CLIENTS": "10"}
    status, message = stop(rig, env=hurried)
    assert (status, is_alive(pid)) == (1, True)
    assert f"daemon {pid} still has" in message and "--force" in message
    status, message = stop(rig, "--force", env=hurried)
    assert (status, is_alive(pid), "may start another" in message) == (0, False, True)
    assert holder.do("free") == 0
    holder.finish()


@pytest.mark.parametrize(
    "prefix", [[], pytest.param(["unshare", "-n"], marks=needs_root)], ids=["here", "container"]
)
def test_a_client_that_only_watches_counts_too(rig, prefix):
    pid = daemon_pid(rig)
    watcher = rig.start([*prefix, GPUGATE, "top", "--count=1000"])
    watcher.stdout.readline()
    status, message = stop(rig, env={"GPUGATE_TIMER_STOP_CLIENTS": "100"})
    assert (status, is_alive(pid), "still has" in message) == (1, True, True)
    rig.kill(watcher)
    assert stop(rig) == (0, "")


def test_a_suspended_daemon_is_continued_so_that_it_writes_its_history(rig):
    pid = daemon_pid(rig)
    learn(rig)
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: Path(f"/proc/{pid}/stat").read_text().split()[2] == "T")
    assert stop(rig) == (0, f"gpugate: daemon {pid} was suspended, and is continued first\n")
    assert (is_alive(pid), stored_rows(rig)) == (False, 1)


def test_a_hung_daemon_is_killed_only_by_force(make_rig):
    rig = make_rig().start_daemon().set_timers(stop_exit=0.1)
    daemon, rig.daemon = rig.daemon, None
    # A tracer holds the daemon still, and only SIGKILL gets past it.
    assert ctypes.CDLL(None).ptrace(PTRACE_ATTACH, daemon.pid, None, None) == 0
    os.waitpid(daemon.pid, 0)
    status, message = stop(rig)
    assert (status, is_alive(daemon.pid), "--force kills it" in message) == (1, True, True)
    status, message = stop(rig, "--force")
    assert (status, "hung and was killed" in message) == (0, True)
    assert daemon.wait() == -signal.SIGKILL


def test_a_daemon_whose_socket_was_removed_is_not_taken_for_none(make_rig):
    rig = make_rig().start_daemon().set_timers(stop_exit=0.05)
    (rig.folder / "state/gpugate.sock").unlink()
    status, message = stop(rig)
    assert (status, "holds the lock" in message) == (1, True)


@needs_root
@pytest.mark.parametrize("named", [False, True], ids=["found", "by another path"])
def test_the_system_service_is_not_even_contacted(make_rig, named):
    rig = make_rig()
    path = rig.folder / "run/gpugate/gpugate.sock"
    listener = listen(rig, path)
    script = 'mount --bind "$0" /run && exec "$1" stop --force'
    env = {"GPUGATE_STATE_DIR": None, "GPUGATE_SOCKET": str(path) if named else None}
    result = rig.run(["unshare", "-m", "sh", "-c", script, rig.folder / "run", GPUGATE], env=env)
    assert (result.returncode, was_contacted(listener)) == (1, False)
    assert "sudo systemctl stop gpugate.socket" in result.stderr


def test_neither_is_any_other_socket_that_a_service_manager_keeps(make_rig):
    rig = make_rig()
    listener = listen(rig, rig.folder / "run/kept.sock")
    status, message = stop(rig, "--force", env={"GPUGATE_SOCKET": listener.getsockname()})
    assert (status, was_contacted(listener), "systemctl stop" in message) == (1, False, True)


@needs_root
@pytest.mark.parametrize("named", [False, True], ids=["private", "shared"])
def test_even_root_leaves_another_users_daemon_alone(make_rig, named):
    rig = make_rig().start_daemon()
    state = rig.folder / "state"
    for path in state, *state.iterdir():
        os.chown(path, 61001, 61001)
    env = {"GPUGATE_SOCKET": str(state / "gpugate.sock")} if named else {}
    status, message = stop(rig, "--force", env=env)
    assert (status, rig.daemon.poll(), "ask that user" in message) == (1, None, True)


@pytest.mark.parametrize("word", ["now", "--force=1", "--all"])
def test_bad_input_stops_nothing(rig, word):
    pid = daemon_pid(rig)
    assert (stop(rig, word)[0], is_alive(pid)) == (2, True)
