"""Submissions: their steps, results, logs, and ends."""

import json
import os
import pty
import re
import shutil
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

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
    write_jobs,
)
from rig import GPUGATE, is_alive, stopped, wait_for
from suite import notes

pytestmark = pytest.mark.native

# Leaves the process group, ignores SIGTERM and loses its parent.
ESCAPING = "(setsid sh -c 'trap \"\" TERM; echo $$ >>notes; exec sleep 600' &); exec sleep 600"


def test_a_job_compiles_and_then_runs_with_its_own_settings(rig):
    (rig.work / "inner").mkdir()
    show = 'echo "$PWD|$OWN|$INHERITED|${UNSET-unset}" >>$HOME/work/notes'
    job = {"compile": show, "run": ["sh", "-c", show], "cwd": "inner"}
    own = {"name": "own", **job, "env": {"OWN": "a b", "UNSET": None}}
    plain = {"name": "plain", "run": show, "after": "own"}
    result = run_jobs(rig, own, plain, env={"INHERITED": "i", "UNSET": "u"})
    assert result.returncode == 0, result.stdout
    assert notes(rig) == [f"{rig.work}/inner|a b|i|unset"] * 2 + [f"{rig.work}||i|u"]
    assert re.findall(r"^\[\d/2\] passed +(\w+)", result.stdout, re.M) == ["own", "plain"]
    assert tally(result) == "2 jobs: 2 passed"


def test_a_submission_returns_at_once_and_can_be_waited_for(rig):
    first = submit(rig, {"name": "a", "run": f"{until('go')}; exit 3"})
    second = rig.gpugate("submit", "--compile", noting("compiled"), "--", "sh", "-c", noting("ran"))
    assert (first, second.stdout) == ("1", "2\n")
    assert rig.gpugate("wait").returncode == 0
    assert notes(rig) == ["compiled", "ran"]
    release(rig, "go")
    waited = rig.gpugate("wait", first)
    assert waited.returncode == 1
    assert "run: exit status 3" in waited.stdout


def test_the_latest_submission_is_the_latest_from_this_folder(rig):
    other = rig.folder / "other"
    other.mkdir()
    run_jobs(rig, {"name": "a", "run": "echo ours; false"})
    refused = rig.gpugate("wait", cwd=other)
    assert (refused.returncode, "no submission from this folder" in refused.stderr) == (2, True)
    run_jobs(rig, {"name": "a", "run": "echo theirs"}, cwd=other)
    waited = rig.gpugate("wait")
    assert waited.returncode == 1
    assert waited.stderr == "gpugate: submission 1, the latest from this folder\n"
    assert rig.gpugate("logs").stdout == "ours\n"
    assert rig.gpugate("logs", "2").stdout == "theirs\n"


def test_compile_steps_see_no_gpu(rig):
    use = rig.program("linear 1")
    run_jobs(rig, {"name": "compiles", "compile": use}, {"name": "runs", "run": use})
    assert states(rig) == {"compiles": "failed", "runs": "passed"}


def test_a_failure_stops_only_what_depends_on_it(rig):
    result = run_jobs(
        rig,
        {
            "name": "broken",
            "compile": "echo no such header >/dev/stderr; exit 2",
            "run": noting("a"),
        },
        {"name": "next", "run": noting("b"), "after": ["broken"]},
        {"name": "last", "run": noting("c"), "after": ["next", "free"]},
        {"name": "free", "run": noting("free")},
        {"name": "missing", "run": ["no-such-program"]},
        {"name": "lost", "run": "true", "cwd": "nowhere"},
        {"name": "crashes", "run": "kill -ABRT $$"},
    )
    assert (result.returncode, notes(rig)) == (1, ["free"])
    for line in (
        "compile: exit status 2\nno such header\n",
        "it comes after 'broken', which did not pass",
        "cannot run 'no-such-program'",
        'cannot enter "cwd" nowhere',
        "run: signal 6",
        "7 jobs: 1 passed, 4 failed, 2 skipped",
    ):
        assert line in result.stdout
    ends = {name: (j["step"], j["exit_status"], j["signal"]) for name, j in results(rig).items()}
    assert [ends[name] for name in ("broken", "next", "free", "lost", "crashes")] == [
        ("compile", 2, None),
        ("run", None, None),
        ("run", 0, None),
        ("run", None, None),
        ("run", None, 6),
    ]


