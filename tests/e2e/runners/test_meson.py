import json

import pytest
from rig import wait_for

pytestmark = pytest.mark.parametrize("runner", ["meson"])

OUTCOMES = r"""
test('passes', sh, args: ['-c', 'echo out; echo err >&2'])
test('fails', sh, args: ['-c', 'exit 3'])
test('skips', sh, args: ['-c', 'exit 77'])
test('errs', sh, args: ['-c', 'exit 99'])
test('crashes', sh, args: ['-c', 'kill -SEGV $$'])
test('xfails', sh, args: ['-c', 'exit 1'], should_fail: true)
test('xpasses', sh, args: ['-c', 'true'], should_fail: true)
test('hangs', sh, args: ['-c', 'sleep 600'], timeout: 1)
test('tap', sh, args: ['-c', 'echo 1..2; echo ok 1; echo ok 2 "# SKIP"; echo e >&2'],
     protocol: 'tap')
test('badtap', sh, args: ['-c', 'echo 1..1; echo not ok 1'], protocol: 'tap')
test('serial', sh, args: ['-c', 'echo $OWN'], env: {'OWN': 'value'}, is_parallel: false)
"""


def results(rig):
    lines = (rig.work / "build/meson-logs/testlog.json").read_text().splitlines()
    kept = ("result", "returncode", "stdout", "command")
    tests = map(json.loads, lines)
    return {test["name"].split(":")[-1]: [test[key] for key in kept] for test in tests}


@pytest.mark.parametrize("options", [[], ["--retry-alone"]])
def test_every_outcome_is_mesons_own(rig, suite, options):
    status = suite.write_tests(OUTCOMES).bare().returncode
    bare = results(rig)
    assert suite.gated(*options).returncode == status
    assert results(rig) == bare
    retried = {test["name"] for test in suite.report()["tests"] if test.get("retry")}
    failed = ("fails", "errs", "crashes", "xpasses", "hangs", "badtap")
    assert {name.split(":")[-1] for name in retried} == set(failed if options else ())


def test_the_subtests_of_a_discarded_attempt_are_not_reported(rig, suite):
    script = "echo 1..1; if test -e seen; then echo ok 1; else touch seen; echo not ok 1; fi"
    suite.write_tests(f"test('tap', sh, args: ['-c', '{script}'], protocol: 'tap')")
    assert suite.gated("--retry-alone").returncode == 0
    junit = suite.junit.read_text()
    assert (junit.count("<testcase"), junit.count("<failure")) == (1, 0)
    assert "gpugate_retried_alone" in junit


def test_mesons_defaults_for_the_sanitizer_stay(rig, suite):
    suite.write_tests("test('env', sh, args: ['-c', 'echo $ASAN_OPTIONS'])").bare()
    bare = results(rig)["env"][2].strip()
    suite.gated()
    assert results(rig)["env"][2].strip() == f"verify_asan_link_order=0:{bare}".strip(":")


def test_ninja_test_and_a_wrapper_are_followed(rig, suite):
    suite.write({name: "take:15000 sleep:300" for name in "ab"})
    wrapped = [*suite.bare_command(2), "--wrapper=env", "--repeat=2"]
    for command, tasks in ((["ninja", "-C", "build", "test"], 2), (wrapped, 4)):
        assert rig.run(rig.gated(command)).returncode == 0
        assert suite.report()["totals"]["verdicts"] == {"passed": tasks}
    assert rig.card.refusals == 0


def test_maxfail_cancels_a_test_that_waits_to_start(rig, suite):
    suite.write({"fails": "until:go fail", "waits": "take:20000"})
    rig.holder(10)
    wait_for(lambda: rig.gpugate("report").returncode == 0)  # so that its run is not the latest
    process = rig.start(rig.gated([*suite.bare_command(2), "--maxfail=1"]))
    wait_for(lambda: rig.waiting() == 1 or process.poll() is not None)
    rig.write("go", "")
    result = rig.finish(process)
    if "unrecognized arguments" in result.stderr:
        pytest.skip("not applicable: this meson has no --maxfail")
    assert {name: row[0] for name, row in results(rig).items()} == {
        "fails": "FAIL",
        "waits": "INTERRUPT",
    }
    assert suite.report()["totals"]["verdicts"] == {"failed": 1, "cancelled": 1}


def test_a_retry_that_skips_does_not_undo_the_failure(suite):
    suite.write_tests(
        "test('once', sh, args: ['-c', 'test -e seen && exit 77; touch seen; false'])"
    )
    result = suite.gated("--retry-alone")
    assert (result.returncode, suite.failed()) == (1, {"once"})
    assert "so its failure stands" in result.stderr
