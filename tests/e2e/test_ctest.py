"""`gpugate ctest` beside plain ctest, in the system's version and in a current one."""

import json
import os
import re
import signal
import subprocess
import xml.etree.ElementTree as ET

import pytest
from ctest_trees import Tree, current_only, tree, verdicts, version  # noqa: F401
from rig import GPUGATE, wait_for

# ruff: noqa: F811
pytestmark = pytest.mark.native

PROPERTIES = r"""
function(sh name script)
  add_test(NAME ${name} COMMAND sh -c "${script}")
  if(ARGN)
    set_tests_properties(${name} PROPERTIES ${ARGN})
  endif()
endfunction()
sh(passes "echo out; echo err >&2; echo out")
sh(fails "echo why; exit 3")
sh(crashes "kill -ABRT $$")
sh(will_fail "exit 124" WILL_FAIL ON)
sh(will_fail_but_passes "true" WILL_FAIL ON)
sh(pass_pattern "echo ok; exit 1" PASS_REGULAR_EXPRESSION "^ok\n$")
sh(pass_pattern_missing "echo not ok" PASS_REGULAR_EXPRESSION "^ok")
sh(fail_pattern "echo bad" FAIL_REGULAR_EXPRESSION bad)
sh(skip_code "exit 125" SKIP_RETURN_CODE 125)
sh(skip_pattern "echo later" SKIP_REGULAR_EXPRESSION later)
sh(disabled "false" DISABLED ON)
sh(needs_a_file "true" REQUIRED_FILES absent)
sh(late_output "(sleep 0.2; echo late) &" PASS_REGULAR_EXPRESSION late)
sh(environment "echo $A $B; env | grep -c ^GPUGATE_TEST_; pwd" TIMEOUT 500 LABELS quick
   ENVIRONMENT A=1 ENVIRONMENT_MODIFICATION B=set:2 WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
sh(own_tmpdir "echo out" ENVIRONMENT TMPDIR=${CMAKE_BINARY_DIR}/not-yet)
sh(uses_fixture "cat db" FIXTURES_REQUIRED db)
sh(sets_up "echo rows >db; cp /bin/true built" FIXTURES_SETUP db)
sh(cleans_up "rm db built" FIXTURES_CLEANUP db)
sh(broken_setup "false" FIXTURES_SETUP broken)
sh(uses_broken "true" FIXTURES_REQUIRED broken)
sh(second "rm first" DEPENDS first)
sh(first "sleep 0.2; touch first")
foreach(i 1 2)
  sh(locked${i} "mkdir lock && sleep 0.1 && rmdir lock" RESOURCE_LOCK lock)
endforeach()
sh(grouped "echo $CTEST_RESOURCE_GROUP_0_CARDS" RESOURCE_GROUPS cards:2)
add_test(NAME built_by_fixture COMMAND ${CMAKE_BINARY_DIR}/built)
set_tests_properties(built_by_fixture PROPERTIES FIXTURES_REQUIRED db)
add_test(NAME missing COMMAND ${CMAKE_BINARY_DIR}/absent)
add_test(NAME script COMMAND ./script.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
add_test(NAME own_path COMMAND echo found)
set_tests_properties(own_path PROPERTIES ENVIRONMENT PATH=/nowhere)
add_subdirectory(sub)
"""

RESOURCES = {"version": {"major": 1, "minor": 0}, "local": [{"cards": [{"id": "a", "slots": 2}]}]}


def outputs(report):
    cases = ET.parse(report).iter("testcase")
    return {case.get("name"): (case.get("status"), case.findtext("system-out")) for case in cases}


def test_every_property_gives_the_verdict_and_the_output_of_plain_ctest(rig, tree):
    rig.write("script.sh", "#!/bin/sh\necho $0").chmod(0o755)
    rig.write("cards.json", json.dumps(RESOURCES))
    rig.write(
        "sub/CMakeLists.txt",
        "set_directory_properties(PROPERTIES LABELS quick)\nadd_test(NAME below COMMAND pwd)",
    )
    tree.configure(PROPERTIES)
    options = ["-j4", "--resource-spec-file", "../cards.json", "--output-junit"]
    plain, gated = tree.plain(*options, "../plain.xml"), tree.gated(*options, "../gated.xml")
    assert gated.returncode == plain.returncode == 8
    assert verdicts(gated) == verdicts(plain)
    assert len(verdicts(gated)) == 30
    assert set(verdicts(gated).values()) >= {"Passed", "Failed", "Skipped", "Not Run"}
    expected, got = outputs(rig.work / "plain.xml"), outputs(rig.work / "gated.xml")
    assert got.pop("missing")[0] == expected.pop("missing")[0]
    assert got == expected
    assert got["grouped"][1] == "id:a,slots:2\n"
    assert set(verdicts(tree.gated("-L", "quick"))) == {"environment", "below"}