def test_fail_fast_cancels_the_rest(rig):
    result = run_jobs(
        rig,
        {"name": "slow", "run": "touch begun; sleep 600"},
        {"name": "fails", "run": f"{until('begun')}; false"},
        {"name": "later", "run": noting("later"), "after": "slow"},
        options=["--fail-fast"],
    )
    assert (result.returncode, notes(rig)) == (1, [])
    assert states(rig) == {"slow": "cancelled", "fails": "failed", "later": "cancelled"}


def test_a_submission_that_failed_fast_can_be_resumed(make_rig):
    rig = make_rig(cpu_slots=1).start_daemon()
    run_jobs(
        rig,
        {"name": "a", "run": "false"},
        {"name": "b", "run": until("go")},
        options=["--fail-fast"],
    )
    release(rig, "go")
    rig.gpugate("submit", "--resume", "1", "--wait")
    assert states(rig) == {"a": "failed", "b": "passed"}


def test_options_are_defaults_and_a_timeout_ends_the_whole_tree(rig):
    own = {"name": "own", "run": "sleep 2.5", "timeout": "10m"}
    run_jobs(rig, {"name": "hangs", "run": ESCAPING}, own, options=["--timeout", "2s"])
    assert states(rig) == {"hangs": "timed out", "own": "passed"}
    assert not is_alive(int(notes(rig)[0]))


def test_queue_time_does_not_count_against_a_timeout(rig):
    holder = rig.holder(14)
    job = {"run": rig.program("linear 14336"), "timeout": 3}
    submit(rig, {"name": "gated", **job}, {"name": "declared", "vram": "15G", **job})
    wait_for(lambda: sum(lane["waited_ms"] > 3500 for lane in rig.status()["lanes"]) == 2)
    holder.finish()
    assert states(rig) == {"gated": "passed", "declared": "passed"}


@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGKILL])
def test_cancelling_ends_the_whole_tree(rig, how):
    jobs = (
        {"name": "hangs", "compile": ESCAPING},
        {"name": "later", "run": "true", "after": "hangs"},
    )
    process = start_waiting(rig, *jobs)
    wait_for(lambda: notes(rig))
    if how == "cancel":
        assert rig.gpugate("cancel", "1").returncode == 0
        assert not is_alive(int(notes(rig)[0]))
        assert rig.finish(process).returncode == 1
    else:
        assert rig.kill(process, how) == -how
    assert states(rig) == {"hangs": "cancelled", "later": "cancelled"}
    assert not is_alive(int(notes(rig)[0]))


def test_one_job_can_be_cancelled_even_while_it_is_queued(rig):
    rig.holder(14)
    submission = submit(
        rig,
        {"name": "queued", "run": noting("ran"), "vram": "14G"},
        {"name": "after", "run": "true", "after": "queued"},
        {"name": "other", "run": until("go")},
    )
    wait_for(lambda: rig.waiting() == 1)
    assert "did you mean 'queued'" in rig.gpugate("cancel", submission, "queud").stderr
    assert rig.gpugate("cancel", submission, "queued").returncode == 0
    release(rig, "go")
    assert states(rig) == {"queued": "cancelled", "after": "skipped", "other": "passed"}
    assert notes(rig) == []


def test_what_a_job_leaves_running_lasts_until_the_submission_ends(rig):
    server = {"name": "server", "run": "sleep 600 & echo $! >>notes"}
    run_jobs(rig, server, {"name": "client", "run": "kill -0 $(cat notes)", "after": "server"})
    assert states(rig) == {"server": "passed", "client": "passed"}
    assert not is_alive(int(notes(rig)[0]))


