import collections
import re
from xml.etree import ElementTree

import pytest
from machine import GIB
from rig import GPUGATE, wait_for
from suite import notes

pytestmark = pytest.mark.parametrize("runner", ["gtest"])

KINDS = """
Plain.passes print:no-newline property:kept
Plain.fails fail:<\xff>]]>
Plain.skips skip
Plain.DISABLED_own fail
DISABLED_Suite.case sleep:0
Typed/0.a-b:c sleep:0
Prefix/Param.case/1 take:1
SomeDeathTest.dies dies
"""


def small(count, suite="Gpu"):
    return {f"{suite}.small{i}": f"note:small{i}" for i in range(count)}


def write(rig, cases):
    rig.write("cases.txt", "".join(f"{name} {steps}\n" for name, steps in cases.items()))


def with_one_in_the_middle(name, steps, count=40):
    cases = list(small(count).items())
    return dict([*cases[:5], (f"Gpu.{name}", f"note:{name} {steps}"), *cases[5:]])


def runs(rig):
    return collections.Counter(note.split()[0] for note in notes(rig))


def contents(path):
    root = ElementTree.fromstring(path.read_bytes().decode(errors="replace"))
    counts = [root.get(key) for key in ("tests", "failures", "disabled")]
    cases = [
        (
            case.get("classname"),
            case.get("name"),
            case.get("status"),
            case.get("result"),
            len(case.findall("failure")),
            len(case.findall("properties/property[@name='own']")),
        )
        for case in root.iter("testcase")
    ]
    return counts, sorted(cases), sorted(suite.get("name") for suite in root)


@pytest.mark.parametrize("jobs", [1, 16])
@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        ([], {}),
        ([], {"SILENT": "1"}),
        ([], {"GPUGATE_DISABLE": "1"}),
        (["--gtest_filter=P*-*fails"], {}),
        (["--gtest_filter=nothing"], {}),
        (["--gtest_also_run_disabled_tests", "--gtest_color=yes", "--gtest_brief=1"], {}),
        (["--gtest_death_test_style=threadsafe", "--gtest_shuffle", "--gtest_repeat=2"], {}),
        (["--gtest_flagfile=flags"], {}),
        ([], {"GTEST_FILTER": "*s", "GTEST_PRINT_TIME": "0"}),
        ([], {"GTEST_TOTAL_SHARDS": "3", "GTEST_SHARD_INDEX": "1"}),
    ],
)
def test_the_xml_and_the_status_are_the_programs_own(rig, suite, jobs, arguments, env):
    fillers = "".join(f"{name} {steps}\n" for name, steps in small(9).items())
    (rig.work / "cases.txt").write_bytes((KINDS[1:] + fillers).encode("latin-1"))
    rig.write("flags", "--gtest_also_run_disabled_tests\n--gtest_filter=*DISABLED*\n")
    bare = rig.run([suite.program, "--gtest_output=xml:bare.xml", *arguments], env=env)
    bare_runs = runs(rig)
    (rig.work / "notes").unlink(missing_ok=True)
    gated = rig.run(suite.command(jobs=jobs, arguments=arguments), env=env)
    assert gated.returncode == bare.returncode, gated.stdout + gated.stderr
    assert contents(suite.junit) == contents(rig.work / "bare.xml")
    assert runs(rig) == bare_runs
    assert gated.stdout.count("[  PASSED  ]") == 1
    if not arguments and not env:
        ends = [text.partition(" ms total)\n[  PASSED")[2] for text in (gated.stdout, bare.stdout)]
        assert ends[0].split() == ends[1].split() != []


def test_100000_short_cases_share_few_processes(rig, suite):
    write(
        rig,
        {f"Suite{i // 1000}.case{i}": "take:1" if i % 1000 == 0 else "" for i in range(100_000)},
    )
    result = suite.gated(jobs=4)
    assert (result.returncode, len(suite.cases())) == (0, 100_000)
    assert suite.report()["totals"]["tests"] <= 20


def test_a_large_case_gets_its_own_task_in_the_next_run(rig, suite):
    write(rig, with_one_in_the_middle("large", "sleep:100 take:8192 sleep:100", 400))
    for _ in range(3):
        assert suite.gated(jobs=2).returncode == 0
    peaks = {test["name"]: test["peak_bytes"] for test in suite.report()["tests"]}
    assert peaks.pop(suite.task("large")) == 8 * GIB
    assert (len(peaks), max(peaks.values())) == (8, 0)