def test_any_name_and_argument_arrives_unchanged(rig, tree):
    words = [
        "two words",
        "a;b",
        "[",
        "]]",
        "]=]",
        "\"q'",
        "${x} $ENV{HOME}",
        "l1\nl2",
        "\\;",
        "тест",
    ]
    words += ["--name=x", "PROPERTIES_TIMEOUT", "ends\\"]
    quoted = [f"[===[{word}]===]" for word in words]
    arguments = " ".join([*quoted, '""', "--", "NOT_AVAILABLE"])
    tree.write_tests(
        "".join(
            f"add_test({name} sh -c [[$ACTOR 'linear 1'; printf '<%s>' \"$@\"]] sh {arguments})\n"
            f"set_tests_properties({name} PROPERTIES TIMEOUT 500 WILL_FAIL OFF)\n"
            for name in quoted
        )
    )
    for run, report in ((tree.plain, "plain.xml"), (tree.gated, "gated.xml")):
        assert run("-j2", "--output-junit", report).returncode == 0
    got = outputs(tree.build / "gated.xml")
    assert got == outputs(tree.build / "plain.xml")
    assert "".join(f"<{word}>" for word in [*words, "", "--"]) in got["a;b"][1]
    assert set(rig.history()) == set(words)


def test_selection_and_the_testing_folder_work_as_without_gpugate(rig, tree):
    tree.configure("""
        include(CTest)
        foreach(name a b c ignored)
          add_test(NAME ${name} COMMAND sh -c "$ACTOR 'linear 1'; test -e ready -a ${name} != b")
        endforeach()
        add_test(NAME special CONFIGURATIONS Special COMMAND true)""")
    (tree.build / "CTestCustom.cmake").write_text(
        'set(CTEST_CUSTOM_TESTS_IGNORE ignored)\nset(CTEST_CUSTOM_PRE_TEST "touch ready")'
    )
    (tree.build / "numbers").write_text("3,3")
    result = tree.gated("--test-dir", "build", cwd=rig.work)
    assert verdicts(result) == {"a": "Passed", "b": "Failed", "c": "Passed"}
    assert set(rig.history()) >= {"a", "c"}
    assert f"gpugate: ctest's logs are in {tree.build}/Testing/Temporary" in result.stderr
    assert "gpugate: peak use" in result.stderr
    assert "Test Failed" in (tree.build / "Testing/Temporary/LastTest.log").read_text()
    assert list(verdicts(tree.plain("--rerun-failed"))) == ["b"]
    for options, names in [
        (["--rerun-failed"], ["b"]),
        (["-R", "^[ab]$", "-E", "b"], ["a"]),
        (["-I", "numbers"], ["c"]),
        (["-C", "Special", "-R", "special"], ["special"]),
        (["-T", "Test", "-R", "c"], ["c"]),
    ]:
        assert list(verdicts(tree.gated(*options))) == names
    assert "shim" in next(tree.build.glob("Testing/*/Test.xml")).read_text()
    assert tree.gated("-R", "^a", "--repeat", "until-fail:2").stdout.count("Passed") == 2
    assert tree.gated("-N").stdout == tree.plain("-N").stdout
    assert not tree.temporary_files()


GTEST = """
#include <gtest/gtest.h>
#include <cstdlib>
TEST(Card, Fits) { EXPECT_EQ(std::system("$ACTOR 'linear 64'"), 0); }
TEST(Card, Fails) { FAIL(); }
TEST(Card, Skips) { GTEST_SKIP(); }
TEST(Card, DISABLED_Never) {}
"""


