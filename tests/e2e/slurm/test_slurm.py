"""--slurm on a real Slurm: n1 has one emulated card, and n2 has two. `make test-slurm` runs it."""

import collections
import contextlib
import json
import os
import shutil
import signal
from xml.etree import ElementTree

import pytest
from cluster import Cluster
from jobs import noting, release, tally, until, write_jobs
from machine import GIB
from rig import GPUGATE, is_alive, proc_files, wait_for
from suite import PYTHON, notes, outcomes, pytest_command, write_suite

# Four CPUs for each card: the two nodes then take three shards at once.
SBATCH = ["--sbatch", "--cpus-per-task=4"]
ON_EACH_NODE = ["--slurm=2", "--sbatch", "--exclusive -c 4"]

HEAVY = """
@pytest.mark.parametrize("case", range(12))
def test_it(case):
    memory = torch.empty(10)
    note(f"{os.environ['SLURMD_NODENAME']} {case}")
    until((HERE / "go").exists)
    time.sleep(0.5)
"""
HEAVY_NAMES = [f"test_it[{case}]" for case in range(12)]


@pytest.fixture(scope="module")
def cluster():
    started = Cluster(n1=1, n2=2)
    yield started
    started.close()


@pytest.fixture
def login(cluster):
    rig = cluster.make_login()
    yield rig
    cluster.revive()
    cluster.slurm("scancel", "--me")
    wait_for(lambda: not cluster.queue(), "the queue to empty")
    rig.close()


def job(name, *commands, **fields):
    return {"name": name, "run": "; ".join(commands), **fields}


def submit(login, *jobs, options=("--slurm=2", *SBATCH)):
    result = login.gpugate("submit", *options, write_jobs(login, *jobs))
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def states(login, *arguments):
    document = json.loads(login.gpugate("wait", "--json", *arguments).stdout)
    return {job["name"]: job["state"] for job in document["jobs"]}


def cases(path):
    """How often each name occurs, with what went wrong."""
    found = ElementTree.parse(path).iter("testcase")
    bad = ("failure", "error", "skipped")
    return collections.Counter((c.get("name"), *(e.tag for e in c if e.tag in bad)) for c in found)


def spools(login):
    return list(login.work.glob(".gpugate-*"))


def task_on(cluster, node):
    return next(task for task, state in cluster.queue().items() if state == ("RUNNING", node))


def await_both_nodes(login):
    wait_for(lambda: {line.split()[0] for line in notes(login)} == {"n1", "n2"}, "both nodes")


def kill_dispatcher(login):
    control = login.folder / "state/submissions/1/control"
    holders = set()
    for link in proc_files("fd/*"):
        with contextlib.suppress(OSError):
            if link.readlink() == control:
                holders.add(int(link.parts[2]))
    (pid,) = holders
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_alive(pid))


def test_a_suite_that_fails_bare_passes_gated_and_comes_back_as_one(cluster, login):
    write_suite(login, HEAVY)
    bare = " ".join(pytest_command("-n", "4"))
    login.run(["sbatch", "--nodelist=n1", "--gres=gpu:1", "--wrap", bare])
    wait_for(lambda: cluster.nodes["n1"].card.refusals, "the bare suite to run out of memory")
    release(login, "go")
    wait_for(lambda: not cluster.queue())
    assert "failure" in outcomes(login).values()
    (login.work / "notes").unlink()

    options = [*ON_EACH_NODE, "--junit=all.xml", "--trace=trace.jsonl"]
    result = login.run(login.gated(pytest_command("-n", "auto"), *options))
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("2 shards: 2 passed\n12 tests: 12 passed\n")
    assert outcomes(login) == dict.fromkeys(HEAVY_NAMES, "passed")
    assert cases(login.work / "all.xml") == cases(login.work / "report.xml")
    assert sorted(line.split()[0] for line in notes(login)) == ["n1"] * 6 + ["n2"] * 6
    assert {record["peak_bytes"] for record in login.history().values()} == {10 * GIB}
    assert len(login.history()) == len((login.work / "trace.jsonl").read_text().splitlines()) == 12
    assert "shard 2/2 has 6 of 12 tests" in login.gpugate("logs", "1", "shard 2/2").stdout
    assert not spools(login)
    for node in cluster.nodes.values():
        assert not list(node.folder.glob("gpugate-*"))

    login.run(login.gated(pytest_command(), *ON_EACH_NODE))
    assert login.gpugate("logs").stdout.count("history for 12") == 2