@pytest.mark.parametrize(
    ("steps", "env"),
    [("crash", {}), ("exit:3", {}), ("sleep:600000", {}), ("crash", {"SILENT": "1"})],
)
def test_a_case_that_ends_its_process_fails_by_itself(rig, suite, steps, env):
    write(rig, with_one_in_the_middle("ends", steps))
    result = rig.run(suite.command("--timeout=2", jobs=1), env=env)
    assert (result.returncode, suite.failed(), len(suite.cases())) == (1, {"ends"}, 41)
    assert suite.task("ends") in {test["name"] for test in suite.report()["tests"]}
    if not env:
        assert runs(rig) - collections.Counter(set(runs(rig))) == {"ends": 1}
        assert result.stdout.count("[ RUN      ]") == 41


def test_without_reruns_a_crash_costs_no_other_case_and_none_runs_twice(rig, suite):
    write(rig, with_one_in_the_middle("ends", "print:last-words crash"))
    assert suite.gated("--no-rerun", jobs=1).returncode == 1
    assert (suite.failed(), len(runs(rig)), set(runs(rig).values())) == ({"ends"}, 41, {1})
    assert "last-words" in suite.cases()["ends"].find("failure").text


@pytest.mark.parametrize("when_refused", ["take", "take-or-skip", "take-or-hang"])
def test_a_victim_in_a_batch_runs_again_by_itself(rig, suite, when_refused):
    steps = f"take:10 take:8192 sleep:200 note:holding {when_refused}:8192 note:done"
    write(rig, with_one_in_the_middle("grows", steps))
    rival = rig.holder(10)
    process = rig.start(suite.command(jobs=1))
    wait_for(lambda: "holding" in runs(rig) and rig.waiting() == 1)
    assert rival.do("linear 10240") == 0
    rival.finish()
    result = rig.finish(process)
    assert (result.returncode, suite.failed()) == (0, set()), result.stdout
    assert [runs(rig)[name] for name in ("grows", "done", "small0", "small39")] == [2, 1, 1, 1]
    assert "SKIPPED" not in result.stdout and "OutOfMemory" not in result.stdout


def test_a_verdict_goes_to_the_case_and_not_to_its_batch(rig, suite):
    write(rig, with_one_in_the_middle("huge", "take:30000") | {"Gpu.plain": "note:plain fail"})
    result = suite.gated(jobs=1)
    assert (suite.failed(), runs(rig)["plain"]) == ({"huge", "plain"}, 1)
    assert re.findall(r"gpugate: (.*): too large", result.stderr) == [suite.task("huge")]


def test_a_failure_in_a_batch_is_retried_alone(rig, suite):
    write(
        rig,
        {"Gpu.first": "create:dirty", "Gpu.shy": "fail-if:dirty", "Gpu.last": "remove:dirty"}
        | small(20),
    )
    assert suite.gated(jobs=1).returncode == 1
    result = suite.gated("--retry-alone", jobs=1)
    assert (result.returncode, "FAILED" in result.stdout) == (0, False)
    assert suite.properties("shy")["gpugate_retried_alone"] == "true"


def test_a_failure_after_the_last_case_fails_the_run(rig, suite):
    write(rig, with_one_in_the_middle("leaks", "at-exit"))
    assert (suite.gated(jobs=1).returncode, suite.failed()) == (23, set())


def test_a_program_that_dies_at_its_start_is_not_tried_for_each_case(rig, suite):
    write(rig, small(5000))
    result = rig.run(suite.command(jobs=2), env={"DIES_AT_START": "1"})
    assert result.returncode == 1
    assert "because the program dies before its first case" in result.stderr
    assert suite.report()["totals"]["tests"] < 100


def test_fail_fast_starts_nothing_more(rig, suite):
    write(rig, with_one_in_the_middle("fails", "fail"))
    assert suite.gated(jobs=1, arguments=["--gtest_fail_fast"]).returncode == 1
    assert (len(runs(rig)), suite.failed(), len(suite.cases())) == (6, {"fails"}, 41)


