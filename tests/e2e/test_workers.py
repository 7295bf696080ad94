"""Retiring, replacing and scheduling xdist's workers."""

import collections
import signal
import textwrap

import pytest
from machine import GIB, Card
from rig import wait_for
from shards import record, write_history
from suite import (
    assert_passed,
    figure,
    notes,
    outcomes,
    pytest_command,
    retired,
    run_bare,
    run_gated,
    write_suite,
)

LEAKY = """
kept = []

@pytest.mark.parametrize("case", range({count}))
def test_leaks(case, worker_id):
    kept.append(torch.empty(0.2))
    note(f"{{worker_id}} {{os.getpid()}}")
"""


def test_a_leaking_worker_is_replaced_under_its_own_id_and_the_tests_are_named(make_rig):
    rig = make_rig(Card(total=4 * GIB)).start_daemon()
    write_suite(rig, LEAKY.format(count=24))
    assert "HIP out of memory" in run_bare(rig, "-n", "1").stdout

    result = run_gated(rig, "-n", "1", "--max-worker-restart=0")
    assert_passed(rig, result, 24)
    assert retired(result) >= 1
    assert "left memory allocated in their worker" in result.stdout
    assert "206 MiB  test_suite.py::test_leaks[" in result.stdout
    assert "crash" not in result.stdout
    assert {line.split()[0] for line in notes(rig)} == {"gw0"}
    assert len({line.split()[1] for line in notes(rig)}) > 1


@pytest.mark.slow
def test_a_test_that_fits_only_alone_runs_once_the_floors_are_gone(make_rig):
    rig = make_rig(Card(context=2 * GIB), context_size="2G").start_daemon()
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("case", range(4))
        def test_it(case):
            torch.empty(0.1)
            meet("on the GPU", 4)
            memory = torch.empty(21.5 if case == 0 else 1)
            meet("allocated", 1)
        """,
    )
    bare = rig.start(pytest_command("-n", "4"))
    assert "HIP out of memory" in rig.finish(bare).stdout
    (rig.work / "notes").unlink()
    assert_passed(rig, run_gated(rig, "-n", "4"), 4)


def test_a_declared_need_gets_the_floors_of_tests_that_have_yet_to_start(make_rig):
    rig = make_rig(Card(context=2 * GIB), context_size="2G").start_daemon()
    source = """
        torch.cuda.mem_get_info()

        def both_have_a_floor_and_a_test():
            meet("ready", 2)

        @pytest.mark.skipif("both_have_a_floor_and_a_test()")
        @pytest.mark.gpugate(vram="21G", rerun=False)
        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            note(case)
            torch.empty(21)
    """
    write_suite(rig, source)
    assert_passed(rig, run_gated(rig, "-n", "2"), 2)
    assert sorted(filter(str.isdigit, notes(rig))) == ["0", "1"]


def test_a_test_that_its_own_workers_floor_blocks_moves_to_a_fresh_process(rig):
    write_suite(
        rig,
        """
        kept = []

        def test_keeps():
            kept.append(torch.empty(6))

        def test_large():
            note(os.getpid())
            torch.empty(20)

        def test_after():
            pass
        """,
    )
    assert run_bare(rig, "-n", "1", "--dist", "loadfile").returncode == 1
    assert_passed(rig, run_gated(rig, "-n", "1", "--dist", "loadfile"), 3)
    assert len(set(notes(rig))) == 2


def test_a_test_too_large_for_the_card_fails_with_its_own_error(rig):
    write_suite(
        rig,
        """
        def test_small():
            torch.empty(1)

        def test_it():
            first = torch.empty(13)
            torch.empty(13)
        """,
    )
    result = run_gated(rig, "-n", "2")
    assert outcomes(rig) == {"test_small": "passed", "test_it": "failure"}
    assert "HIP out of memory. Tried to allocate 13.00 GiB" in result.stdout


@pytest.mark.slow
def test_two_suites_whose_floors_together_fill_the_card_both_pass(make_rig):
    rig = make_rig(Card(context=3 * GIB), context_size="3G").start_daemon()
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("case", range(8))
        def test_it(case):
            torch.empty(0.1)
            meet("on the GPU", 5)
            torch.empty(10)
        """,
    )

    def run_two(prefix):
        commands = [pytest_command("-n", "4", f"--junitxml={name}.xml") for name in "ab"]
        results = [rig.finish(p) for p in [rig.start(prefix(command)) for command in commands]]
        (rig.work / "notes").unlink()
        return results

    assert any("out of memory" in result.stdout for result in run_two(list))
    results = run_two(rig.gated)
    assert ["8 passed" in result.stdout for result in results] == [True, True]
    assert sum(map(retired, results)) >= 1