def test_failures_come_back_with_the_commands_status(login):
    write_suite(login, "def test_good(): pass\ndef test_bad(): assert 'why' == ''")
    result = login.run(login.gated(pytest_command(), "--slurm=3", *SBATCH))
    assert result.returncode == 1
    assert "assert 'why' == ''" in result.stdout
    assert result.stdout.endswith("FAILED test_suite::test_bad\n2 tests: 1 passed, 1 failed\n")
    tests = json.loads(login.gpugate("wait", "--json").stdout)["tests"]
    assert (tests["passed"], tests["failures"]) == (1, ["test_suite::test_bad"])


def test_shards_that_collect_different_tests_are_no_success(login):
    cases_of_node = "range(4 + (os.environ['SLURMD_NODENAME'] == 'n1'))"
    write_suite(login, f"@pytest.mark.parametrize('n', {cases_of_node})\ndef test_it(n): pass")
    result = login.run(login.gated(pytest_command(), *ON_EACH_NODE))
    assert result.returncode == 1
    assert "it saw other tests" in (login.work / "report.xml").read_text()


def test_ctest_runs_as_shards(login):
    tests = (f'add_test(t{i} sh -c "{noting(i)}")\n' for i in range(5))
    login.write("CTestTestfile.cmake", "".join(tests))
    ctest = [GPUGATE, "ctest", "--output-junit", "report.xml"]
    result = login.run(login.gated(ctest, *ON_EACH_NODE))
    assert result.returncode == 0, result.stdout + result.stderr
    assert sorted(notes(login)) == list("01234")
    assert outcomes(login) == {f"t{i}": "passed" for i in range(5)}


def test_each_shard_keeps_to_the_card_and_the_cores_that_it_was_given(cluster, login):
    """Two at once on n2, where Slurm names card 1 in every vendor's variable."""
    hold = f"(echo linear 15360; {until('go')}) | {login.program()[0]}"
    slots = f"{GPUGATE} status --json | grep -m1 '\"slots\"' >>notes"
    jobs = [job(name, slots, hold) for name in "ab"]
    submit(login, *jobs, options=["--slurm=2", "--sbatch=-w n2 -c 1"])
    cards = cluster.nodes["n2"].machine.cards
    wait_for(lambda: all(card.used > 15 * GIB for card in cards), "both cards to be in use")
    release(login, "go")
    assert states(login) == {"a": "passed", "b": "passed"}
    assert [line.split() for line in notes(login)] == [['"slots":', "1,"]] * 2


def test_a_shard_that_was_given_no_card_sees_none(login):
    options = ["--wait", "--slurm=1", "--sbatch=--gres=none"]
    login.gpugate("submit", *options, "--", *login.program("linear 1"))
    assert login.gpugate("logs").stdout.split() == ["100"]  # hipErrorNoDevice


def test_asking_for_another_resource_still_gets_a_card(login):
    options = ["--wait", "--slurm=1", "--sbatch=--gres=scratch:1"]
    login.gpugate("submit", *options, "--", *login.program("linear 1"))
    assert login.gpugate("logs").stdout == "0\n"


def test_a_job_file_comes_back_with_its_results_logs_and_history(login):
    jobs = [
        {"name": "gpu", "compile": "echo built", "run": login.program("linear 2048")},
        job("bad", "echo why", "exit 3"),
        job("later", "true", after="bad"),
        *(job(f"j{i}", noting(i)) for i in range(4)),
    ]
    path = write_jobs(login, *jobs)
    result = login.gpugate("submit", "--wait", "--junit=all.xml", "--slurm=2", *SBATCH, path)
    assert result.returncode == 1
    assert "7 jobs: 5 passed, 1 failed, 1 skipped" in result.stdout
    assert "exit status 3\nwhy\n" in result.stdout
    assert cases(login.work / "all.xml") == collections.Counter(
        [("gpu",), ("bad", "failure"), ("later", "skipped"), *((f"j{i}",) for i in range(4))]
    )
    assert login.gpugate("logs", "1", "gpu").stdout == "built\n0\n"
    assert login.history()["gpu"]["peak_bytes"] == 2 * GIB