def test_a_server_that_a_job_left_is_a_floor_and_holds_up_no_exclusive_job(rig):
    server = f"({until('go')}; {rig.program()[0]} 'linear 100' 'sleep 600000' >>notes) &"
    run_jobs(
        rig,
        {"name": "server", "run": server},
        {
            "name": "ready",
            "run": "touch go; until test -s notes; do sleep 0.02; done",
            "after": "server",
        },
        {
            "name": "benchmark",
            "run": "true",
            "exclusive": True,
            "max_wait": "30s",
            "after": "ready",
        },
    )
    assert states(rig)["benchmark"] == "passed"


def test_a_step_that_signals_its_process_group_harms_no_other(rig):
    run_jobs(
        rig,
        {"name": "rude", "run": f"{until('begun')}; trap '' TERM; kill 0; touch go"},
        {"name": "other", "run": f"touch begun; {until('go')}"},
    )
    assert states(rig) == {"rude": "passed", "other": "passed"}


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


def test_jobs_that_cannot_start_for_want_of_a_daemon_can_be_resumed(make_rig):
    rig = make_rig(cpu_slots=1)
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


def test_jobs_that_fail_side_by_side_pass_under_the_gate_and_are_learned(make_rig):
    rig = make_rig(cpu_slots=8).start_daemon()
    hold = rig.program("linear 2048", "linear 8192", "sleep 100")
    bare = [rig.actor(gated=False) for _ in range(3)]
    assert any([actor.do("linear 10240") for actor in bare])
    for actor in bare:
        actor.finish()
    result = run_jobs(rig, *({"name": f"j{i}", "run": hold} for i in range(8)))
    assert result.returncode == 0, result.stdout
    assert [record["peak_bytes"] >> 30 for record in rig.history().values()] == [10] * 8
    assert {job["peak_bytes"] >> 30 for job in results(rig).values()} == {10}


def test_logs_follow_a_job(rig):
    talks = {"name": "talks", "compile": "echo one", "run": f"echo two >&2; {until('go')}; echo 3"}
    submission = submit(rig, talks, {"name": "other", "run": "printf unended"})
    following = rig.start([GPUGATE, "logs", "-f", submission, "talks"])
    assert [following.stdout.readline() for _ in range(2)] == [b"one\n", b"two\n"]
    release(rig, "go")
    assert rig.finish(following).stdout == "3\n"
    rig.gpugate("wait")
    assert rig.gpugate("logs").stdout == "==> talks <==\none\ntwo\n3\n==> other <==\nunended"
    piece = json.loads(rig.gpugate("logs", "--json", submission, "other").stdout)
    assert piece == {"job": "other", "output": "unended"}


def test_a_job_that_prints_without_end_costs_bounded_memory(rig):
    measure = "grep VmHWM /proc/$PPID/status"
    job = {"name": "loud", "run": f"yes | head -c 300M; {measure}; false"}
    result = run_jobs(rig, job, options=["--junit", "report.xml"])
    assert int(re.search(r"VmHWM:\s*(\d+)", result.stdout)[1]) < 100_000
    assert len(result.stdout) + (rig.work / "report.xml").stat().st_size < 100_000
    assert rig.run(["sh", "-c", f"{GPUGATE} logs | head -c 400M | wc -l"]).stdout == "157286401\n"


def test_a_log_that_cannot_be_written_fails_no_job(rig):
    fill_disk = "ln -s /dev/full $GPUGATE_STATE_DIR/submissions/1/logs/1.log"
    result = run_jobs(rig, {"name": "loud", "compile": fill_disk, "run": "head -c 2M /dev/zero"})
    assert result.returncode == 0
    assert "its log is incomplete: No space left" in result.stdout


@pytest.mark.parametrize("options", [["--wait"], []])
def test_names_and_output_stay_text(rig, options):
    names = [
        "../../escape",
        '<a b="c">&amp;]]>',
        "矩阵 مصفوفة 🚀",
        "red\x1b[31m\x9b2J\nline",
        "$(touch x)",
    ]
    jobs = [{"name": name, "run": r"printf '<\033\377\000>'; false"} for name in names]
    rig.gpugate("submit", *options, "--junit", "report.xml", write_jobs(rig, *jobs))
    assert list(results(rig)) == names
    cases = list(ElementTree.parse(rig.work / "report.xml").iter("testcase"))
    assert [case.get("name") for case in cases] == [
        name.replace("\x1b", "\ufffd") for name in names
    ]
    assert {case.find("failure").text for case in cases} == {"<\ufffd\ufffd\ufffd>"}
    shown = rig.gpugate("wait").stdout
    assert "red?[31m?2J?line" in shown
    assert names[2] in shown
    assert sorted(path.name for path in rig.work.iterdir()) == ["jobs.json", "report.xml"]


