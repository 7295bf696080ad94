"""find_package(gpugate), with plain ctest."""

import json
import shutil

import pytest
from ctest_trees import FOLDERS, Tree, current_only, tree, verdicts, version  # noqa: F401
from rig import BUILD, GPUGATE, wait_for

# ruff: noqa: F811
pytestmark = pytest.mark.native

FIND = f"find_package(gpugate REQUIRED PATHS {BUILD} NO_DEFAULT_PATH)\n"


def commands(tree):
    tests = json.loads(tree.plain("--show-only=json-v1").stdout)["tests"]
    return {test["name"]: test["command"] for test in tests}


def test_declarations_become_the_shims_options(rig, tree):
    rig.write("found.cmake", "add_test(Big.Found /bin/true)")
    tree.configure(f"""{FIND}
        set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${{CMAKE_SOURCE_DIR}}/found.cmake)
        add_test(NAME plain COMMAND /bin/true)
        add_test(NAME [[Big "${{x}}"]] COMMAND /bin/true)
        gpugate_declare([[Big "${{x}}"]] VRAM "1.5 GiB" GPUS 2 EXCLUSIVE)
        gpugate_declare(MATCHING "^Big[ .]" VRAM 40%)""")
    declared = {
        "plain": [],
        "Big.Found": ["--vram=40%"],
        'Big "${x}"': ["--vram=40%", "--vram=1.5 GiB", "--gpus=2", "--exclusive"],
    }
    assert commands(tree) == {
        name: [str(GPUGATE), "shim", f"--name={name}", *options, "--", "/bin/true"]
        for name, options in declared.items()
    }


def test_plain_ctest_queues_a_script_from_any_folder_and_stops_its_clock(rig, tree):
    rig.write("sub/run.sh", "#!/bin/sh\necho ok").chmod(0o755)
    rig.write(
        "sub/CMakeLists.txt",
        """add_test(NAME script COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)
        set_tests_properties(script PROPERTIES PASS_REGULAR_EXPRESSION "^ok")
        gpugate_declare(script VRAM 14G)""",
    )
    tree.configure(f"{FIND}add_subdirectory(sub)")
    holder = rig.holder(14)
    process = tree.start("--timeout", "3", gated=False, cwd=tree.build / "sub")
    wait_for(lambda: any(lane["waited_ms"] > 3500 for lane in rig.status()["lanes"]))
    holder.finish()
    assert verdicts(rig.finish(process)) == {"script": "Passed"}


def test_with_no_run_around_it_the_shim_starts_the_daemon_and_explains_itself(make_rig, version):
    rig = make_rig().start_on_demand()
    tree = Tree(rig, version).configure(f"""{FIND}
        gpugate_gate_tests()
        add_test(NAME fits COMMAND sh -c "exec $ACTOR 'linear 64'")
        add_test(NAME hangs COMMAND sleep 600)
        set_tests_properties(hangs PROPERTIES WILL_FAIL ON TIMEOUT 0.2)""")
    result = tree.plain("--output-on-failure")
    assert verdicts(result) == {"fits": "Passed", "hangs": "SIGALRM"}
    assert "gpugate: test 'hangs' timed out after" in result.stderr
    assert "gpugate:" not in result.stdout
    assert "timed out" in (tree.build / "Testing/Temporary/gpugate.log").read_text()
    assert "fits" in rig.history()

    unreachable = {"GPUGATE_SOCKET": str(rig.folder / "absent")}
    result = tree.plain(env=unreachable)
    assert verdicts(result) == {"fits": "SIGUSR1", "hangs": "SIGUSR1"}
    assert unreachable["GPUGATE_SOCKET"] in result.stderr
    disabled = tree.plain(env=unreachable | {"GPUGATE_DISABLE": "1"})
    assert verdicts(disabled) == {"fits": "Passed", "hangs": "Timeout"}


def test_each_plain_ctest_is_one_run_in_the_reports(rig, tree):
    tests = "".join(f"add_test(NAME {name} COMMAND true)\n" for name in "abc")
    tree.configure(f"{FIND}gpugate_gate_tests()\n{tests}")
    for number in (1, 2):
        tree.plain()
        report = json.loads(rig.gpugate("report", "--json").stdout)
        assert (report["id"], [test["name"] for test in report["tests"]]) == (number, list("abc"))


