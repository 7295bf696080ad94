"""Submissions: their steps, results, logs, and ends."""

import json
import os
import pty
import re
import signal
import time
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
from rig import GPUGATE, is_alive, wait_for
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
