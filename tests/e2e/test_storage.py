"""A disk that fills up, and a database that is damaged. Neither may stop admission."""

import json
import os
from pathlib import Path

import pytest
from jobs import noting, release, until, write_jobs
from rig import GPUGATE, ROOT, wait_for
from suite import notes

pytestmark = pytest.mark.native

LIGER = ROOT / "tests/traces/liger.jsonl"
PAGE_BYTES = 4096
FULL = "No space left on device"


class SmallDisk:
    """The state folder as a tmpfs of 1 MiB, in a mount namespace that each command enters."""

    def __init__(self, rig):
        self.rig = rig.start_on_demand()
        state = rig.folder / "state"
        state.mkdir()
        script = 'mount -t tmpfs -o size=1m,mode=700 tmpfs "$0"; echo mounted; exec cat'
        is_root = os.geteuid() == 0
        keeper = rig.start(["unshare", "-m" if is_root else "-Urm", "sh", "-ec", script, state])
        if not keeper.stdout.readline():
            pytest.skip("needs a mount namespace")
        user = [] if is_root else ["-U", "--preserve-credentials"]
        self._enter = ["nsenter", "-t", keeper.pid, "-m", *user, f"--wd={rig.work}"]
        self.path = Path(f"/proc/{keeper.pid}/root{state}")

    def start(self, *arguments, **options):
        return self.rig.start([*self._enter, GPUGATE, *arguments], **options)

    def gpugate(self, *arguments):
        return self.rig.finish(self.start(*arguments))

    def start_daemon(self):
        with (self.rig.folder / "daemon.stderr").open("wb") as log:
            self.rig.daemon = self.start("daemon", stderr=log)
        wait_for(lambda: "is listening" in daemon_log(self.rig))

    def run_task(self, name):
        """Through ctest, which ends with a summary."""
        test = f'add_test({name} {self.rig.program()[0]} "linear 1024")'
        self.rig.write("CTestTestfile.cmake", test)
        result = self.gpugate("ctest")
        assert result.returncode == 0, result.stderr
        return result

    def history(self):
        result = self.gpugate("history", "list", "--json")
        assert result.returncode == 0, result.stderr
        return {record["test"] for record in json.loads(result.stdout)["tests"]}

    def fill(self):
        with open(self.path / "filler", "ab", 0) as filler, pytest.raises(OSError, match=FULL):
            while True:
                filler.write(bytes(PAGE_BYTES))

    def make_room(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(make_rig):
    return SmallDisk(make_rig())


def daemon_log(rig):
    return (rig.folder / "daemon.stderr").read_text()


def test_a_disk_that_fills_is_reported_once_and_history_goes_on_afterwards(disk):
    disk.start_daemon()
    disk.run_task("before")
    assert disk.gpugate("history", "forget", "nothing").returncode == 0  # which flushes
    disk.fill()
    disk.run_task("lost")
    wait_for(lambda: "state/history.db: database or disk is full" in daemon_log(disk.rig))
    assert "no history is kept: " in disk.run_task("lost_too").stderr
    assert "disk is full" in disk.gpugate("history", "import", LIGER).stderr
    disk.make_room()
    disk.run_task("after")
    assert disk.history() == {"before", "after"}
    assert daemon_log(disk.rig).count("disk is full") == 1


def test_a_daemon_that_starts_on_a_full_disk_admits_and_takes_history_up_later(disk):
    disk.fill()
    disk.rig.configure(idle_exit="3s")
    holder = disk.start("run", "--vram", "1G", "--", *disk.rig.program())
    trouble = disk.run_task("lost").stderr
    assert "no history is kept: " in trouble
    assert FULL in trouble or "disk is full" in trouble
    disk.make_room()
    wait_for(lambda: "no history is kept" not in disk.run_task("meanwhile").stderr)
    disk.run_task("after")
    assert "after" in disk.history()
    assert disk.rig.finish(holder).returncode == 0


def test_a_submission_that_cannot_be_stored_is_refused_and_leaves_nothing(disk):
    disk.fill()
    result = disk.gpugate("submit", write_jobs(disk.rig, {"name": "a", "run": noting("a")}))
    assert result.returncode != 0
    assert FULL in result.stderr
    assert (list((disk.path / "submissions").iterdir()), notes(disk.rig)) == ([], [])


def test_a_submission_stops_when_the_disk_fills_and_can_be_resumed(disk):
    rig = disk.rig
    names = [f"j{i}" for i in range(60)]  # their results overflow the journal's first page
    first = {"name": "first", "run": f"touch begun; {until('go')}"}
    rest = ({"name": name, "run": noting(name), "after": "first"} for name in names)
    disk.start_daemon()
    submitting = disk.start("submit", "--wait", write_jobs(rig, first, *rest))
    wait_for((rig.work / "begun").exists)
    disk.fill()
    release(rig, "go")
    stopped = rig.finish(submitting)
    assert stopped.returncode == 1
    assert f"cannot write the journal: {FULL}" in stopped.stderr
    assert "gpugate submit --resume 1" in stopped.stderr
    assert FULL in disk.gpugate("submit", "--wait", "--resume", "1").stderr
    jobs = json.loads(disk.gpugate("wait", "--json").stdout)["jobs"]
    passed = [job["name"] for job in jobs[1:] if job["state"] == "passed"]
    assert 0 < len(passed) < len(names)
    disk.make_room()
    assert disk.gpugate("submit", "--wait", "--resume", "1").stdout.count("61 jobs: 61 passed") == 1
    assert set(notes(rig)) == set(names)
    assert [notes(rig).count(name) for name in passed] == [1] * len(passed)


def damage(path):
    """Spares the first page, so that the file opens as if it were sound. Returns its content."""
    with path.open("r+b") as file:
        file.seek(PAGE_BYTES)
        file.write(b"\xa5" * (path.stat().st_size - PAGE_BYTES))
    return path.read_bytes()


@pytest.mark.parametrize("while_running", [False, True])
def test_damage_deep_in_the_database_is_kept_aside_when_it_shows(rig, while_running):
    path = rig.folder / "state/history.db"
    contents = []
    for _ in range(2):  # the second file must not replace the first
        assert rig.gpugate("history", "import", LIGER).returncode == 0
        rig.stop_daemon()  # the next has none of the file in its cache
        if while_running:
            rig.start_daemon()
        contents.append(damage(path))
        if not while_running:
            rig.start_daemon()
        assert rig.run(rig.gated(rig.program("linear 1"), "--name", "works")).returncode == 0
        assert list(rig.history()) == ["works"]
        assert f"malformed; it is kept as {path}.damaged-" in daemon_log(rig)
    kept = path.parent.glob("history.db.damaged-*[0-9]")
    assert sorted(file.read_bytes() for file in kept) == sorted(contents)


def test_listing_a_damaged_history_says_so(rig):
    assert rig.gpugate("history", "import", LIGER).returncode == 0
    rig.stop_daemon()
    damage(rig.folder / "state/history.db")
    result = rig.start_daemon().gpugate("history")
    assert result.returncode != 0
    assert "history.db: database disk image is malformed" in result.stderr
    assert rig.history() == {}