def test_gpugate_ctest_wraps_once_and_keeps_the_declarations(tree):
    tree.configure(f"{FIND}add_test(NAME t COMMAND true)\ngpugate_declare(t VRAM 1G)")
    result = tree.gated("-V", "--gpugate-vram", "30G")
    assert verdicts(result) == {"t": "Passed"}
    assert result.stdout.count('"shim"') == 1


def test_the_memory_checker_gets_the_test_and_not_the_shim(rig, tree):
    checker = rig.write("valgrind", f'#!/bin/sh\necho "$@" >{rig.work}/checked')
    checker.chmod(0o755)
    text = f"{FIND}include(CTest)\ngpugate_gate_tests()\nadd_test(NAME t COMMAND /bin/true)"
    tree.configure(text, f"-DMEMORYCHECK_COMMAND={checker}")
    result = tree.plain("-V", "-T", "Test", "-T", "MemCheck")
    assert result.stdout.count('"shim"') == 1
    assert "gpugate: the tests run ungated" in result.stderr
    assert "shim" not in (rig.work / "checked").read_text()


@current_only
def test_a_declaration_reaches_a_test_of_discover_tests(tree):
    tree.configure(rf"""{FIND}
        discover_tests(COMMAND echo DISCOVERY_ARGS one DISCOVERY_MATCH ".+" TEST_NAME "\\0"
          TEST_ARGS "\\0")
        gpugate_declare(MATCHING one VRAM 30G)""")
    assert "30.0 GiB can never fit" in tree.plain().stderr


def test_a_bad_declaration_or_version_stops_the_configuration(rig):
    for line, message in [
        ("gpugate_declare(t VRAM 4)", "VRAM '4' is not a size"),
        ("gpugate_declare(t GPUS 0)", "GPUS '0' is not a number"),
        ("gpugate_declare(t VRAM)", "VRAM needs a value"),
        ("gpugate_declare(typo VRAM 1G)", "has no test 'typo'"),
        ("gpugate_declare(VRAM 1G)", "name some tests"),
        ("gpugate_declare(t)", "give VRAM, GPUS or EXCLUSIVE"),
        ('gpugate_declare(MATCHING "(" VRAM 1G)', "failed to compile"),
        (FIND.replace("REQUIRED", "999 REQUIRED"), "compatible"),
    ]:
        result = Tree(rig).try_to_configure(f"{FIND}add_test(NAME t COMMAND true)\n{line}")
        assert result.returncode == 1
        assert message in result.stderr


def install_copy(rig):
    prefix = rig.folder / "my tools"
    for part in ("bin", "lib", "include"):
        shutil.copytree(BUILD / part, prefix / part, symlinks=True)
    return prefix


def test_a_moved_copy_is_found_by_version_and_runs_its_own_program(rig):
    prefix = install_copy(rig)
    release = rig.gpugate("--version").stdout.split()[1]
    tree = Tree(rig).configure(
        f"""find_package(gpugate {release} EXACT REQUIRED)
        find_package(gpugate 0...<999 REQUIRED)
        gpugate_gate_tests()
        add_test(NAME t COMMAND gpugate::program --version)""",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    assert commands(tree)["t"].count(str(prefix / "bin/gpugate")) == 2
    assert verdicts(tree.plain()) == {"t": "Passed"}


def test_a_tree_outlasts_the_gpugate_that_it_was_configured_with(rig, tree, version):
    prefix = install_copy(rig)
    tree.configure(
        """find_package(gpugate REQUIRED)
        add_test(NAME fits COMMAND /bin/touch ran)
        add_test(NAME too_large COMMAND /bin/true)
        gpugate_declare(too_large VRAM 30G)""",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    shutil.rmtree(prefix)
    links = rig.folder / "links"
    links.mkdir()
    (links / "ctest").symlink_to(FOLDERS[version] / "ctest")
    env = {"PATH": str(links)}

    refused = tree.plain(env=env)
    assert refused.returncode != 0
    assert "Put gpugate on PATH" in " ".join(refused.stderr.split())
    assert not (tree.build / "ran").exists()

    gated = {"fits": "Passed", "too_large": "SIGUSR1"}
    assert verdicts(tree.gated(env=env)) == gated
    assert verdicts(tree.gated("--shard=1/1", env=env)) == gated
    assert "Total Tests: 2" in tree.gated("-N", env=env).stdout
    assert tree.plain(env=env | {"GPUGATE_DISABLE": "1"}).returncode == 0
    (links / "gpugate").symlink_to(GPUGATE)
    assert verdicts(tree.plain(env=env)) == gated
