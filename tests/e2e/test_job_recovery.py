"""Submissions whose runner, steward, folder or daemon goes away, and resuming them."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from jobs import (
    noting,
    release,
    results,
    run_jobs,
    start_waiting,
    states,
    submit,
    tally,
    until,
)
from rig import is_alive, stopped, wait_for
from suite import notes

pytestmark = pytest.mark.native


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_submission_is_resumed_without_repeating_anything_finished(rig):
    submission = submit(
        rig,
        {"name": "done", "run": noting("done")},
        {"name": "failed", "run": f"{noting('failed')}; false", "priority": 1},
        {"name": "cut", "compile": noting("compiled"), "after": "done"}
        | {"run": f"echo $$ $PPID >pids.new; mv pids.new pids; {until('go')}; {noting('cut')}"},
        {"name": "last", "run": noting("last"), "after": "cut"},
        {"name": "skipped", "run": noting("skipped"), "after": "failed"},
    )
    journal = rig.folder / "state/submissions/1/journal.jsonl"
    wait_for(lambda: (rig.work / "pids").exists() and '"skipped"' in journal.read_text())
    assert "is still running" in rig.gpugate("submit", "--resume", submission).stderr
    step, steward = map(int, (rig.work / "pids").read_text().split())
    os.kill(parent_of(steward), signal.SIGKILL)
    wait_for(lambda: not is_alive(step))
    with journal.open("a") as file:
        file.write('{"job":4,"state":"pas')
    waited = rig.gpugate("wait", submission)
    assert waited.returncode == 1
    assert "2 unfinished" in waited.stdout
    assert f"gpugate submit --resume {submission}" in waited.stderr
    release(rig, "go")
    resumed = rig.gpugate("submit", "--wait", "--resume", submission, cwd=rig.folder)
    assert tally(resumed) == "5 jobs: 3 passed, 1 failed, 1 skipped"
    assert sorted(notes(rig)) == ["compiled", "cut", "done", "failed", "last"]


def test_a_resumed_job_gets_the_server_that_it_comes_after(rig):
    def server(name):
        return {"name": name, "run": f"sleep 600 & echo $! >{name}; {noting(name)}"}

    def job(name, *after, then="true"):
        return {"name": name, "run": f"{noting(name)}; {then}", "after": after}

    submit(
        rig,
        server("server") | {"compile": noting("compiled")},
        server("spare"),
        job("plain"),
        job("ready", "server", "plain"),
        job("done", "server", "spare"),
        job("fails", "spare", then="false"),
        job("skipped", "spare", "fails"),
        job("client", "ready", then=f"{until('go')}; kill -0 $(cat server)"),
    )
    journal = rig.folder / "state/submissions/1/journal.jsonl"
    wait_for(lambda: "client" in notes(rig) and journal.read_text().count('"verdict"') == 7)
    rig.gpugate("cancel", "1")
    (rig.work / "notes").unlink()
    release(rig, "go")
    resumed = rig.gpugate("submit", "--wait", "--resume", "1")
    assert tally(resumed) == "8 jobs: 6 passed, 1 failed, 1 skipped"
    assert notes(rig) == ["server", "ready", "client"]


def test_a_resumed_step_does_not_start_beside_its_dying_predecessor(rig):
    run = "test -e pid && ! kill -0 $(cat pid) && exit; trap '' TERM; echo $$ >pid; "
    run += "echo $PPID >>notes; exec sleep 600"
    submit(rig, {"name": "a", "run": run, "timeout": "60s"})
    runner = parent_of(int(wait_for(lambda: notes(rig))[0]))
    os.kill(runner, signal.SIGKILL)
    wait_for(lambda: not is_alive(runner))
    assert rig.gpugate("submit", "--resume", "1", "--wait").returncode == 0


@pytest.mark.slow
def test_jobs_that_cannot_start_for_want_of_a_daemon_can_be_resumed(make_rig):
    # This timer also bounds each greeting, so it leaves time for a slow machine.
    rig = make_rig(cpu_slots=1).set_timers(daemon_return=10)
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    # What it leaves running keeps its steward, so the next job needs a new one.
    first = {"name": "first", "compile": f"sleep 600 & {noting('on')}; {until('go')}"}
    submit(rig.start_daemon(), first, *({"name": n, "run": "true", "after": "first"} for n in "ab"))
    wait_for(lambda: notes(rig))
    rig.stop_daemon()
    release(rig, "go")
    assert "cannot reach the daemon" in rig.gpugate("wait").stderr
    assert states(rig) == {"first": "passed", "a": "cancelled", "b": "cancelled"}
    assert rig.start_daemon().gpugate("submit", "--resume", "1", "--wait").returncode == 0
    assert "cancelled" not in rig.gpugate("wait").stdout


@pytest.mark.parametrize("start", ["", "sleep 600 & "], ids=["same steward", "new steward"])
def test_deleting_a_submissions_folder_cancels_what_has_not_started(rig, start):
    first = {"name": "first", "run": f"{start}touch on; {until('go')}"}
    rest = ({"name": name, "run": noting(name), "after": "first"} for name in "ab")
    process = start_waiting(
        rig, {"name": "begun", "run": "true"}, first | {"after": "begun"}, *rest
    )
    assert b"passed" in process.stdout.readline()  # so it has the submission's files open
    folder = rig.folder / "state/submissions/1"
    wait_for((rig.work / "on").exists)
    shutil.rmtree(folder)
    release(rig, "go")
    result = rig.finish(process)
    assert (result.returncode, notes(rig)) == (1, [])
    assert tally(result) == "4 jobs: 2 passed, 2 cancelled"
    assert f"{folder}, was removed" in result.stderr
    assert "--resume" not in result.stderr


def test_a_killed_steward_fails_its_own_job_and_leaves_nothing(rig):
    submit(rig, {"name": "a", "run": "echo $$ $PPID >>notes; exec sleep 600"})
    step, steward = map(int, wait_for(lambda: notes(rig))[0].split())
    os.kill(steward, signal.SIGKILL)
    assert "its supervisor ended with signal 9" in results(rig)["a"]["detail"]
    assert not is_alive(step)


def start_step(rig, start=""):
    """Returns the step, its steward and its runner. The job passes if it is run again."""
    run = f"test -e notes && exit; {start}echo $$ $PPID >>notes; {until('never')}"
    submit(rig, {"name": "a", "run": run})
    step, steward = map(int, wait_for(lambda: notes(rig))[0].split())
    return step, steward, parent_of(steward)


@pytest.mark.parametrize(
    ("start", "steward_too"),
    [("", False), ("trap 'exit 143' TERM; ", False), ("trap 'exit 1' TERM; ", True)],
)
def test_a_step_that_a_service_stop_reaches_first_is_cancelled(rig, start, steward_too):
    step, steward, runner = start_step(rig, start)
    with stopped(runner):
        if steward_too:
            os.kill(steward, signal.SIGTERM)
        os.kill(step, signal.SIGTERM)
        wait_for(lambda: not Path(f"/proc/{step}").exists())
        time.sleep(0.05)  # a steward that does not doubt has reported by now
        os.kill(runner, signal.SIGTERM)
    assert states(rig) == {"a": "cancelled"}
    assert rig.gpugate("submit", "--wait", "--resume", "1").returncode == 0


def test_a_steward_that_a_service_stop_reaches_first_fails_no_job(rig):
    rig.holder(14)
    submit(rig, {"name": "queued", "compile": noting("$PPID"), "run": "true", "vram": "14G"})
    wait_for(rig.waiting)
    os.kill(int(notes(rig)[0]), signal.SIGTERM)
    job = results(rig)["queued"]
    assert (job["state"], job["detail"]) == ("cancelled", "its supervisor ended with signal 15")


def test_a_step_that_alone_gets_sigterm_has_failed(rig):
    assert "run: signal 15" in run_jobs(rig, {"name": "a", "run": "kill $$"}).stdout
    assert states(rig) == {"a": "failed"}


def test_a_step_dies_with_its_steward_and_runner(rig):
    step, steward, runner = start_step(rig)
    rig.on_close(lambda: is_alive(step) and os.kill(step, signal.SIGKILL))
    os.kill(runner, signal.SIGSTOP)  # so that neither can act on the other's death
    os.kill(steward, signal.SIGKILL)
    os.kill(runner, signal.SIGKILL)
    wait_for(lambda: not is_alive(step), "the step to die")


def test_an_unfinished_job_has_every_key_of_a_finished_one(rig):
    submit(
        rig,
        {"name": "done", "run": "true"},
        {"name": "cut", "run": f"{noting('$PPID')}; {until('never')}", "after": "done"},
        {"name": "last", "run": "true", "after": "cut"},
    )
    os.kill(parent_of(int(wait_for(lambda: notes(rig))[0])), signal.SIGKILL)
    document = json.loads(rig.gpugate("wait", "--json").stdout)
    done, *unfinished = document["jobs"]
    for job in unfinished:
        assert job.keys() == done.keys()
        assert (job["verdict"], job["exit_status"], job["signal"]) == ("unknown", None, None)
    assert document["counts"]["timed_out"] == 0
    assert all(key.isidentifier() for key in document["counts"])


def test_jobs_outlive_a_daemon_restart(make_rig):
    rig = make_rig(cpu_slots=1)
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.start_daemon()
    submit(rig, *({"name": name, "run": f"{noting(name)}; {until(name)}"} for name in "ab"))
    wait_for(lambda: notes(rig))
    rig.stop_daemon(signal.SIGKILL)
    rig.start_daemon()
    rig.holder(1)  # which is granted only once the clients have had their time to return
    assert (rig.status()["cpu"]["steps"], notes(rig)) == (1, ["a"])
    release(rig, "a")
    release(rig, "b")
    assert (states(rig), notes(rig)) == ({"a": "passed", "b": "passed"}, ["a", "b"])


@pytest.mark.parametrize("stores_count", [True, False], ids=["current", "0.1.0"])
def test_a_submission_whose_jobs_were_cut_short_is_an_error(rig, stores_count):
    rig.write("jobs.jsonl", '{"name": "a", "run": "true"}\n{"name": "b", "run": "false"}\n')
    assert rig.gpugate("submit", "--wait", "jobs.jsonl").returncode == 1
    folder = rig.folder / "state/submissions/1"
    stored = folder / "jobs.jsonl"
    stored.write_text(stored.read_text().splitlines(keepends=True)[0])
    if not stores_count:
        (folder / "submission.json").write_text(json.dumps({"version": 1}))
    for command in (["wait", "1"], ["submit", "--resume", "1"]):
        result = rig.gpugate(*command)
        assert (result.returncode != 0, "has 1 of the 2 jobs" in result.stderr) == (True, True)
