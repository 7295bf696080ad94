"""Looking at submissions without waiting for their end: `list`, and `wait --timeout`."""

import fcntl
import json
import os
import shutil
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from jobs import noting, release, run_jobs, states, submit, tally, until
from rig import ROOT, wait_for
from suite import notes

pytestmark = pytest.mark.native


def listed(rig):
    result = rig.gpugate("list", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return {entry["id"]: entry for entry in json.loads(result.stdout)["submissions"]}


def progress(rig):
    return {id: (e["state"], e["ended_count"], e["job_count"]) for id, e in listed(rig).items()}


def submit_half_done(rig, *options):
    """Returns the second job's step supervisor, once that job runs."""
    (rig.work / "notes").unlink(missing_ok=True)
    slow = {"name": "slow", "run": f"{noting('$PPID')}; {until('go')}", "after": "quick"}
    submit(rig, {"name": "quick", "run": "true"}, slow, options=options)
    return int(wait_for(lambda: notes(rig))[0])


def store(rig, fixture, id):
    folder = rig.folder / f"state/submissions/{id}"
    shutil.copytree(ROOT / "tests/fixtures/0.1.0" / fixture, folder)
    os.mkfifo(folder / "control")
    (folder / "cwd").symlink_to(rig.work)
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_with_no_submissions_the_list_is_empty(make_rig):
    rig = make_rig()
    assert (rig.gpugate("list").stdout, listed(rig)) == ("No submissions.\n", {})


def test_each_submission_is_listed_with_its_state_and_progress(rig):
    run_jobs(rig, {"name": "a", "run": "true"}, {"name": "b", "run": "false"})
    submit_half_done(rig)
    rig.gpugate("cancel", "2")
    supervisor = submit_half_done(rig)
    runner = Path(f"/proc/{supervisor}/stat").read_text().rpartition(")")[2].split()[1]
    os.kill(int(runner), signal.SIGKILL)
    rig.gpugate("wait", "3")
    submit_half_done(rig)
    assert progress(rig) == {
        1: ("finished", 2, 2),
        2: ("cancelled", 2, 2),
        3: ("interrupted", 1, 2),
        4: ("running", 1, 2),
    }
    assert abs(listed(rig)[4]["submitted"] / 1000 - time.time()) < 600
    rows = [line.split(None, 5) for line in rig.gpugate("list").stdout.splitlines()[1:]]
    assert [(row[0], row[1], row[4], row[5]) for row in rows] == [
        ("1", "finished", "2/2", f"1 passed, 1 failed; from {rig.work}"),
        ("2", "cancelled", "2/2", f"1 passed, 1 cancelled; from {rig.work}"),
        ("3", "interrupted", "1/2", f"1 passed, 1 unfinished; from {rig.work}"),
        ("4", "running", "1/2", f"1 passed, 1 unfinished; from {rig.work}"),
    ]


def test_listing_starts_and_changes_nothing(make_rig):
    rig = make_rig().start_on_demand()
    store(rig, "submission", 9)
    store(rig, "slurm", 10)
    (store(rig, "slurm", 11) / "spool").symlink_to(rig.work)
    before = contents(rig.folder / "state")
    assert list(progress(rig).items()) == [
        (9, ("interrupted", 4, 6)),
        (10, ("interrupted", 2, 2)),
        (11, ("uncollected", 2, 2)),
    ]
    assert [entry["slurm_shards"] for entry in listed(rig).values()] == [0, 2, 2]
    assert "1 passed, 1 lost; on Slurm; from" in rig.gpugate("list").stdout
    assert contents(rig.folder / "state") == before


@pytest.mark.parametrize(
    "tail",
    [
        '\n{"runner":"began"}\n',
        '{"state":"passed","step":"run","compile_ms":0,"job":6}',
        '{"state":"passed","step":"run","compile_ms":0,"job":6\n',
        '{"state":"passed","step":"run","comp{"state":"failed","step":"run","job":6}\n',
        '{"state":"passed","step":"run",\0\0,"job":6}\n',
        '{"state":"passed","step":"run","job":6,"leftovers":true}\n',
        '{"state":"failed","step":"run","detail":"{,\\"job\\":5}","job":6}\n',
        '{"state":"pass","step":"run","job":6}\n{"state":"passed","step":"run","job":0}\n',
        '{"job": 6, "state": "lost"}\n',
    ],
)
def test_the_list_counts_as_wait_does(make_rig, tail):
    rig = make_rig()
    with (store(rig, "submission", 1) / "journal.jsonl").open("a") as journal:
        journal.write(tail)
    assert listed(rig)[1]["counts"] == json.loads(rig.gpugate("wait", "--json").stdout)["counts"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("submission.json", None, "is missing or damaged"),
        ("submission.json", '{"version": 99}', "by a newer gpugate"),
        ("submission.json", '{"version": 2, "jobs": 7}', "has 6 of the 7 jobs"),
        ("jobs.jsonl", None, "cannot read"),
        ("jobs.jsonl", "\0" * 64, "has no jobs"),
        ("journal.jsonl", None, "cannot open"),
        ("cwd", "", "holds no absolute path"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_damaged_submission_is_listed_with_the_cause_among_the_rest(make_rig, name, text, cause):
    rig = make_rig()
    path = store(rig, "submission", 1) / name
    store(rig, "submission", 2)
    path.unlink()
    if text is not None:
        path.write_text(text)
    damaged, whole = listed(rig).values()
    assert (damaged["state"], whole["state"], whole["error"]) == ("damaged", "interrupted", None)
    assert cause in damaged["error"]
    assert damaged.keys() == whole.keys()
    assert damaged["error"] in rig.gpugate("list").stdout


def test_a_copied_submission_whose_fifo_became_a_file_is_not_running(make_rig):
    rig = make_rig()
    control = store(rig, "submission", 1) / "control"
    control.unlink()
    control.touch()
    assert (listed(rig)[1]["state"], rig.gpugate("wait").returncode) == ("interrupted", 1)


def test_a_folder_that_is_being_filled_is_not_damaged(make_rig):
    rig = make_rig()
    folder = rig.folder / "state/submissions/1"
    folder.mkdir(parents=True)
    creator = os.open(folder, os.O_RDONLY)
    fcntl.flock(creator, fcntl.LOCK_EX)
    assert listed(rig)[1]["state"] == "starting"
    os.close(creator)
    assert listed(rig)[1]["state"] == "damaged"


@pytest.mark.slow
@pytest.mark.parametrize(("timeout", "seconds"), [("0", 0), ("300ms", 0.3)])
def test_a_timeout_ends_only_the_waiting(rig, timeout, seconds):
    submit_half_done(rig)
    began = time.monotonic()
    result = rig.gpugate("wait", "--timeout", timeout, "1")
    assert time.monotonic() - began >= seconds - 0.002
    assert (result.returncode, tally(result)) == (124, "2 jobs: 1 passed, 1 unfinished")
    assert result.stderr == (
        "gpugate: submission 1 is still running: "
        "[1/2] 0 compiling, 1 running or queued for a GPU, 0 failed\n"
    )
    release(rig, "go")
    assert rig.gpugate("wait", "--timeout=1h").returncode == 0


def test_after_a_timeout_the_json_and_the_junit_have_the_results_so_far(rig):
    def errors():
        cases = ElementTree.parse(rig.work / "report.xml").iter("testcase")
        return {case.get("name"): case.find("error") is not None for case in cases}

    submit_half_done(rig, "--junit=report.xml")
    result = rig.gpugate("wait", "--timeout=0", "--json", "--junit=report.xml")
    assert result.returncode == 124
    assert [job["state"] for job in json.loads(result.stdout)["jobs"]] == ["passed", "running"]
    assert errors() == {"quick": False, "slow": True}
    release(rig, "go")
    assert states(rig) == {"quick": "passed", "slow": "passed"}
    assert errors() == {"quick": False, "slow": False}


@pytest.mark.parametrize(("command", "status"), [("true", 0), ("false", 1)])
def test_a_submission_that_has_ended_never_times_out(rig, command, status):
    run_jobs(rig, {"name": "a", "run": command})
    assert rig.gpugate("wait", "--timeout=0").returncode == status


@pytest.mark.parametrize("timeout", ["soon", "-1", "", "1e99h", "nan"])
def test_a_bad_timeout_is_refused_before_the_junit_is_removed(make_rig, timeout):
    rig = make_rig()
    report = rig.write("report.xml", "kept")
    result = rig.gpugate("wait", "--junit=report.xml", f"--timeout={timeout}")
    assert (result.returncode, report.read_text()) == (2, "kept")
    assert result.stderr.startswith("gpugate: --timeout")