@pytest.fixture(scope="session")
def gtest_program(tmp_path_factory):
    """Built once: the compiler takes longer than all else here."""
    source = tmp_path_factory.mktemp("gtest") / "card.cc"
    source.write_text(GTEST)
    subprocess.run(["c++", "-c", source, "-o", source.with_suffix(".o")], check=True)
    return source.with_suffix(".o")


@pytest.mark.slow
def test_gtest_discover_tests(rig, version, gtest_program):
    tree = Tree(rig, version).configure(
        f"""
        include(GoogleTest)
        add_executable(card {gtest_program})
        set_target_properties(card PROPERTIES LINKER_LANGUAGE CXX)
        target_link_libraries(card gtest_main gtest pthread)
        gtest_discover_tests(card PROPERTIES TIMEOUT 500 GPUGATE_VRAM 2G)
        gtest_discover_tests(card DISCOVERY_MODE PRE_TEST TEST_PREFIX late.)""",
        languages="CXX",
    )
    assert set(verdicts(tree.gated()).values()) == {"Not Run"}
    assert rig.run([tree.cmake, "--build", tree.build]).returncode == 0
    gated = verdicts(tree.gated("-j2"))
    assert gated == verdicts(tree.plain("-j2"))
    assert (len(gated), gated["late.Card.Skips"]) == (8, "Skipped")
    assert {"Card.Fits", "late.Card.Fits"} <= set(rig.history())


def test_a_load_that_fails_under_plain_ctest_passes(rig, tree):
    # Each test keeps its memory until a neighbour has failed, or gpugate has made one wait.
    tree.write_tests(r"""
        foreach(i RANGE 15)
          add_test(t${i} sh -c [[(echo linear 5120
            until [ -e go ]; do LD_PRELOAD= sleep 0.1; done) |
            $ACTOR | (read status; [ $status = 0 ] || { touch go; exit 1; })]])
        endforeach()""")
    assert "Failed" in verdicts(tree.plain("-j16")).values()
    (tree.build / "go").unlink()
    process = tree.start("-j16")
    wait_for(lambda: rig.waiting() and rig.status()["cpu"]["testers"])
    (tree.build / "go").touch()
    result = rig.finish(process)
    assert list(verdicts(result).values()) == ["Passed"] * 16
    assert all(rig.history()[f"t{i}"]["peak_bytes"] >= 5 << 30 for i in (0, 15))


def test_tests_count_against_the_cpu_slots_but_never_wait_for_one(rig, tree):
    tree.write_tests("""
        foreach(i RANGE 4)
          add_test(t${i} sh -c "until [ -e go ]; do LD_PRELOAD= sleep 0.1; done")
        endforeach()""")
    process = tree.start("-j5")
    wait_for(lambda: rig.status()["cpu"]["testers"] == 5)
    (tree.build / "go").touch()
    assert rig.finish(process).returncode == 0
    wait_for(lambda: rig.status()["cpu"]["testers"] == 0)


def test_a_crowded_out_attempt_never_reaches_the_patterns(rig, tree):
    tree.write_tests("""
        add_test(victim sh -c [[echo >>attempts
          $ACTOR 'linear 1' 'hidden 14336' >/dev/null && echo ok && exit
          echo 'HIP error: out of memory'; exit 77]])
        set_tests_properties(victim PROPERTIES PASS_REGULAR_EXPRESSION "^ok"
          FAIL_REGULAR_EXPRESSION memory SKIP_RETURN_CODE 77)""")
    holder = rig.holder(14)
    assert verdicts(tree.plain()) == {"victim": "Skipped"}
    process = tree.start("-V")
    wait_for(lambda: len((tree.build / "attempts").read_text()) >= 2 and rig.waiting())
    holder.finish()
    result = rig.finish(process)
    assert verdicts(result) == {"victim": "Passed"}
    assert "1: HIP error" not in result.stdout
    assert "1 rerun" in result.stderr


QUEUED = r"""
add_test(default sh -c "exec $ACTOR 'linear 14336'")
add_test(own sh -c "exec $ACTOR 'linear 14336'")
add_test(after_match sh -c "echo begun; exec $ACTOR 'linear 14336'")
set_tests_properties(own PROPERTIES TIMEOUT 4 PASS_REGULAR_EXPRESSION "^0\n$")
set_tests_properties(after_match PROPERTIES TIMEOUT_AFTER_MATCH "4;begun")
"""


