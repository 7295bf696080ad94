"""--retry-alone and --replay under pytest, ctest and jobs. runners/ has lit, meson and gtest."""

import json
from pathlib import Path

import pytest
from ctest_trees import Tree, verdicts
from jobs import results, run_jobs
from rig import ROOT
from suite import junit_properties, notes, outcomes, pytest_command, write_suite

pytestmark = pytest.mark.slow

DEPENDS_ON_ORDER = """
    spoiled = []

    def test_spoils():
        spoiled.append(1)
        os.environ["SPOILED"] = "1"

    def test_spoiled(tmp_path):
        note("spoiled")
        assert not spoiled and "SPOILED" not in os.environ

    def test_relies_on_the_first():
        assert spoiled or not os.environ.get("KEEPS_PROCESS")

    def test_broken():
        note("broken")
        assert 0, "its own fault"

    @pytest.mark.xfail
    def test_expected():
        note("expected")
        assert 0

    @pytest.mark.gpugate(rerun=False)
    def test_once():
        note("once")
        assert 0
"""

NOTES_ITS_PROCESS = """
    @pytest.mark.parametrize("case", range(12))
    def test_it(case):
        note(f"{os.getpid()} {case}")
        time.sleep(case % 5 * 0.03)
"""


def run(rig, options, *arguments, **keywords):
    return rig.run(rig.gated(pytest_command(*arguments), *options), **keywords)


def sequences(rig):
    by_process = {}
    for pid, case in map(str.split, notes(rig)):
        by_process.setdefault(pid, []).append(int(case))
    (rig.work / "notes").unlink()
    return sorted(by_process.values())


@pytest.mark.parametrize("arguments", [["-n0"], ["-n1"], ["-n2", "--dist=loadfile"]])
def test_a_failure_gets_one_retry_in_a_fresh_process(rig, arguments):
    write_suite(rig, DEPENDS_ON_ORDER)
    env = {"KEEPS_PROCESS": "" if arguments == ["-n1"] else "1"}
    result = run(rig, ["--retry-alone"], *arguments, env=env)
    assert outcomes(rig) == {
        "test_spoils": "passed",
        "test_spoiled": "passed",
        "test_relies_on_the_first": "passed",
        "test_broken": "failure",
        "test_expected": "skipped",
        "test_once": "failure",
    }
    assert sorted(notes(rig)) == ["broken", "broken", "expected", "once", "spoiled", "spoiled"]
    marked = {name for name, p in junit_properties(rig).items() if "gpugate_retried_alone" in p}
    assert marked == {"test_spoiled", "test_broken"}
    assert "test_spoiled: passed: only when it was retried alone" in result.stdout
    assert "its own fault" in result.stdout
    assert "stayed in the same process" not in result.stdout


@pytest.mark.parametrize("fails", ["assert 0", "os.abort()", "pytest.fail('x')"])
def test_the_retry_runs_alone_and_names_what_ran_beside_the_failure(rig, fails):
    source = f"""
        def test_noisy():
            note("noisy")
            meet("both", 2)
            time.sleep(0.5)
            note("quiet")

        def test_shy():
            meet("both", 2)
            if "quiet" not in notes():
                {fails}
    """
    write_suite(rig, source)
    assert run(rig, [], "-n2").returncode == 1
    (rig.work / "notes").unlink()
    result = run(rig, ["--retry-alone", "--summary=summary.json"], "-n2", "-x")
    assert (result.returncode, set(outcomes(rig).values())) == (0, {"passed"}), result.stdout
    assert "It had failed beside test_suite.py::test_noisy" in result.stdout
    assert "test_noisy" in junit_properties(rig)["test_shy"]["gpugate_advice"]
    assert json.loads((rig.work / "summary.json").read_text())["passed_alone"] == 1


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_only_a_pass_undoes_a_failure(rig, workers):
    source = """
        def test_skips():
            note("skips")
            if notes().count("skips") > 1:
                pytest.skip()
            assert 0

        def test_fails():
            assert 0

        def test_needs_another_path():
            import beside_the_suite

        def test_parts(subtests):
            note("parts")
            with subtests.test():
                assert notes().count("parts") > 1
    """
    write_suite(rig, source, "tests/test_suite.py")
    rig.write("beside_the_suite.py", "")
    script = Path(pytest_command()[0]).with_name("pytest")  # which leaves "." out of the path
    result = rig.run(rig.gated([script, *pytest_command(workers, "-v")[3:]], "--retry-alone"))
    failed = {name for name, outcome in outcomes(rig).items() if "failure" in outcome}
    assert failed == {"test_skips", "test_fails", "test_needs_another_path"}
    assert (result.returncode, result.stdout.count("3 failed, 1 passed")) == (1, 1), result.stdout
    assert "1 test passed only when retried alone" in result.stdout
    report = json.loads(rig.gpugate("report", "--json").stdout)
    assert report["totals"]["verdicts"] == {"failed": 3, "passed": 1}