@pytest.mark.slow
def test_collection_finishes_on_a_card_too_small_for_every_workers_context(make_rig):
    rig = make_rig(Card(total=8 * GIB, context=GIB), context_size="1G").start_daemon()
    rig.write("conftest.py", "import torch\nFREE = torch.cuda.mem_get_info()[0]")
    write_suite(
        rig,
        """
        @pytest.mark.skipif(torch.cuda.mem_get_info()[0] < 4 << 30, reason="too little memory")
        @pytest.mark.parametrize("case", range(12))
        def test_it(case):
            torch.empty(2)
        """,
    )
    assert "12 passed" not in run_bare(rig, "-n", "10", "--max-worker-restart=0").stdout
    result = run_gated(rig, "-n", "10")
    assert_passed(rig, result, 12)
    assert figure(result, r"up to (\d+) worker") < 7


IMPORTS = """
if os.environ.get("PYTEST_XDIST_WORKER"):
    import multiprocessing
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True).start()
    note("starting")
    FIRST = torch.empty(7)
    meet("importing", 3)
    try:
        SECOND = torch.empty(7)
    finally:
        note("unwound")
"""

# The run ends while both replacements wait at the gate.
AFTER_IMPORTS = """
@pytest.mark.parametrize("case", range(4))
def test_it(case):
    torch.empty(8)
    until(lambda: notes().count("starting") >= 5)
    time.sleep(0.05)
"""


@pytest.mark.parametrize("in_conftest", [True, False])
@pytest.mark.slow
def test_workers_whose_imports_do_not_all_fit_are_retired_in_them(rig, in_conftest):
    write_suite(rig, IMPORTS * in_conftest, "conftest.py")
    write_suite(rig, IMPORTS * (not in_conftest) + AFTER_IMPORTS)
    bare = run_bare(rig, "-n", "3", "--max-worker-restart=0")
    assert "HIP out of memory" in bare.stdout + bare.stderr
    result = run_gated(rig, "-n", "3", "--max-worker-restart=0")
    assert_passed(rig, result, 4)
    assert retired(result) >= 2
    assert notes(rig).count("unwound") >= 3
    assert "node down" not in result.stdout


GROUPED = """
@pytest.fixture(scope="module", autouse=True)
def module():
    note(f"set-up {__name__}")

@pytest.mark.xdist_group(__name__)
class TestOne:
    @pytest.mark.parametrize("case", range(4))
    def test_it(self, case):
        torch.empty(1)
        meet("started", 2)
        note(f"ran {__name__} {os.getpid()} {case}")
"""


@pytest.mark.parametrize("mode", ["loadfile", "loadscope", "loadgroup"])
def test_groups_stay_on_one_worker_and_in_order(rig, mode):
    for name in "abc":
        write_suite(rig, GROUPED, f"test_{name}.py")
    assert "12 passed" in run_gated(rig, "-n", "2", "--dist", mode).stdout
    ran = collections.defaultdict(list)
    for _, module, pid, case in (line.split() for line in notes(rig) if line.startswith("ran")):
        ran[module, pid].append(case)
    assert list(ran.values()) == [list("0123")] * 3


def test_a_module_fixture_is_built_at_most_once_for_each_worker(rig):
    source = GROUPED.replace('meet("started", 2)', "").replace("range(4)", "range(20)")
    for name in "abc":
        write_suite(rig, source, f"test_{name}.py")
    assert "60 passed" in run_gated(rig, "-n", "2").stdout
    assert sum(line.startswith("set-up") for line in notes(rig)) <= 6


