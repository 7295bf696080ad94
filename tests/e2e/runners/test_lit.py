import re

import pytest
from machine import GIB, Card
from rig import GPUGATE, wait_for
from runner_suites import TOOLS

pytestmark = pytest.mark.parametrize("runner", ["lit"])

OUTCOMES = {
    "passes": "RUN: echo a | grep a\nRUN: true",
    "fails": "RUN: true\nRUN: false",
    "xfails": "XFAIL: *\nRUN: false",
    "xpasses": "XFAIL: *\nRUN: true",
    "unsupported": "REQUIRES: nothing\nRUN: false",
    "unresolved": "no line to run",
    "flaky": "ALLOW_RETRIES: 1\nRUN: sh -c 'rm %t.seen || ! touch %t.seen'",
    "hangs": "RUN: sleep 600",
    "binary": r"RUN: printf '\377\000<]]>' && false",
}


def results(result):
    return dict(map(reversed, re.findall(r"^(\w+): gpu :: (\S+)", result.stdout, re.MULTILINE)))


@pytest.mark.parametrize("options", [[], ["--retry-alone"]])
def test_every_outcome_is_lits_own(suite, options):
    suite.write_scripts(OUTCOMES).timeout = 2
    bare = suite.bare()
    gated = suite.gated(*options)
    assert len(set(results(bare).values())) == 8
    assert (results(gated), gated.returncode) == (results(bare), bare.returncode)
    assert suite.failed() == {"fails", "xpasses", "unresolved", "hangs", "binary"}
    retried = {test["name"] for test in suite.report()["tests"] if test.get("retry")}
    assert retried == {suite.task(name) for name in suite.failed() if options}


def test_the_lines_of_a_test_are_one_task(rig, suite):
    actor = rig.program()[0]
    script = f"RUN: {actor} 'linear 1024'\nRUN: {actor} 'linear 3072' | cat\nRUN: true"
    assert suite.write_scripts({"lines": script}).gated(jobs=1).returncode == 0
    assert {k: v["peak_bytes"] for k, v in rig.history().items()} == {"gpu :: lines.t": 3 * GIB}


def test_the_googletest_format_is_timed_on_the_stopped_clock(rig, suite):
    rig.write("cases.txt", "Gpu.a take:8192\nGpu.b take:8192\n")
    config = f"""
config.test_format = lit.formats.GoogleTest(".", "Tests")
config.environment["CASES"] = "{rig.work}/cases.txt"
"""
    suite.write_scripts({}, config).timeout = 3
    (rig.work / "test/GpuTests").symlink_to(suite.program)
    holder = rig.holder(20)
    process = rig.start(suite.command())
    wait_for(lambda: any(lane["waited_ms"] > 4000 for lane in rig.status()["lanes"]))
    holder.finish()
    result = rig.finish(process)
    assert result.returncode == 0, result.stdout
    assert len(suite.cases()) == 2


@pytest.mark.parametrize("launcher", ["ninja", "ctest", "gpugate ctest", "script"])
def test_lit_is_followed_whoever_starts_it(rig, suite, launcher):
    suite.write({name: "take:15000 sleep:300" for name in "abc"})
    lit = f"{TOOLS}/lit -j3 test"
    rig.write("build.ninja", f"rule lit\n  command = {lit}\nbuild check: lit\n")
    rig.write("CTestTestfile.cmake", f"add_test(suite {lit})")
    rig.write("run_lit.py", "from lit.main import main\nif __name__ == '__main__': main()")
    command = {
        "ninja": rig.gated(["ninja", "check"]),
        "ctest": rig.gated(["ctest"]),
        "gpugate ctest": [GPUGATE, "ctest"],
        "script": rig.gated(["env", "PYTHONPATH=.", TOOLS / "python", "run_lit.py", "test"]),
    }[launcher]
    result = rig.run(command)
    assert (result.returncode, rig.card.refusals) == (0, 0), result.stdout
    assert result.stderr.count("gpugate: peak use") == 1
    history = rig.history()
    assert [history[suite.task(name)]["peak_bytes"] >> 20 for name in "abc"] == [15000] * 3


def test_a_run_on_one_gpu_keeps_its_tests_there(make_rig, suite_on, runner):
    rig = make_rig(Card(), Card()).start_daemon()
    holder = rig.holder(1)
    taken = [card.peak > GIB for card in rig.machine.cards]
    suite = suite_on(rig, runner).write({name: "take:8192" for name in "abcd"})
    assert suite.gated("--exclusive", "--max-wait=20s").returncode == 0
    assert [card.peak < 8 * GIB for card in rig.machine.cards] == taken
    holder.finish()


def test_a_lit_that_cannot_be_followed_says_so_and_still_runs(rig, runner):
    rig.write("lit/__init__.py", "")
    rig.write("lit/worker.py", "print('ran')")
    result = rig.run(rig.gated([TOOLS / "python", "-c", "import lit.worker"]))
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "gpugate: cannot follow this version of lit" in result.stderr