def test_ctest_retries_what_it_would_call_a_failure(rig):
    def test(name, command, properties=""):
        return (
            f'add_test({name} sh -c "echo {name} >>../notes; {command}")\n'
            f"set_tests_properties({name} PROPERTIES LABELS all {properties})\n"
        )

    tree = Tree(rig).write_tests(
        test("expected", "false", "WILL_FAIL on")
        + test("unexpected", "true", "WILL_FAIL TRUE")
        + test("skips", "exit 7", "SKIP_RETURN_CODE 7")
        + test("skip_text", "echo no gpu; false", 'SKIP_REGULAR_EXPRESSION "never;no gpu"')
        + test("pass_text", "printf fine; false", "PASS_REGULAR_EXPRESSION ^fine")
        + test("lacks_text", "true", "PASS_REGULAR_EXPRESSION fine")
        + test("fail_text", "echo ERROR", "FAIL_REGULAR_EXPRESSION ERR")
    )
    plain = verdicts(tree.plain())
    (rig.work / "notes").unlink()
    assert verdicts(tree.gated("--gpugate-retry-alone")) == plain
    retried = {name for name in plain if notes(rig).count(name) == 2}
    assert retried == {name for name in plain if plain[name] == "Failed"}
    assert len(retried) == 3


def test_a_job_is_retried_alone(rig):
    flaky = {"name": "flaky", "run": "rm seen || ! touch seen", "retry_alone": True}
    result = run_jobs(rig, flaky)
    assert (result.returncode, results(rig)["flaky"]["retried_alone"]) == (0, True)
    assert "only when it was retried alone" in rig.gpugate("wait", "--junit", "j.xml").stdout
    assert "gpugate_retried_alone" in (rig.work / "j.xml").read_text()


def test_retry_alone_says_when_it_could_do_nothing(rig):
    assert "nothing was retried alone" in rig.gpugate("run", "--retry-alone", "false").stderr


@pytest.mark.parametrize(("source", "workers"), [("1", "3"), ("trace", "2"), ("trace", "8")])
def test_a_replay_gives_each_worker_its_order_again(rig, make_rig, source, workers):
    write_suite(rig, NOTES_ITS_PROCESS)
    run(rig, ["--trace=trace"], "-n3")
    recorded = sequences(rig)
    assert len(recorded) > 1
    other = rig if source == "1" else make_rig().start_daemon()
    other.write("trace", (rig.work / "trace").read_text())
    write_suite(other, NOTES_ITS_PROCESS)
    result = run(other, ["--replay", source], "-n", workers)
    assert (result.returncode, result.stderr.count("replayed")) == (0, 0), result.stdout
    assert sequences(other) == recorded


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_replay_reproduces_a_failure_that_a_retry_has_hidden(rig, workers):
    write_suite(rig, DEPENDS_ON_ORDER)
    tests = ["test_suite.py::test_spoils", "test_suite.py::test_spoiled"]
    assert run(rig, ["--retry-alone", "--trace=trace"], "-n1", *tests).returncode == 0
    result = run(rig, ["--replay=trace"], workers, *reversed(tests), "test_suite.py::test_expected")
    assert outcomes(rig) == {
        "test_spoils": "passed",
        "test_spoiled": "failure",
        "test_expected": "skipped",
    }
    assert "1 of the 3 tests were not in the replayed run" in result.stdout


@pytest.mark.parametrize("trace", sorted(ROOT.glob("tests/fixtures/*/order.jsonl")))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_trace_of_each_release_is_replayed_however_it_is_saved(rig, trace, encoding):
    write_suite(rig, "".join(f"def test_{name}(): note('{name}')\n" for name in "abc"))
    (rig.work / "trace").write_text(trace.read_text(), encoding, newline="\r\n")
    assert run(rig, ["--replay=trace"]).returncode == 0
    assert notes(rig) == ["c", "a", "b"]


def test_what_cannot_be_replayed_gets_a_clear_error(rig):
    write_suite(rig, NOTES_ITS_PROCESS)
    write_suite(rig, "def test_other(): note('other')", "test_other.py")
    run(rig, [], "-n3", "test_suite.py")
    (rig.work / "notes").unlink()
    rig.gpugate("history", "export", "history")
    rig.write("text", "not a trace\n")
    for source, arguments, message in (
        ("7", ["-n2"], "you have no run 7"),
        ("missing", ["-n2"], "missing"),
        ("text", ["-n2"], "a file that `gpugate run --trace` wrote"),
        ("history", ["-n2"], "has no order of pytest's tests"),
        ("1", ["test_suite.py"], "that run had several workers; give -n"),
        ("1", ["test_other.py"], "that run had none of these tests"),
        ("1", ["-n2", "test_other.py"], "that run had none of these tests"),
        ("1", ["-n2", "--dist=each"], "cannot order the tests"),
    ):
        result = run(rig, ["--replay", source], *arguments)
        assert result.returncode and message in result.stdout + result.stderr, result
    assert not notes(rig)
    assert "nothing was replayed" in rig.gpugate("run", "--replay=1", "true").stderr