def test_an_idle_worker_whose_fixture_another_waits_for_is_given_a_test(make_rig):
    """History says that the large test does not fit beside a small one, which cannot go on."""
    rig = make_rig().set_timers(stall_idle=2).start_daemon()
    write_suite(
        rig,
        """
        import fcntl

        torch.cuda.mem_get_info()  # with a worker on the GPU, the longest tests go first

        @pytest.fixture(scope="module")
        def server():
            meet("began", 2)
            with open(HERE / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

        @pytest.mark.parametrize("name", ["small", "small too", "large"])
        def test_it(server, name):
            torch.empty(20 if name == "large" else 8)
        """,
    )
    known = {"small": (900, 8), "small too": (800, 8), "large": (10, 20)}
    records = (record(f"test_suite.py::test_it[{name}]", *known[name]) for name in known)
    rig.gpugate("history", "import", write_history(rig, records))
    assert_passed(rig, run_gated(rig, "-n", "2"), 3)


def test_one_worker_keeps_the_suites_order(rig):
    write_suite(rig, "@pytest.mark.parametrize('c', range(9))\ndef test_it(c):\n    note(c)")
    run_gated(rig, "-n", "1")
    assert notes(rig) == list("012345678")


def test_a_replacement_keeps_its_predecessors_files(make_rig):
    rig = make_rig(Card(total=4 * GIB)).start_daemon()
    write_suite(rig, LEAKY.format(count=8).replace("worker_id)", "worker_id, tmp_path)"))
    assert retired(run_gated(rig, "-n", "1", "--basetemp=temp")) >= 1
    assert len(list(rig.work.glob("temp/*/test_leaks_?_0"))) == 8


def test_a_shared_fixtures_teardown_is_under_the_tests_timeout(rig):
    write_suite(
        rig,
        """
        @pytest.fixture(scope="module")
        def hangs():
            yield
            time.sleep(600)

        def test_it(hangs):
            pass
        """,
    )
    assert "1 passed, 1 error" in run_gated(rig, "-n", "1", "--timeout=3").stdout


def test_another_workers_hidden_memory_is_not_taken_for_foreign(rig):
    """The suite also opens a context at import, which the fresh worker must be allowed."""
    write_suite(
        rig,
        """
        torch.cuda.mem_get_info()

        def test_loads():
            torch.load_code(8)
            meet("ready", 2)

        def test_large():
            meet("ready", 2)
            if torch.cuda.mem_get_info()[0] < 20 << 30:
                pytest.skip("too little memory")
            torch.empty(20)
        """,
    )
    assert_passed(rig, run_gated(rig, "-n", "2"), 2)


def test_a_teardown_error_is_charged_to_the_test_before_it(rig):
    source = """
        @pytest.fixture(scope="module")
        def broken():
            yield
            print("last words", os.environ["PYTEST_CURRENT_TEST"])
            raise ValueError("in teardown")

        def test_{}(broken):
            pass
        """
    for name in "ab":
        write_suite(rig, source.format(name), f"test_{name}.py")
    result = run_gated(rig, "-n", "1")
    assert outcomes(rig) == {"test_a": "error", "test_b": "error"}
    assert "2 passed, 2 errors" in result.stdout
    assert result.stdout.count("\nlast words") == 2
    assert "last words test_a.py::test_a (teardown)" in result.stdout


CRASHING = """
@pytest.mark.parametrize("case", range(6))
def test_it(case):
    note(case)
    if case == 2 and notes().count("2") == 1:
        os._exit(1)
"""


@pytest.mark.parametrize("mode", ["load", "loadfile"])
def test_a_crash_costs_one_test(rig, mode):
    write_suite(rig, CRASHING)
    result = run_gated(rig, "-n", "2", "--dist", mode)
    assert "1 failed, 5 passed" in result.stdout
    assert "crashed while running 'test_suite.py::test_it[2]'" in result.stdout
    assert sorted(notes(rig)) == list("012345")