def test_a_suite_survives_a_killed_node(cluster, login):
    """Slurm requeues the task."""
    write_suite(login, HEAVY)
    process = login.start(login.gated(pytest_command("-n", "2"), *ON_EACH_NODE))
    await_both_nodes(login)
    cluster.kill("n1")
    release(login, "go")
    result = login.finish(process)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "has begun again" in result.stderr
    assert result.stdout.endswith("12 tests: 12 passed\n")
    assert cases(login.work / "report.xml") == {(name,): 1 for name in HEAVY_NAMES}


@pytest.mark.parametrize("mishap", ["killed", "requeued"])
def test_a_job_file_survives_and_repeats_no_finished_job(cluster, login, mishap):
    """Slurm may not requeue after the kill, so gpugate submits the shard again itself."""
    jobs = []
    for name in "ab":
        jobs.append(job(f"{name}1", f"echo {name} >>finished"))
        jobs.append(job(f"{name}2", noting("$SLURMD_NODENAME"), until("go"), after=f"{name}1"))
    sbatch = "--exclusive" + " --no-requeue" * (mishap == "killed")
    submit(login, *jobs, options=["--slurm=2", "--sbatch", sbatch, "--junit=all.xml"])
    await_both_nodes(login)
    journal = login.folder / "state/submissions/1/journal.jsonl"
    wait_for(lambda: journal.read_text().count('"state":"passed"') == 2)
    if mishap == "killed":
        cluster.kill("n1")
    else:
        cluster.slurm("scontrol", "requeue", task_on(cluster, "n1"))
        wait_for(lambda: len(notes(login)) == 3, "the job to begin again")
    release(login, "go")
    result = login.gpugate("wait")
    assert tally(result) == "4 jobs: 4 passed", result.stdout + result.stderr
    assert ("ended as NODE_FAIL on n1" in result.stderr) == (mishap == "killed")
    assert cases(login.work / "all.xml") == {(job["name"],): 1 for job in jobs}
    assert sorted((login.work / "finished").read_text().split()) == ["a", "b"]


def test_a_shard_that_slurm_cancels_is_reported_and_can_be_resumed(cluster, login):
    write_suite(login, HEAVY)
    process = login.start(login.gated(pytest_command("-n", "2"), *ON_EACH_NODE))
    await_both_nodes(login)
    cluster.slurm("scancel", task_on(cluster, "n1"))
    release(login, "go")
    result = login.finish(process)
    assert result.returncode == 125
    assert "is lost: Slurm job" in result.stderr
    assert "ended as CANCELLED on n1" in result.stderr
    assert result.stdout.endswith("7 tests: 6 passed, 1 in error\n")
    assert sorted(outcomes(login).values()) == ["error"] + ["passed"] * 6

    (login.work / "notes").unlink()
    assert login.gpugate("submit", "--wait", "--resume=1").returncode == 0
    assert len(notes(login)) == 6
    assert outcomes(login) == dict.fromkeys(HEAVY_NAMES, "passed")


def test_a_resumed_shard_starts_its_server_again_and_writes_the_same_junit(login):
    server = job("server", "sleep 600 & echo $! >pid")
    client = job("client", noting("on"), until("go"), "kill -0 $(cat pid)", after="server")
    submit(login, server, client, options=["--slurm=1", "--junit=all.xml"])
    journal = login.folder / "state/submissions/1/journal.jsonl"
    wait_for(lambda: notes(login) and '"passed"' in journal.read_text())
    login.gpugate("cancel", "1")
    release(login, "go")
    assert login.gpugate("submit", "--resume=1").returncode == 0
    assert states(login) == {"server": "passed", "client": "passed"}
    assert cases(login.work / "all.xml") == {("server",): 1, ("client",): 1}


def test_a_shard_that_cannot_begin_is_tried_three_times_and_then_reported(cluster, login):
    config = cluster.nodes["n1"].folder / "config.json"
    good = config.read_text()
    config.write_text('{"hedroom": "1G"}')
    try:
        options = ["--wait", "--junit=all.xml", "--slurm=1", "--sbatch=-w n1", "--name=j"]
        result = login.gpugate("submit", *options, "--", "true")
    finally:
        config.write_text(good)
    assert (result.returncode, result.stderr.count("goes out again")) == (1, 2)
    assert "hedroom" in result.stderr.partition("is lost")[2]
    assert cases(login.work / "all.xml") == {("j", "error"): 1}


