"""Several users on one machine: who reaches a shared daemon, and whose a private one is."""

import os
import shutil
import stat

import pytest
from rig import GPUGATE, Actor, wait_for

pytestmark = pytest.mark.native
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")

ALICE, BOB, GROUP = 61001, 61002, 61003  # in neither passwd nor group


def open_to_all(rig):
    """Others may not be able to read the checkout."""
    rig.folder.chmod(0o755)
    return shutil.copy(GPUGATE, rig.folder)


def be(uid, *groups):
    return {"user": uid, "group": uid, "extra_groups": groups}


def assert_refused(result, folder):
    assert result.returncode != 0
    assert f"{folder} is not a folder that you alone control" in result.stderr


def test_a_private_daemons_folder_and_socket_are_closed_to_others(make_rig):
    rig = make_rig().start_on_demand()
    assert Actor(rig, rig.start(rig.gated(rig.program()), umask=0)).do("linear 1") == 0
    state = rig.folder / "state"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (state, state / "gpugate.sock")]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("command", [["status"], ["daemon"], ["submit", "--", "true"]])
@pytest.mark.parametrize(
    ("owner", "mode"), [(-1, 0o777), (-1, 0o1777), pytest.param(BOB, 0o755, marks=as_root)]
)
def test_a_state_folder_that_another_user_can_write_is_refused(make_rig, command, owner, mode):
    rig = make_rig().start_on_demand()
    state = rig.folder / "state"
    state.mkdir()
    state.chmod(mode)
    os.chown(state, owner, -1)
    assert_refused(rig.gpugate(*command), state)
    assert list(state.iterdir()) == []


@as_root
@pytest.mark.parametrize(
    "made_first",
    [
        "mkdir /tmp/gpugate-0 && chown 61002 /tmp/gpugate-0",
        "mkdir /tmp/a && ln -s a /tmp/gpugate-0",
    ],
)
def test_the_default_folder_is_refused_if_somebody_made_it_first(make_rig, made_first):
    rig = make_rig()
    if rig.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    # The program is opened first, since it may itself be in /tmp.
    script = f'exec 9<"$0" && mount -t tmpfs tmpfs /tmp && {made_first} && /proc/self/fd/9 status'
    env = {"GPUGATE_STATE_DIR": None, "GPUGATE_SOCKET": None}
    hidden = f"mount -t tmpfs tmpfs /run && {script}"
    assert_refused(
        rig.run(["unshare", "-m", "sh", "-c", hidden, GPUGATE], env=env), "/tmp/gpugate-0"
    )


@as_root
def test_another_users_daemon_in_ones_own_folder_is_not_believed(make_rig):
    rig = make_rig().start_on_demand()
    program = open_to_all(rig)
    state, theirs = rig.folder / "state", rig.folder / "theirs"
    for folder in state, theirs:
        folder.mkdir()
    os.chown(theirs, BOB, BOB)
    rig.start([program, "daemon"], env={"GPUGATE_STATE_DIR": str(theirs)}, **be(BOB))
    wait_for((theirs / "history.db").exists)
    (state / "gpugate.sock").symlink_to(theirs / "gpugate.sock")
    assert "is another user's" in rig.gpugate("status").stderr


@as_root
def test_a_shared_daemon_serves_its_group_and_tells_others_how_to_join(make_rig):
    rig = make_rig()
    program = open_to_all(rig)
    path = rig.folder / "shared.sock"
    rig.env["GPUGATE_SOCKET"] = str(path)
    rig.start_daemon()
    os.chown(path, 0, GROUP)
    path.chmod(0o660)
    assert rig.card.address in rig.run([program, "status"], **be(ALICE, GROUP)).stdout
    outsider = rig.run([program, "run", "echo", "ran"], **be(BOB))
    assert (outsider.returncode, outsider.stdout) == (125, "")
    assert f"sudo usermod -aG {GROUP} $USER" in outsider.stderr
    assert f"--group-add {GROUP}" in outsider.stderr
    path.chmod(0o600)
    assert "ask its owner" in rig.run([program, "status"], **be(ALICE, GROUP)).stderr