def test_a_plugin_can_retry_a_crashed_test(rig):
    """pytest-rerunfailures sends a test's allowance of reruns to the controller and does not wait,
    so a crash at once can overtake it, with or without gpugate. Reading it back settles that.
    """
    settle = """
        @pytest.fixture(autouse=True)
        def allowance_has_arrived(request):
            assert request.config.failures_db.get_test_reruns(request.node.nodeid) == 1
        """
    write_suite(rig, CRASHING + textwrap.dedent(settle))
    assert "6 passed, 1 rerun" in run_gated(rig, "-n", "2", "--reruns", "1").stdout


def test_exitfirst_stops_the_other_workers(rig):
    write_suite(
        rig, "@pytest.mark.parametrize('case', range(50))\ndef test_it(case):\n    assert 0"
    )
    result = run_gated(rig, "-n", "2", "-x")
    assert result.returncode == pytest.ExitCode.INTERRUPTED
    assert 1 <= len(outcomes(rig)) <= 2


def test_workers_that_collect_different_tests_are_an_error(rig):
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_it(pid):
            until(lambda: "compared" in notes())
        """,
    )
    noting = "from test_notes import note\ndef pytest_collectreport(report):\n"
    write_suite(rig, "", "test_notes.py")
    rig.write("conftest.py", noting + "    report.failed and note('compared')")
    result = run_gated(rig, "-n", "2")
    assert result.returncode == 1
    assert "Different tests were collected" in result.stdout


def test_an_empty_collection(rig):
    assert run_gated(rig, "-n", "2").returncode == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.mark.parametrize(
    ("conftest", "arguments", "reason"),
    [
        ("import xdist\nxdist.__version__ = '9.0.0'", [], "xdist 9.0.0 is untested"),
        ("", ["--dist", "each"], "of --dist each"),
        (
            "def pytest_xdist_make_scheduler(config, log):\n"
            "    from xdist.scheduler import LoadScheduling\n"
            "    return LoadScheduling(config, log)",
            [],
            "another plugin has its own scheduler",
        ),
    ],
    ids=["version", "each", "custom"],
)
def test_where_xdist_must_schedule_tests_are_still_gated(rig, conftest, arguments, reason):
    rig.write("conftest.py", conftest)
    write_suite(
        rig, "@pytest.mark.parametrize('c', range(4))\ndef test_it(c):\n    torch.empty(14)"
    )
    result = run_gated(rig, "-n", "2", *arguments)
    assert result.returncode == 0, result.stdout
    assert f"no worker was retired, because {reason}" in result.stdout
    assert "gpugate: peak use" in result.stdout


def test_each_test_runs_once_across_a_daemon_kill(make_rig):
    rig = make_rig()
    rig.env["GPUGATE_SOCKET"] = str(rig.folder / "shared.sock")
    rig.start_daemon()
    write_suite(
        rig,
        """
        @pytest.mark.gpugate(vram="9G")
        @pytest.mark.parametrize("case", range(20))
        def test_it(case):
            memory = torch.empty(8)
            note(case)
            until(lambda: len(notes()) < 5 or (HERE / "restarted").exists())
        """,
    )
    process = rig.start(rig.gated(pytest_command("-n", "4")))
    wait_for(lambda: len(notes(rig)) >= 5)
    rig.stop_daemon(signal.SIGKILL)
    rig.start_daemon()
    rig.write("restarted", "")
    assert_passed(rig, rig.finish(process), 20)
    assert sorted(map(int, notes(rig))) == list(range(20))
    assert rig.card.refusals == 0


def test_a_collection_that_differs_is_an_error_even_after_the_last_test(rig):
    write_suite(
        rig,
        """
        if os.environ["PYTEST_XDIST_WORKER"] == "gw1":
            until(lambda: "down" in notes())
            def test_extra(): pass

        def test_it(): pass
        """,
    )
    rig.write("conftest.py", "def pytest_testnodedown(): print('down', file=open('notes', 'a'))")
    result = run_gated(rig, "-n", "2")
    assert result.returncode == 1
    assert "Different tests were collected" in result.stdout
