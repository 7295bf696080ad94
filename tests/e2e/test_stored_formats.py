"""What each release stored and sent is still understood. tests/fixtures/record.py records it."""

import collections
import contextlib
import functools
import json
import os
import shutil
import socket
import sqlite3

import pytest
from jobs import release, results
from machine import GIB, MIB
from rig import PATIENCE, ROOT, wait_for
from suite import notes

import wire
from wire import TAGS, TYPES

RELEASES = sorted(path.parent for path in ROOT.glob("tests/fixtures/*/wire.jsonl"))
PEAKS = {"small": 64 * MIB, "gemm[1]": 3 * GIB, "矩阵": 8 * GIB}
WOULD_WAIT = 2
EXACT = [
    *["ERROR", "VERSION", "LANE", "NESTED", "ANSWER", "INDEX", "CURSOR"],
    *["VERDICT", "AGAIN", "MOVE", "ATTEMPT", "NEEDS_START", "RETRY"],
]

pytestmark = pytest.mark.native


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def recorded(request):
    return request.param


@pytest.fixture
def rig(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_PROJECT"] = "fixture"
    (rig.folder / "state").mkdir()
    return rig


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def complete_submission(folder, rig):
    """Adds what a fixture cannot have, as that version stored it."""
    os.mkfifo(folder / "control")
    if json.loads((folder / "submission.json").read_text())["version"] == 1:
        (folder / "cwd").symlink_to(rig.work)
    else:
        (folder / "cwd").write_text(str(rig.work))


def assert_history_is_known(rig, recorded):
    history = rig.history()
    assert {name: record["peak_bytes"] for name, record in history.items()} == PEAKS
    for record in read_lines(recorded / "history.jsonl"):
        assert record.items() <= history[record["test"]].items()
    # It is found under its name, too: the task claims its peak from the first allocation on.
    assert rig.actor("--name", "gemm[1]", "--rerun").do("linear 1024") == 0
    [lane] = rig.status()["lanes"]
    assert 3 * GIB <= lane["memory"][0]["claim_bytes"] < 4 * GIB


def test_a_database_is_read(rig, recorded):
    path = shutil.copy(recorded / "history.db", rig.folder / "state")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"UPDATE tests SET uid = {os.geteuid()}")
    assert_history_is_known(rig.start_daemon(), recorded)


def test_an_export_is_imported(rig, recorded):
    assert (
        rig.start_daemon().gpugate("history", "import", recorded / "history.jsonl").returncode == 0
    )
    assert_history_is_known(rig, recorded)


def test_a_trace_is_simulated(rig, recorded):
    result = rig.gpugate("simulate", recorded / "history.jsonl", "--card", "6G", "--json")
    figures = json.loads(result.stdout)
    assert (figures["tests"], figures["too_large"]) == (3, 1)


def test_a_runs_record_is_reported(rig, recorded):
    shutil.copytree(recorded / "runs", rig.folder / f"state/runs/{os.geteuid()}")
    report = json.loads(rig.start_daemon().gpugate("report", "--json", "1").stdout)
    assert [(test["name"], test["peak_bytes"]) for test in report["tests"]] == [("small", 64 * MIB)]


def test_a_submission_that_was_cut_short_is_read_and_resumed(rig, recorded):
    folder = shutil.copytree(recorded / "submission", rig.folder / "state/submissions/7")
    complete_submission(folder, rig)
    jobs = results(rig, "7")
    ended = {"done": "passed", "failed": "failed", "skipped": "skipped", "slow": "timed out"}
    assert {name: job["state"] for name, job in jobs.items()} == ended | {
        "cut": "running",
        "last": "pending",
    }
    assert (jobs["failed"]["exit_status"], jobs["failed"]["verdict"]) == (3, "failed")
    assert jobs["slow"]["run_ms"] >= 100
    assert rig.gpugate("logs", "7", "done").stdout == "built\nran\n"
    assert rig.gpugate("logs", "7", "failed").stdout == "why\n"

    assert rig.start_daemon().gpugate("submit", "--resume", "7").returncode == 0
    rig.on_close(lambda: rig.gpugate("cancel", "7"))
    wait_for(lambda: rig.vram()["granted_bytes"] == GIB, "the job's declared size to be reserved")
    release(rig, "go")
    states = {name: job["state"] for name, job in results(rig, "7").items()}
    assert states == ended | {"cut": "passed", "last": "passed"}
    assert notes(rig) == ["cut", "last"]
    assert rig.gpugate("logs", "7", "cut").stdout == "before\nbefore\n"