def test_a_shard_that_slurm_holds_after_a_failed_launch_goes_out_again(cluster, login):
    cluster.fail_next_launch()
    result = login.gpugate("submit", "--wait", "--slurm=1", "--", "sh", "-c", noting("ran"))
    assert (result.returncode, notes(login)) == (0, ["ran"]), result.stderr
    assert "goes out again: Slurm holds job" in result.stderr
    wait_for(lambda: not cluster.queue(), "the held job to be withdrawn")


def test_a_shard_that_is_held_after_a_special_exit_goes_out_again(cluster, login):
    submit(login, job("a", noting("began"), until("go")), options=["--slurm=1", "--sbatch=-w n1"])
    wait_for(lambda: notes(login))
    cluster.slurm("scontrol", "requeuehold", "State=SpecialExit", task_on(cluster, "n1"))
    wait_for(lambda: len(notes(login)) == 2, "the job to begin again")
    release(login, "go")
    result = login.gpugate("wait")
    assert (tally(result), "as SPECIAL_EXIT" in result.stderr) == ("1 job: 1 passed", True)


def test_logs_follow_and_cancel_ends_one_job_or_all(cluster, login):
    jobs = [job(name, f"echo {name} began", noting(name), until("never")) for name in "abc"]
    submit(login, *jobs, job("d", "true", after="a"))
    follower = login.start([GPUGATE, "logs", "-f", "1", "a"])
    assert follower.stdout.readline() == b"a began\n"
    on_nodes = [path for node in cluster.nodes.values() for path in node.folder.glob("gpugate-*")]
    for folder in login.work, login.folder / "state", *on_nodes:
        assert not [path for path in folder.rglob("*") if path.is_symlink()]
    assert login.gpugate("cancel", "1", "a").returncode == 0
    assert login.finish(follower).returncode == 0
    wait_for(lambda: "b" in notes(login))
    assert login.gpugate("cancel", "1").returncode == 0
    assert not cluster.queue()
    assert states(login).items() >= dict.fromkeys("abc", "cancelled").items()
    assert not spools(login)


def test_a_queued_submission_says_why_and_ctrl_c_takes_it_back(cluster, login):
    process = login.start(login.gated(["true"], "--slurm=2", "--sbatch=--hold"))
    lines = iter(process.stderr.readline, b"")
    assert b"2 of 2 shards in Slurm's queue; its reason: JobHeldUser" in next(
        line for line in lines if b"queue" in line
    )
    assert login.kill(process, signal.SIGINT) == -signal.SIGINT
    assert not cluster.queue()


@pytest.mark.parametrize("command", ["wait", "cancel"])
def test_the_shards_outlive_their_dispatcher(cluster, login, command):
    jobs = [job(name, "echo once", noting("$SLURMD_NODENAME"), until("go")) for name in "ab"]
    submit(login, *jobs, options=[*ON_EACH_NODE, "--junit=all.xml"])
    await_both_nodes(login)
    wait_for(lambda: login.gpugate("logs").stdout.count("once") == 2)
    kill_dispatcher(login)
    if command == "wait":
        release(login, "go")
        wait_for(lambda: not cluster.queue())
    assert login.gpugate(command, "1").returncode == 0
    assert not cluster.queue()
    assert set(states(login).values()) == {"passed" if command == "wait" else "cancelled"}
    assert (len(notes(login)), login.gpugate("logs").stdout.count("once")) == (2, 2)
    assert len(cases(login.work / "all.xml")) == 2


def test_a_held_job_is_cancelled_with_what_follows_it_and_stays_so(cluster, login):
    jobs = [job("a", "true"), job("b", "true", after="a"), job("c", "true")]
    submit(login, *jobs, options=["--slurm=2", "--sbatch=--hold"])
    login.gpugate("cancel", "1", "a")
    wait_for(lambda: len(cluster.queue()) == 1, "the shard with no work left to be withdrawn")
    kill_dispatcher(login)
    cluster.slurm("scontrol", "release", *cluster.queue())
    assert states(login) == {"a": "cancelled", "b": "skipped", "c": "passed"}


