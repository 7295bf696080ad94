"""Two users of one daemon."""

import json
import os
import shutil

import pytest
from jobs import await_cpu, noting, release, until, write_jobs
from rig import BUILD, wait_for
from suite import notes

pytestmark = [
    pytest.mark.native,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users"),
]


class User:
    """One who has no passwd entry."""

    def __init__(self, rig, uid):
        self._rig = rig
        state = rig.folder / f"user-{uid}"
        state.mkdir(0o700)
        os.chown(state, uid, uid)
        self._settings = {
            "user": uid,
            "group": uid,
            "extra_groups": [],
            "env": {"GPUGATE_STATE_DIR": str(state)},
        }

    def start(self, *arguments):
        return self._rig.start([self._rig.folder / "bin/gpugate", *arguments], **self._settings)

    def run(self, *arguments):
        return self._rig.finish(self.start(*arguments))


@pytest.fixture
def rig(make_rig):
    rig = make_rig(cpu_slots=2, history_max_tests=100)
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    for part in ("bin", "lib"):  # the checkout may be in a folder that they cannot enter
        shutil.copytree(BUILD / part, rig.folder / part, symlinks=True)
    rig.start_daemon()
    rig.write("notes", "")
    for path, mode in {"": 0o755, "work": 0o777, "work/notes": 0o666, "shared.sock": 0o666}.items():
        (rig.folder / path).chmod(mode)
    return rig


@pytest.fixture
def users(rig):
    return User(rig, 61001), User(rig, 61002)


def test_a_user_sees_and_cancels_only_their_own_work(rig, users):
    owner, other = users
    job = {"name": "secret", "run": f"echo secret; {noting('on')}; {until('go')}", "vram": "14G"}
    waiting = owner.start("submit", "--wait", write_jobs(rig, job))
    wait_for(lambda: notes(rig))
    assert "secret" in owner.run("status").stdout
    for arguments in (
        ["status"],
        ["status", "--json"],
        ["logs", "1"],
        ["cancel", "1"],
        ["run", "--vram=14G", "--max-wait=100ms", "true"],
    ):
        result = other.run(*arguments)
        assert "secret" not in result.stdout + result.stderr
        assert (result.returncode == 0) == (arguments[0] == "status")
    release(rig, "go")
    assert rig.finish(waiting).returncode == 0
    assert "secret" in owner.run("history").stdout
    assert "secret" not in other.run("history").stdout


def test_a_flood_of_commands_does_not_keep_another_user_from_the_gpu(rig, users):
    flooder, other = users
    holder = rig.holder(14)
    commands = [flooder.start("run", "--vram=14G", "sh", "-c", noting("flood")) for _ in range(20)]
    wait_for(lambda: rig.waiting() == 20)
    commands.append(other.start("run", "--vram=14G", "sh", "-c", noting("other")))
    wait_for(lambda: rig.waiting() == 21)
    holder.finish()
    assert {rig.finish(command).returncode for command in commands} == {0}
    assert notes(rig).index("other") <= 2


def test_submissions_and_priorities_take_no_slots_from_another_user(rig, users):
    flooder, other = users
    for name in "abc":
        jobs = (
            {"name": f"{name}{i}", "compile": f"{noting(name)}; {until(name)}"} for i in range(3)
        )
        flooder.start(
            "submit", "--wait", "--priority=9", write_jobs(rig, *jobs, name=f"{name}.json")
        )
        await_cpu(rig, steps=2, waiting="abc".index(name) + 1)
    waiting = other.start("submit", "--wait", "--compile", noting("other"))
    await_cpu(rig, waiting=4)
    release(rig, "a")
    assert rig.finish(waiting).returncode == 0
    assert "other" in notes(rig)[2:4]
    for name in "bc":
        release(rig, name)


def test_a_flood_of_tests_does_not_spoil_another_users_history(rig, users):
    flooder, other = users
    other.run("run", "--name=mine", "true")
    lines = (json.dumps({"test": f"t{i}", "ms": 1, "events": []}) for i in range(300))
    assert (
        flooder.run("history", "import", rig.write("many.jsonl", "\n".join(lines))).returncode == 0
    )
    assert flooder.run("history", "forget", "mine").stdout == "Forgot 0 tests.\n"
    assert len(json.loads(flooder.run("history", "--json").stdout)["tests"]) <= 100
    assert "mine" in other.run("history").stdout