def test_queue_time_counts_against_no_timeout(rig, version):
    by_option = Tree(rig, version, "option").write_tests(QUEUED)
    by_file = Tree(rig, version, "file").write_tests(QUEUED)
    (by_file.build / "DartConfiguration.tcl").write_text("TimeOut: 4\n")
    holder = rig.holder(14)
    runs = [by_option.start("-j3", "--timeout", "4"), by_file.start("-R", "default")]
    wait_for(lambda: sum(lane["waited_ms"] > 4500 for lane in rig.status()["lanes"]) == 4)
    holder.finish()
    assert [list(verdicts(rig.finish(run)).values()) for run in runs] == [
        ["Passed"] * 3,
        ["Passed"],
    ]


HUNG = r"""
add_test(default sleep 600)
add_test(own sleep 600)
add_test(will_fail sleep 600)
add_test(straggler sh -c "sleep 600 &")
add_test(shortened sh -c "echo 'a{2} d;'; sleep 600")
add_test(lengthened sh -c "echo begun; sleep 2.2")
add_test(longer sleep 1)
add_test(zero sleep 3)
set_tests_properties(zero PROPERTIES TIMEOUT 0)
set_tests_properties(own will_fail straggler PROPERTIES TIMEOUT 0.3)
set_tests_properties(will_fail PROPERTIES WILL_FAIL ON)
set_tests_properties(longer shortened PROPERTIES TIMEOUT 500)
set_tests_properties(shortened PROPERTIES TIMEOUT_AFTER_MATCH [[0.2;^a{2} \d[^x]
$]])
set_tests_properties(lengthened PROPERTIES TIMEOUT 2 TIMEOUT_AFTER_MATCH "500;beg[u]n")
"""


def test_a_hung_test_times_out_as_under_plain_ctest(rig, tree):
    tree.write_tests(HUNG)
    (tree.build / "DartConfiguration.tcl").write_text("TimeOut: 500\n")
    options = ["-j8", "--timeout", "0.5", "--output-on-failure"]
    process = tree.start(*options, gated=False)
    result = tree.gated(*options)
    plain = verdicts(rig.finish(process))
    rig.kill(process)  # plain ctest leaves the straggler
    hung = {name for name, verdict in plain.items() if verdict == "Timeout"}
    # Before ctest 3.27, a TIMEOUT of 0 leaves the default in force.
    assert hung - {"zero"} == {"default", "own", "will_fail", "straggler", "shortened"}
    assert verdicts(result) == plain | dict.fromkeys(hung, "SIGALRM")
    assert set(re.findall(r"gpugate: test '(\w+)' timed out after", result.stderr)) == hung
    assert "a{2} d;" in result.stdout
    assert "gpugate:" not in result.stdout


def test_the_default_timeout_and_repeating_after_a_timeout(rig, tree):
    tree.write_tests("add_test(hangs sleep 600)")
    (tree.build / "DartConfiguration.tcl").write_text(f"BuildDirectory: {tree.build}\nTimeOut: 1\n")
    result = tree.gated("--repeat", "after-timeout:2")
    assert verdicts(result) == {"hangs": "SIGALRM"}
    assert result.stderr.count("timed out after 1.0 s") == 2


def test_a_preset(rig, tree):
    shared = {"name": "base", "hidden": True, "execution": {"timeout": 1}}
    preset = {"name": "p", "inherits": ["base"], "configurePreset": "c"}
    preset |= {"output": {"outputJUnitFile": "${presetName}.xml"}, "environment": {"A": "1"}}
    rig.write("more/base.json", json.dumps({"version": 6, "testPresets": [shared]}))
    presets = {"version": 6, "include": ["more/base.json"], "testPresets": [preset]}
    presets["configurePresets"] = [{"name": "c", "binaryDir": "${sourceDir}/build"}]
    rig.write("CMakePresets.json", json.dumps(presets))
    tree.write_tests("""
        add_test(hangs sleep 600)
        add_test(sees sh -c "test $A = 1")
        set_tests_properties(sees PROPERTIES TIMEOUT 500)""")
    result = tree.gated("--preset", "p", "-j2", cwd=rig.work)
    assert verdicts(result) == {"hangs": "SIGALRM", "sees": "Passed"}
    assert set(outputs(tree.build / "p.xml")) == {"hangs", "sees"}
    unknown = tree.gated("--preset=q", cwd=rig.work)
    assert (unknown.returncode, "No such test preset" in unknown.stderr) == (1, True)
    assert not tree.temporary_files()


