"""`gpugate ctest --shard`, in the system's version of ctest and in a current one."""

import json

import pytest
from ctest_trees import Tree, current_only, tree, verdicts, version  # noqa: F401
from shards import cases, record, write_history
from suite import notes

# ruff: noqa: F811
pytestmark = pytest.mark.native


CTESTS = """
foreach(name a b c d e f slow first second up down user1 user2 other)
  add_test(NAME ${name} COMMAND sh -c "echo ${name} >>../notes; test ${name} != f")
endforeach()
set_tests_properties(second PROPERTIES DEPENDS first)
set_tests_properties(up PROPERTIES FIXTURES_SETUP db)
set_tests_properties(down PROPERTIES FIXTURES_CLEANUP db)
set_tests_properties(user1 user2 PROPERTIES FIXTURES_REQUIRED db)
"""


@pytest.mark.parametrize("env", [{}, {"GPUGATE_DISABLE": "1"}], ids=["gated", "disabled"])
def test_ctest_shards_keep_fixtures_and_dependencies_together(rig, tree, env):
    tree.configure(CTESTS)
    options = ["-R", "^([b-f]|slow|first|second|user.)$"]  # ctest adds the fixture
    whole = verdicts(tree.plain(*options))
    (rig.work / "notes").unlink()
    shares = [
        verdicts(
            tree.gated(*options, "--shard", f"{i}/3", "--output-junit", f"../{i}.xml", env=env)
        )
        for i in (1, 2, 3)
    ]
    assert shares[0] | shares[1] | shares[2] == whole
    assert sorted(notes(rig)) == sorted(whole)
    for group in ({"first", "second"}, {"up", "down", "user1", "user2"}):
        assert any(group <= share.keys() for share in shares)
    result = rig.gpugate("merge", "-o", "all.xml", "1.xml", "2.xml", "3.xml")
    assert (result.returncode, result.stdout) == (0, "12 tests: 11 passed, 1 failed\n")
    assert "shard 2/3: it is missing" in rig.gpugate("merge", "1.xml", "3.xml").stderr


def test_ctest_shards_follow_history_and_may_be_empty(rig, tree):
    tree.configure(CTESTS)
    history = write_history(rig, [record("slow", 9000), *(record(name, 1) for name in "abc")])
    options = ["-R", "^(a|b|c|slow)$", "--shard-history", history]
    assert verdicts(tree.gated(*options, "--gpugate-shard=1/2")) == {"slow": "Passed"}
    for number in (1, 2):
        options = ["-R", "^a$", "--no-tests=error", "--output-junit", f"../{number}.xml"]
        result = tree.gated(*options, f"--shard={number}/2")
        assert (result.returncode, len(verdicts(result))) == (0, 2 - number)
    assert rig.gpugate("merge", "1.xml", "2.xml").returncode == 0


def test_fixtures_of_fixtures_tie_ctests_tests_too(rig, tree):
    tree.configure(
        CTESTS
        + """
        set_tests_properties(a PROPERTIES FIXTURES_REQUIRED for_a)
        set_tests_properties(b PROPERTIES FIXTURES_REQUIRED for_b)
        set_tests_properties(c PROPERTIES FIXTURES_SETUP for_a FIXTURES_REQUIRED db)
        set_tests_properties(d PROPERTIES FIXTURES_SETUP for_b FIXTURES_REQUIRED db)"""
    )
    for number in (1, 2):
        tree.gated("-R", "^[abe]$", f"--shard={number}/2")
    assert sorted(notes(rig)) == ["a", "b", "c", "d", "down", "e", "up"]


def test_a_presets_junit_is_labelled_and_shows_an_early_stop(rig, tree):
    test = {"name": "p", "configurePreset": "c", "execution": {"stopOnFailure": True}}
    test["output"] = {"outputJUnitFile": "${sourceDir}/${presetName}.xml"}
    configure = {"name": "c", "binaryDir": "${sourceDir}/build"}
    presets = {"version": 6, "configurePresets": [configure], "testPresets": [test]}
    rig.write("CMakePresets.json", json.dumps(presets))
    tree.configure(CTESTS).gated("--preset=p", "-R", "^(e|f|slow)$", "--shard=1/1", cwd=rig.work)
    result = rig.gpugate("merge", "p.xml")
    assert result.returncode == 1
    assert "1 of its tests have no result" in result.stderr


@current_only
def test_a_shard_that_cannot_begin_leaves_no_earlier_report(rig, tree):
    options = ["-R", "^a$", "--shard=1/1", "--output-junit", "../1.xml"]
    tree.configure(CTESTS).gated(*options)
    assert cases(rig.work / "1.xml") == ["a"]
    assert tree.gated(*options, "--resource-spec-file", "absent").returncode != 0
    assert not (rig.work / "1.xml").exists()


def test_a_presets_junit_that_cannot_be_labelled_is_told(rig, tree):
    test = {"name": "p", "configurePreset": "c", "output": {"outputJUnitFile": "$env{HOME}/j.xml"}}
    configure = {"name": "c", "binaryDir": "${sourceDir}/build"}
    presets = {"version": 6, "configurePresets": [configure], "testPresets": [test]}
    rig.write("CMakePresets.json", json.dumps(presets))
    result = tree.configure(CTESTS).gated("--preset=p", "-R", "^a$", "--shard=1/1", cwd=rig.work)
    assert "cannot expand the preset's outputJUnitFile" in result.stderr


def test_ctest_refuses_a_shard_that_its_other_options_would_spoil(rig, tree):
    result = tree.configure(CTESTS).gated("--shard=1/2", "-I", "5,9")
    assert (result.returncode, notes(rig)) == (125, [])
    assert "leave out -I" in result.stderr