def test_the_xml_goes_where_gtest_would_put_it(rig, suite):
    write(rig, small(2))
    for value, path in (("xml", "test_detail.xml"), ("xml:new/", "new/gtest-cases.xml")):
        assert rig.gpugate("gtest", suite.program, env={"GTEST_OUTPUT": value}).returncode == 0
        assert (rig.work / path).read_text().count("<testcase") == 2
    listed = rig.gpugate("gtest", suite.program, "--gtest_list_tests")
    assert listed.stdout.split() == ["Gpu.", "small0", "small1"]


def test_bad_input_gets_a_clear_error_and_runs_nothing(rig, suite):
    write(rig, small(2))
    for words, message in (
        ([], "no program given"),
        (["-j", "0", suite.program], "--jobs: '0' is not a number from 1"),
        (["-jx", suite.program], "unknown option"),
        (["./missing"], "cannot run './missing'"),
        (["true"], "does not list its cases"),
        ([suite.program, "--gtest_typo"], "does not list its cases"),
        ([suite.program, "--gtest_output=json"], "only XML can be merged"),
        ([suite.program, "--gtest_output=xml:/proc/none/x.xml"], "cannot write"),
        (["--no-rerun", "--retry-alone", suite.program], "contradict"),
    ):
        result = rig.run([GPUGATE, "gtest", *words])
        assert (result.returncode, message in result.stderr) == (125, True), result.stderr
    assert not notes(rig)


@pytest.mark.parametrize("others", [0, 40])
def test_a_skip_cannot_hide_that_a_case_met_its_limit(rig, suite, others):
    write(rig, with_one_in_the_middle("over", "take-or-skip:4096", others))
    assert (suite.gated("--limit=2G", jobs=1).returncode, suite.failed()) == (1, {"over"})


def test_a_retry_that_passes_lets_fail_fast_go_on(rig, suite):
    first = {
        "Gpu.a": "create:dirty",
        "Gpu.b": "sleep:0",
        "Gpu.shy": "fail-if:dirty",
        "Gpu.broken": "fail",
    }
    write(rig, first | small(20))
    wrapper = rig.write("fresh", f'#!/bin/sh\nrm -f dirty; exec {suite.program} "$@"')
    wrapper.chmod(0o755)
    suite.program = wrapper
    assert suite.gated("--retry-alone", jobs=1, arguments=["--gtest_fail_fast"]).returncode == 1
    assert suite.failed() == {"broken"}


def test_a_failure_of_the_global_set_up_is_reported_once_with_its_verdict(rig, suite):
    write(rig, small(40))
    result = rig.run(suite.command(jobs=1), env={"SET_UP": "30000"})
    assert (result.returncode, suite.junit.read_text().count("<failure")) == (1, 1)
    assert "failed outside its cases" in result.stderr and "too large" in result.stderr


def test_a_program_that_overrides_the_filter_gets_a_warning(rig, suite):
    write(rig, small(4))
    result = rig.run(suite.command(), env={"OWN_FILTER": "*"})
    assert (result.returncode, len(suite.cases())) == (0, 4)
    assert "Does it set a filter of its own?" in result.stderr


def test_a_program_that_prints_no_cases_keeps_its_timeouts_and_has_its_large_case_found(rig, suite):
    write(
        rig,
        {f"Gpu.slow{i}": f"note:slow{i} sleep:150" for i in range(40)} | {"Gpu.large": "take:8192"},
    )
    for _ in range(2):
        assert rig.run(suite.command("--timeout=1", jobs=1), env={"SILENT": "1"}).returncode == 0
    assert set(runs(rig).values()) == {2}
    assert suite.properties("large")["gpugate_peak_bytes"] == str(8 * GIB)


def test_crashes_in_the_first_cases_are_not_taken_for_a_dead_program(rig, suite):
    write(rig, {f"Gpu.crashes{i}": "crash" for i in range(10)} | small(90))
    assert rig.run(suite.command(jobs=1), env={"SILENT": "1"}).returncode == 1
    assert (len(suite.failed()), len(runs(rig))) == (10, 90)


def test_a_case_that_is_listed_and_then_missing_has_not_passed(rig, suite):
    write(rig, {"Gpu.first": "remove:cases.txt", "Gpu.gone": "sleep:0"})
    assert (suite.gated(jobs=1).returncode, suite.failed()) == (1, {"gone"})