def test_the_shims_own_failure_passes_no_test_and_reaches_the_user(rig, tree):
    rig.write("build/data", "")
    tree.write_tests("""
        add_test(too_large false)
        add_test(bad_size false)
        add_test(absent no-such-program)
        add_test(no_program ./data)
        add_test(by_default false)
        set_tests_properties(too_large PROPERTIES GPUGATE_VRAM 25G)
        set_tests_properties(bad_size PROPERTIES GPUGATE_VRAM lots)
        set_tests_properties(no_program PROPERTIES GPUGATE_VRAM 1G)
        set_tests_properties(too_large bad_size absent no_program by_default
          PROPERTIES WILL_FAIL ON SKIP_RETURN_CODE 125)""")
    result = tree.gated("--output-junit", "r.xml", "--gpugate-vram", "30G")
    assert list(verdicts(result).values()) == ["SIGUSR1"] * 5
    assert {output for _, output in outputs(tree.build / "r.xml").values()} == {""}
    causes = dict(re.findall(r"gpugate: test '(\w+)' has no result.*?: (.*)", result.stderr))
    assert "25.0 GiB can never fit" in causes["too_large"]
    assert "30.0 GiB can never fit" in causes["by_default"]
    assert "'lots' is not a size" in causes["bad_size"]
    assert "cannot find its program 'no-such-program'" in causes["absent"]
    assert "cannot be executed" in causes["no_program"]


@pytest.mark.parametrize(
    ("term", "cause"),
    [("--gpugate-max-wait=100ms", "ran out"), ("--gpugate-limit=4G", "past its limit")],
)
def test_memory_that_gpugate_refused_neither_passes_nor_skips_a_test(rig, tree, term, cause):
    tree.write_tests("""
        add_test(will_fail sh -c "$ACTOR 'linear 14336'")
        add_test(skip_code sh -c "$ACTOR 'linear 14336' || exit 77")
        add_test(skip_pattern sh -c "$ACTOR 'linear 14336' || echo SKIPPED")
        set_tests_properties(will_fail PROPERTIES WILL_FAIL ON)
        set_tests_properties(skip_code PROPERTIES SKIP_RETURN_CODE 77)
        set_tests_properties(skip_pattern PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)""")
    rig.holder(14)
    assert tree.plain().returncode == 0
    result = tree.gated(term)
    found = verdicts(result)
    if "limit" in term:  # one that exits with 0 may just have looked for how much there is
        assert found.pop("skip_pattern") == "Skipped"
    assert set(found.values()) == {"SIGUSR1"}
    assert len(re.findall(f"has no result.*{cause}", result.stderr)) == len(found)


@pytest.mark.parametrize("from_terminal", [True, False])
def test_an_interrupt_leaves_no_process_and_no_file(rig, from_terminal):
    tree = Tree(rig).write_tests("""
        add_test(runs sh -c "touch begun; exec sleep 600")
        add_test(waits sh -c "exec $ACTOR 'linear 14336'")""")
    rig.holder(14)
    process = tree.start("-j2")
    wait_for(lambda: rig.waiting() and (tree.build / "begun").exists())
    assert tree.temporary_files()
    if from_terminal:
        rig.kill(process, signal.SIGINT)
    else:
        process.terminate()
    assert rig.finish(process).returncode == -(signal.SIGINT if from_terminal else signal.SIGTERM)
    assert not tree.temporary_files()
    assert (tree.build / "begun").exists()
    wait_for(lambda: not rig.waiting() and rig.status()["cpu"]["testers"] == 0)


