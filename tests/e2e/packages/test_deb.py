"""The deb, installed by dpkg and run by systemd, on a throwaway copy of this machine."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from jobs import noting, release, until, write_jobs
from machine import GIB
from main_job import check_main_job
from rig import ROOT, Actor, can_use_rocm_smi, wait_for
from suite import assert_passed, notes, pytest_command, write_suite
from system import System, can_boot

SOCKET = "/run/gpugate/gpugate.sock"
CONFIG = "/etc/gpugate/gpugate.json"
DROP_IN = "/etc/systemd/system/gpugate.service.d/test.conf"


def need(present, what):
    if not present:
        pytest.skip(f"needs {what}")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    need(shutil.which("dh"), "debhelper")
    build = tmp_path_factory.mktemp("build")
    subprocess.run(["make", "-s", "deb", f"BUILD={build}"], cwd=ROOT, check=True)
    [path] = build.glob("packages/*.deb")
    return path


@pytest.fixture
def system(make_rig, deb):
    """The package is installed, and nothing in the environment says where the daemon is."""
    need(can_boot(), "root, systemd and a writable cgroup")
    rig = make_rig()
    for name in "GPUGATE_STATE_DIR", "GPUGATE_CONFIG":
        del rig.env[name]
    rig.env |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PYTHONDONTWRITEBYTECODE": "1"}
    for path in rig.folder, rig.work, rig.machine.socket_path:
        path.chmod(0o777)
    shutil.copy(deb, rig.work / "gpugate.deb")
    booted = System(rig)
    booted.run("dpkg", "--install", "gpugate.deb")
    return booted


def group_id(system):
    return system.run("getent", "group", "gpugate").split(":")[2]


def as_user(uid, group=None):
    """No passwd file knows these users."""
    groups = f"--groups={group}" if group else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", groups]


def as_member(system, *command):
    return system.inside(*as_user(61001, group_id(system)), *command)


def status(system):
    return json.loads(system.run("gpugate", "status", "--json"))


def daemon_pid(system):
    return status(system)["daemon"]["pid"]


def held_gib(system):
    return sum(m["held_bytes"] for lane in status(system)["lanes"] for m in lane["memory"]) // GIB


def test_lintian_has_no_complaint(deb):
    need(shutil.which("lintian"), "lintian")
    command = ["lintian", "--allow-root", "--fail-on", "error,warning", deb]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_a_member_of_the_group_runs_the_main_job_on_the_system_daemon(system):
    python = [sys.executable, "-m", "pytest"]
    gated = as_member(system, "gpugate", "run", "--", *python)
    check_main_job(system.rig, as_member(system, *python), gated)
    assert system.run("pgrep", "--count", "--exact", "gpugate") == "1\n"
    history = system.rig.run(as_member(system, "gpugate", "history", "list"))
    assert "test_kernel" in history.stdout
    assert "test_kernel" not in system.run("gpugate", "history", "list")

    outsider = system.attempt(*as_user(61002), "gpugate", "run", "echo", "ran")
    assert (outsider.returncode, outsider.stdout) == (125, "")
    assert "sudo usermod -aG gpugate $USER" in outsider.stderr
    assert f"--group-add {group_id(system)}" in outsider.stderr


def test_the_confined_daemon_reads_the_card_and_its_probe_uses_it(system):
    rig = system.rig
    system.write(
        DROP_IN,
        f"""[Service]
        BindPaths={rig.machine.socket_path}:/run/card {rig.libraries}:/run/rocm/lib
        Environment=EMULATED_GPU_SOCKET=/run/card ROCM_PATH=/run/rocm
        ExecStartPre=/usr/bin/gpugate probe --runtime hip {rig.card.address}
        """,
    )
    system.run("systemctl", "daemon-reload")
    [gpu] = status(system)["gpus"]
    assert gpu["backend"] == ("rocm-smi" if can_use_rocm_smi() else "sysfs")
    assert rig.card.probes == 1

    lines = system.run("cat", f"/proc/{daemon_pid(system)}/status").splitlines()
    process = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    assert process["Uid"][0] == system.run("id", "-u", "gpugate").strip()
    assert system.run("getent", "group", "render").split(":")[2] in process["Groups"]
    assert (int(process["CapBnd"][0], 16), process["Seccomp"]) == (0, ["2"])
    assert "Permission denied" in rig.run(as_member(system, "ls", "/var/lib/gpugate")).stderr


def test_systemctl_reload_applies_a_good_file_and_fails_on_a_bad_one(system):
    def headroom_gib():
        return status(system)["gpus"][0]["heaps"][0]["headroom_bytes"] / GIB

    pid = daemon_pid(system)
    system.write(CONFIG, '{"headroom": "3G"}')
    system.run("systemctl", "reload", "gpugate")
    wait_for(lambda: headroom_gib() == 3)
    wait_for(lambda: "the config is reloaded\n" in system.journal("--priority=info..info"))
    system.write(CONFIG, '{"headroom": "lots"}')
    assert system.attempt("systemctl", "reload", "gpugate").returncode != 0
    wait_for(lambda: f'{CONFIG}: "headroom"' in system.journal("--identifier=gpugate"))
    assert (daemon_pid(system), headroom_gib()) == (pid, 3)


def test_the_watchdog_replaces_a_daemon_that_hangs(system):
    system.write(DROP_IN, "[Service]\nWatchdogSec=3s\n")
    system.run("systemctl", "daemon-reload")
    holder = Actor(
        system.rig, system.rig.start(system.inside("gpugate", "run", *system.rig.program()))
    )
    assert holder.do("linear 4096") == 0
    pid = daemon_pid(system)
    system.run("kill", "-STOP", pid)
    assert daemon_pid(system) != pid
    wait_for(lambda: held_gib(system) == 4)
    wait_for(lambda: "Watchdog timeout" in system.journal())


def test_a_container_with_only_the_folder_mounted_outlives_every_restart(system):
    rig = system.rig
    mount = (
        "mount --bind /run/gpugate /mnt && mount -t tmpfs tmpfs /run && mkdir /run/gpugate && "
        'mount --move /mnt /run/gpugate && exec "$@"'
    )
    container = [
        "unshare",
        "--mount",
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        mount,
    ]
    container += ["sh", "env", "HOME=/nonexistent", *as_user(61002, group_id(system))]
    command = system.inside(*container, "gpugate", "run", "--vram", "8G", *rig.program())
    actor = Actor(rig, rig.start(command))
    assert actor.do("linear 1024") == 0
    for held, change in enumerate(
        [["restart", "gpugate"], ["restart", "gpugate.socket"], ["kill", "-s", "KILL", "gpugate"]],
        2,
    ):
        pid = daemon_pid(system)
        system.run("systemctl", *change)
        assert actor.do("linear 1024") == 0
        wait_for(lambda pid=pid, held=held: daemon_pid(system) != pid and held_gib(system) == held)
    assert {lane["uid"] for lane in status(system)["lanes"]} == {61002}
    assert actor.finish() == ""


def test_an_upgrade_under_a_suite_and_a_submission_fails_nothing(system):
    rig = system.rig
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("case", range(12))
        def test_it(case):
            held = torch.empty(2)
            note("test")
            until((HERE / "upgraded").exists)
            more = torch.empty(4)
        """,
    )
    actor = f"{rig.libraries}/actor 'linear 1024'"
    first = {"name": "first", "run": f"{actor}; {noting('job')}; {until('upgraded')}", "vram": "2G"}
    later = [{"name": f"j{i}", "compile": "true", "run": actor, "after": "first"} for i in range(6)]
    jobs = write_jobs(rig, first, *later)
    submission = rig.start(as_member(system, "gpugate", "submit", "--wait", "--json", jobs))
    wait_for(lambda: "job" in notes(rig))
    suite = rig.start(as_member(system, "gpugate", "run", "--", *pytest_command("-n", "4")))
    wait_for(lambda: notes(rig).count("test") >= 2)

    files = ["/usr/bin/gpugate", "/usr/lib/libgpugate.so.0", SOCKET]
    before = system.run("stat", "--format=%i", *files).split()
    pid = daemon_pid(system)
    system.run("dpkg", "--install", "gpugate.deb")
    after = system.run("stat", "--format=%i", *files).split()
    assert [old == new for old, new in zip(before, after)] == [False, False, True]
    assert daemon_pid(system) != pid
    release(rig, "upgraded")

    assert_passed(rig, rig.finish(suite), 12)
    result = rig.finish(submission)
    assert [job["state"] for job in json.loads(result.stdout)["jobs"]] == ["passed"] * 7
    assert rig.card.refusals == 0


