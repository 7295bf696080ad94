"""Real compilers and real runtimes. No kernel is executed, so statuses and memory are judged."""

import re
import shutil
import sys

import pytest
from ctest_trees import Tree, verdicts
from machine import GIB, Card
from real_rocm import RADEON, lend_hip_to_older_programs
from rig import ROOT
from suite import PRELUDE, assert_passed, figure, notes, reruns

pytestmark = pytest.mark.rocm

# Each worker's first compile waits for the others', which only compiles that overlap get past.
# Bare workers would end at different times, so each keeps its memory until all have finished.
CONFTEST = """
import iree.compiler
import iree.runtime

WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))
compile_str = iree.compiler.compile_str

def noting_compile(*arguments, **options):
    note("begin")
    until(lambda: notes().count("begin") >= WORKERS)
    try:
        return compile_str(*arguments, **options)
    finally:
        note("end")

iree.compiler.compile_str = noting_compile

def pytest_sessionfinish():
    if WORKERS and "GPUGATE_RUN" not in os.environ:
        meet("finished", WORKERS)
"""

# A bare program keeps its memory until all four have tried.
MEET = r"""std::system("echo >>tried; test $GPUGATE_RUN && exit;"
                       "until test $(wc -l <tried) -ge 4; do sleep .02; done");"""


@pytest.fixture
def rig(make_rig):
    rig = make_rig(Card(**RADEON), vendor="rocm").start_daemon()
    shutil.copy(ROOT / "docs/examples/test_iree.py", rig.work)
    rig.env["CHECK_VALUES"] = "0"
    return rig


def pytest_command(*arguments):
    return [sys.executable, "-m", "pytest", "--junitxml=report.xml", "--tb=short", *arguments]


def only(*gibs):
    return [f"test_iree.py::test_table[{gib}-{factor}]" for gib in gibs for factor in (2, 3)]


def most_at_once(events):
    running = most = 0
    for event in events:
        running += {"begin": 1, "end": -1}[event]
        most = max(most, running)
    return most


@pytest.mark.parametrize(
    ("workers", "tests", "count"),
    [
        pytest.param(4, only(1, 10, 11, 12), 8, id="small"),
        pytest.param(16, [], 72, id="whole", marks=pytest.mark.rocm_full),
    ],
)
def test_an_iree_suite_fails_bare_and_passes_gated(rig, workers, tests, count):
    rig.write("conftest.py", PRELUDE.replace(", torch\n", "\n") + CONFTEST)
    command = pytest_command("-n", workers, *tests)
    bare = rig.run(command)
    assert (bare.returncode, "hipErrorOutOfMemory" in bare.stdout) == (1, True), bare.stdout
    print("bare:", bare.stdout.splitlines()[-1], f"{rig.card.refusals} refusals by the driver")

    (rig.work / "notes").unlink()
    rig.card.refusals = 0
    result = rig.run(rig.gated(command))
    print(*re.findall("gpugate: .*", result.stdout), result.stdout.splitlines()[-1], sep="\n")
    assert_passed(rig, result, count)
    assert figure(result, r"(\d+) workers forked") >= workers
    assert rig.card.refusals == 0
    assert most_at_once(notes(rig)) == workers
    peaks = {name: record["peak_bytes"] // GIB for name, record in rig.history().items()}
    assert len(peaks) == count
    assert all(f"[{gib}-" in name for name, gib in peaks.items())


def test_irees_cache_is_emptied_between_tests(rig):
    command = pytest_command(*only(3)[:1], *only(11)[:1], *only(12)[:1])
    assert "1 failed, 2 passed" in rig.run(command).stdout
    rig.card.peak = 0
    result = rig.run(rig.gated(command))
    assert_passed(rig, result, 3)
    assert (reruns(result), rig.card.peak // GIB) == (0, 12)


def test_the_examples_values_are_right_where_kernels_run(rig):
    source = (rig.work / "test_iree.py").read_text()
    flags = '["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]'
    source = re.sub(r"flags = .*", f"flags = {flags}", source)
    rig.write("test_iree.py", source.replace('"hip"', '"local-sync"').replace("2**30", "2**16"))
    assert_passed(rig, rig.run(pytest_command(*only(2)), env={"CHECK_VALUES": None}), 2)


@pytest.mark.skipif(not shutil.which("hipcc"), reason="hipcc is not installed")
def test_hipcc_programs_fail_under_ctest_and_pass_under_gpugate_ctest(make_rig):
    rig = make_rig(vendor="rocm").start_daemon()
    lend_hip_to_older_programs(rig)
    source = (ROOT / "docs/examples/fill.hip").read_text()
    check = "    if (status != hipSuccess) {"
    rig.write("fill.hip", "#include <cstdlib>\n" + source.replace(check, f"{MEET}\n{check}"))
    built = rig.run(["hipcc", "--offload-arch=gfx90a", "-DGIB=10", "fill.hip", "-o", "fill"])
    assert built.returncode == 0, built.stderr
    tree = Tree(rig).write_tests("\n".join(f"add_test(t{n} {rig.work}/fill)" for n in range(4)))
    assert sorted(verdicts(tree.plain("-j4")).values()) == ["Failed", "Failed", "Passed", "Passed"]
    rig.card.refusals = 0
    assert list(verdicts(tree.gated("-j4")).values()) == ["Passed"] * 4
    assert rig.card.refusals == 0
    assert [record["peak_bytes"] // GIB for record in rig.history().values()] == [10] * 4