def test_what_cannot_be_gated_is_refused_and_nothing_runs(rig):
    tree = Tree(rig).write_tests("add_test(t touch ran)")
    for arguments, message in [
        (["-S", "script.cmake"], "with this -S, ctest does more than test"),
        (["--build-and-test", ".", "."], "with this --build-and-test,"),
        (["-D", "Experimental"], "with this -D,"),
        (["-T", "Test", "-Tmemcheck"], "with this -T,"),
        (["--vram", "1G"], "ctest has no --vram; write --gpugate-vram"),
        (["--gpugate-vram=lots"], "'lots' is not a size"),
        (["--gpugate-vrma", "1G"], "did you mean '--vram'?"),
        (["--gpugate-vram"], "--vram needs a value"),
        (["--test-dir", "absent"], "cannot test absent: No such file"),
    ]:
        result = tree.gated(*arguments)
        assert (result.returncode, result.stdout) == (125, "")
        assert message in result.stderr
    assert not (tree.build / "ran").exists()
    assert not tree.temporary_files()
    assert "--gpugate-vram 4G" in rig.gpugate("ctest", "--help").stdout
    assert rig.run([GPUGATE, "ctest"], env={"PATH": "/nowhere"}).returncode == 127


def test_a_full_tmpdir_changes_no_verdict_and_loses_no_output(rig):
    small = rig.folder / "small"
    small.mkdir()
    script = 'mount -t tmpfs -o size=256k tmpfs "$0"; TMPDIR=$0 exec "$@"'
    confined = ["unshare", "-m" if os.geteuid() == 0 else "-Urm", "sh", "-ec", script, small]
    if rig.run([*confined, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    tree = Tree(rig).write_tests("""
        add_test(passes seq 100000)
        add_test(fails sh -c "seq 100000; false")
        add_test(pattern seq 100000)
        set_tests_properties(pattern PROPERTIES FAIL_REGULAR_EXPRESSION 70000)""")
    result = rig.run([*confined, GPUGATE, "ctest", "--output-on-failure"], cwd=tree.build)
    assert verdicts(result) == {"passes": "Passed", "fails": "Failed", "pattern": "Failed"}
    assert result.stdout.count("".join(f"{i + 1}\n" for i in range(100000))) == 2


def test_a_folder_with_no_tests_gets_ctests_own_answer(rig, tree):
    tree.build.mkdir()
    plain, gated = tree.plain(), tree.gated()
    assert (gated.returncode, gated.stdout) == (plain.returncode, plain.stdout)
    assert "No test configuration file found" in gated.stderr


def test_a_name_of_any_length_gets_its_figures(rig):
    tree = Tree(rig).write_tests(f"add_test({'long' * 400} true)")
    tree.gated("--output-junit", "r.xml")
    assert "gpugate_peak_bytes" in (tree.build / "r.xml").read_text()


def test_disable_runs_plain_ctest(rig):
    tree = Tree(rig).write_tests('add_test(t sh -c "! env | grep -e LD_PRELOAD -e GPUGATE_RUN")')
    env = {"GPUGATE_DISABLE": "1", "GPUGATE_SOCKET": "/nowhere"}
    result = tree.gated("--gpugate-vram", "30G", env=env)
    assert (verdicts(result), result.stderr) == ({"t": "Passed"}, "")


def test_odd_paths_and_a_project_that_replaces_add_test(rig, version):
    tree = Tree(rig, version, 'my "${tree}" [é]').write_tests("""
        function(add_test name)
          _add_test(${name}.mine ${ARGN})
        endfunction()
        add_test(t program)""")
    rig.write(tree.build / "Fast/program", "#!/bin/sh\nexec $ACTOR 'linear 1'").chmod(0o755)
    (rig.folder / "tmp dir").mkdir()
    result = tree.gated("-C", "Fast", env={"TMPDIR": str(rig.folder / "tmp dir")})
    assert verdicts(result) == {"t.mine": "Passed"}
    assert list(rig.history()) == ["t.mine"]


@current_only
def test_discover_tests_and_arguments_for_every_test(rig, tree):
    tree.configure(r"""
        discover_tests(COMMAND sh -c [[case $0 in list) echo fits; echo hangs;;
            fits) exec $ACTOR "$1";; *) sleep 600;; esac]]
          DISCOVERY_ARGS list DISCOVERY_MATCH "(.+)" TEST_NAME "d.\\1" TEST_ARGS "\\1"
          TEST_PROPERTIES TIMEOUT 3 LABELS found)""")
    result = tree.gated("-j2", "-L", "found", "--", "linear 1")
    assert verdicts(result) == {"d.fits": "Passed", "d.hangs": "SIGALRM"}
    assert "d.fits" in rig.history()