def test_its_files_are_where_their_tools_look_and_go_with_a_purge(system):
    system.rig.write("a.c", "#include <gpugate.h>\nint main(void) { return !gpugate_version(); }")
    system.rig.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.22)
        project(a C)
        find_package(gpugate REQUIRED)
        add_executable(a a.c)
        target_link_libraries(a gpugate::gpugate)""",
    )
    system.run("sh", "-c", "cc a.c $(pkg-config --cflags --libs gpugate) && ./a.out")
    system.run("sh", "-c", "cmake -B b && cmake --build b && b/a")
    listed = {os.path.basename(path) for path in system.run("dpkg", "-L", "gpugate").split()}
    assert {f"{page.name}.gz" for page in (ROOT / "man").iterdir()} | {"_gpugate"} <= listed

    assert not status(system)["daemon"]["private"]
    system.run("dpkg", "--purge", "gpugate")
    assert system.attempt("pgrep", "gpugate").stdout == ""
    left = system.attempt(
        "ls", "-d", SOCKET, "/var/lib/gpugate", "/usr/lib/gpugate", "/etc/gpugate"
    )
    assert left.stdout == ""


def test_a_client_never_falls_back_to_a_private_daemon_while_the_socket_is_away(system):
    system.run("systemctl", "stop", "gpugate.socket")
    refused = system.attempt("gpugate", "status")
    assert "start it with `sudo systemctl start gpugate.socket`" in refused.stderr

    # As in mid-restart, and kept so for as long as the test takes.
    away = f"rm {SOCKET}; while test ! -e {SOCKET}; do touch /run/gpugate; sleep 0.1; done"
    system.rig.start(system.inside("sh", "-c", away))
    wait_for(lambda: system.attempt("test", "-e", SOCKET).returncode)
    client = system.rig.start(system.inside("gpugate", "status", "--json"))
    wait_for(lambda: "nanosleep" in system.attempt("ps", "-C", "gpugate", "-o", "wchan:40").stdout)
    system.run("systemctl", "start", "gpugate.socket")
    assert json.loads(system.rig.finish(client).stdout)["daemon"]["socket"] == SOCKET