def test_shards_whose_folder_is_gone_can_still_be_cancelled(cluster, login):
    submit(login, job("a", noting("began"), until("never")))
    wait_for(lambda: notes(login))
    kill_dispatcher(login)
    shutil.rmtree(*spools(login))
    login.gpugate("cancel", "1")
    wait_for(lambda: not cluster.queue())


def test_if_every_shard_is_lost_no_old_report_stands_and_history_comes_back(cluster, login):
    source = "def test_first(): torch.empty(2)\ndef test_hung(): note('hung'); until(lambda: False)"
    write_suite(login, source)
    login.write("report.xml", "<testsuite><testcase name='old'/></testsuite>")
    process = login.start(login.gated(pytest_command(), "--slurm=1"))
    wait_for(lambda: notes(login))
    cluster.slurm("scancel", "--me")
    assert login.finish(process).returncode == 125
    assert outcomes(login) == {"shard 1/1": "error"}
    assert login.history()["test_suite.py::test_first"]["peak_bytes"] == 2 * GIB


def test_a_retry_replaces_its_report_and_an_unwritable_one_is_an_error(login):
    write_suite(login, "def test_flaky(): note('ran'); assert len(notes()) > 1")
    once = " ".join(pytest_command())
    result = login.run(login.gated(["sh", "-c", f"{once} || {once}"], "--slurm=2", *SBATCH))
    assert (result.returncode, outcomes(login)) == (0, {"test_flaky": "passed"})
    command = pytest_command("--junitxml=notes/report.xml")
    assert login.run(login.gated(command, "--slurm=1")).returncode == 125


def test_an_attempt_that_was_discarded_is_not_reported(cluster, login):
    """Its allocation fails beside foreign use, which has gone by the time that it runs again."""
    machine = cluster.nodes["n1"].machine
    write_suite(login, "def test_it():\n    note('ran')\n    torch.empty(20)")
    machine.use_foreign(10 * GIB)
    try:
        options = ["--slurm=1", "--sbatch=-w n1", "--rerun", "--junit=all.xml"]
        process = login.start(login.gated([PYTHON, "-m", "pytest"], *options))
        wait_for(lambda: "running the command again" in login.gpugate("logs").stdout)
    finally:
        machine.use_foreign(-10 * GIB)
    assert login.finish(process).returncode == 0
    assert (cases(login.work / "all.xml"), notes(login)) == ({("test_it",): 1}, ["ran"] * 2)


def test_a_silent_controller_loses_no_shard(cluster, login):
    submit(login, job("a", noting("began"), until("go")))
    wait_for(lambda: notes(login))
    cluster.stop_controller()
    log = login.folder / "state/submissions/1/runner.log"
    wait_for(lambda: "trying again" in log.read_text())
    release(login, "go")
    assert (states(login), notes(login)) == ({"a": "passed"}, ["began"])


def test_the_shared_folder_may_be_elsewhere_and_oddly_named(login):
    folder = login.folder / "it's 100%a"
    folder.mkdir()
    look = f"ls -a {login.folder}/it* . | grep -c ^.gpugate-"
    submit(login, job("a", look), options=["--slurm=1", "--shared-dir", folder])
    assert states(login) == {"a": "passed"}
    assert (login.gpugate("logs").stdout, list(folder.iterdir())) == ("1\n", [])


@pytest.mark.parametrize(
    ("sbatch", "cause"),
    [
        ("-p nowhere", "invalid partition specified: nowhere"),
        ("--gres=gpu:9", "Requested node configuration is not available"),
        ("--frobnicate", "unrecognized option '--frobnicate'"),
    ],
)
def test_a_refusal_gives_the_cause_and_leaves_nothing(login, sbatch, cause):
    for command, status in (("submit", 1), ("run", 125)):
        result = login.gpugate(command, "--slurm=2", "--sbatch", sbatch, "--", "true")
        assert result.returncode == status
        assert "gpugate: sbatch failed: " in result.stderr
        assert cause in result.stderr
    assert not spools(login)
    assert "you have no submission" in login.gpugate("wait").stderr