def test_a_submission_for_slurm_is_read_and_goes_there_again(rig, recorded):
    folder = shutil.copytree(recorded / "slurm", rig.folder / "state/submissions/7")
    complete_submission(folder, rig)
    assert {name: job["state"] for name, job in results(rig).items()} == {
        "a": "passed",
        "b": "lost",
    }
    assert rig.gpugate("logs", "7", "a").stdout == "ran\n"
    rig.write("sinfo", "#!/bin/sh").chmod(0o755)
    rig.write("sbatch", '#!/bin/sh\necho "$@" >&2; exit 1').chmod(0o755)
    refusal = rig.gpugate("submit", "--resume=7", env={"PATH": str(rig.work)}).stderr
    assert (" --array=2 " in refusal, " -c 4 " in refusal) == (True, True)


def outline(document):
    """The path to each value. A later version may add some."""
    if isinstance(document, list):
        return {path for item in document for path in outline(item)}
    if isinstance(document, dict):
        return {(key, *path) for key, item in document.items() for path in outline(item)}
    return {()}


def meaning(kind, reply):
    """What a client acts on. Times, wording and the exact size of an allowance may change."""
    fields = wire.fields(reply[wire.HEADER.size :])
    counted = kind in (TYPES["HISTORY_IMPORT"], TYPES["HISTORY_FORGET"])
    found = {name: wire.number(fields, name) for name in EXACT + ["COUNT"] * counted}
    found["has bytes"] = wire.number(fields, "BYTES") > 0
    found["explains"] = any(text != b"\0" for text in fields.get(TAGS["TEXT"], []))
    for name in "GPU_INFO", "AMOUNT":
        found[name] = [
            (record[TAGS["GPU"]], *(wire.number(record, n) for n in ("INDEX", "RESERVED_BYTES")))
            for record in map(wire.fields, fields.get(TAGS[name], []))
        ]
    documents = [json.loads(text[:-1]) for text in fields.get(TAGS["JSON"], [])]
    found["documents"] = len(documents)
    if kind == TYPES["STATUS"]:
        lanes = documents[0]["lanes"]
        found["held"] = [heap["held_bytes"] for lane in lanes for heap in lane["memory"]]
    return found, outline(documents)


def request_id(frame):
    return wire.HEADER.unpack_from(frame)[2]


def would_wait(reply):
    return wire.number(wire.fields(reply[wire.HEADER.size :]), "ANSWER") == WOULD_WAIT


class Peer:
    def __init__(self, rig):
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(str(rig.folder / "state/gpugate.sock"))
        self._connection.settimeout(PATIENCE)
        self.requests, self._replies = {}, {}  # by id

    def send(self, frame):
        self.requests[request_id(frame)] = frame
        self._connection.sendall(frame)

    def reply_like(self, recorded):
        """None if it was refused for a stale reading, and asked again as its client would."""
        wanted = request_id(recorded)
        while wanted not in self._replies:
            reply = wire.receive(self._connection)
            self._replies[request_id(reply)] = reply
        reply = self._replies.pop(wanted)
        if would_wait(reply) and not would_wait(recorded):
            self.send(self.requests[wanted])
            return None
        return reply

    def close(self):
        """Returns once the daemon has noticed."""
        with self._connection:
            self._connection.shutdown(socket.SHUT_WR)
            while wire.receive(self._connection):
                pass


def replay(rig, events):
    """Yields each request's type, its recorded reply and the present one."""
    peers = collections.defaultdict(lambda: Peer(rig))
    for event in events:
        peer = peers[event["peer"]]
        if "closes" in event:
            peer.close()
        elif "sends" in event:
            peer.send(bytes.fromhex(event["sends"]))
        else:
            then = bytes.fromhex(event["gets"])
            now = wait_for(functools.partial(peer.reply_like, then), "an answer")
            yield wire.HEADER.unpack_from(peer.requests[request_id(then)])[1], then, now


def test_its_clients_get_the_same_answers(rig, recorded):
    exchanges = list(replay(rig.start_daemon(), read_lines(recorded / "wire.jsonl")))
    assert len(exchanges) > 50
    for place, (kind, then, now) in enumerate(exchanges):
        expected, expected_paths = meaning(kind, then)
        found, found_paths = meaning(kind, now)
        assert found == expected, f"exchange {place}, of type {kind}"
        assert found_paths >= expected_paths


def test_every_type_of_message_has_been_recorded():
    events = [event for folder in RELEASES for event in read_lines(folder / "wire.jsonl")]
    frames = [bytes.fromhex(e[verb]) for e in events for verb in ("sends", "gets") if verb in e]
    assert {wire.HEADER.unpack_from(frame)[1] for frame in frames} == {*TYPES.values()}