def test_an_earlier_junit_file_does_not_outlast_a_run_that_writes_none(rig):
    options = ["--junit", "report.xml"]
    report = rig.write("report.xml", "<testsuites/>")
    assert run_jobs(rig, {"name": "a", "rn": "true"}, options=options).returncode == 2
    assert not report.exists()

    report.write_text("<testsuites/>")
    job = {"name": "a", "run": f"{noting('on')}; {until('never')}"}
    process = start_waiting(rig, job, options=options)
    wait_for(lambda: notes(rig))
    rig.kill(process)
    assert (states(rig), report.exists()) == ({"a": "cancelled"}, False)

    assert rig.gpugate("submit", "--junit", "jobs.json").returncode == 2
    assert (rig.work / "jobs.json").exists()


@pytest.mark.parametrize("options", [["--wait"], []])
def test_a_resumed_submission_writes_the_junit_file_that_it_was_given(rig, options):
    submit(rig, {"name": "a", "run": f"{until('go')}; false"}, options=["--junit", "report.xml"])
    rig.gpugate("cancel", "1")
    report = rig.work / "report.xml"
    assert report.exists()
    process = rig.start([GPUGATE, "submit", *options, "--resume", "1"], cwd=rig.folder)
    (process.stderr if options else process.stdout).readline()
    assert not report.exists()
    release(rig, "go")
    rig.finish(process)
    rig.gpugate("wait")
    assert ElementTree.parse(report).find("testsuite").get("failures") == "1"


def test_junit_can_go_to_standard_output(rig):
    result = run_jobs(rig, {"name": "a", "run": "true"}, options=["--junit", "-"])
    assert result.stdout.endswith("</testsuites>\n")
    assert [path.name for path in rig.work.iterdir()] == ["jobs.json"]


def test_a_terminal_gets_one_live_line(rig):
    ours, theirs = pty.openpty()
    jobs = {"name": "quick", "run": "true"}, {"name": "slow", "compile": until("go")}
    process = start_waiting(rig, *jobs, stdout=theirs)
    shown = b""
    while b"\r\x1b[K[1/2] 1 compiling" not in shown:
        shown += os.read(ours, 4096)
    release(rig, "go")
    while b"2 jobs: 2 passed" not in shown:
        shown += os.read(ours, 4096)
    assert (process.wait(), b"quick" in shown) == (0, False)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("how", ["no GPU", "disabled"])
def test_jobs_run_without_a_gate(make_rig, how):
    rig = make_rig(backend="auto", sysfs_root="/nonexistent")
    env = {"GPUGATE_DISABLE": "1", "GPUGATE_SOCKET": "/nowhere"} if how == "disabled" else {}
    jobs = ({"name": name, "run": 'test -z "$LD_PRELOAD"', "vram": "1G"} for name in "abc")
    assert run_jobs(rig, *jobs, env=env).returncode == 0


def test_no_id_is_given_unless_the_daemon_answers(rig):
    result = rig.gpugate("submit", "--", "true", env={"GPUGATE_SOCKET": "/nowhere"})
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot reach the daemon" in result.stderr
    assert "you have no submission" in rig.gpugate("wait").stderr


def test_submissions_are_private_hold_no_environment_and_expire(rig):
    run_jobs(rig, {"name": "a", "run": "true"}, env={"TOKEN": "swordfish"})
    folder = rig.folder / "state/submissions/1"
    assert folder.stat().st_mode & 0o77 == 0
    assert not any(b"swordfish" in f.read_bytes() for f in folder.iterdir() if f.is_file())
    os.utime(folder / "journal.jsonl", (time.time() - 31 * 86400,) * 2)
    assert submit(rig, {"name": "a", "run": "true"}) == "2"
    assert not folder.exists()
    assert (rig.work / "jobs.json").exists()
