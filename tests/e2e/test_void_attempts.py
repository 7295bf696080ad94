"""An attempt that got an answer which it would not get alone is void, whatever it reports."""

import json
import textwrap

import pytest
from ctest_trees import Tree, verdicts
from machine import GIB, Card
from rig import GPUGATE, wait_for
from suite import (
    GROW,
    assert_passed,
    junit_properties,
    notes,
    outcomes,
    pytest_command,
    reruns,
    run_bare,
    run_gated,
    run_into_deadlock,
    write_suite,
)

FITS = """
import ctypes, subprocess, threading

def fits(gib):
    '''Says nothing about a refusal.'''
    pointer = ctypes.c_void_p()
    status = torch._hip.hipMalloc(ctypes.byref(pointer), ctypes.c_size_t(gib << 30))
    torch._hip.hipFree(pointer)
    return status == 0

def fits_in_thread(gib):
    results = []
    thread = threading.Thread(target=lambda: results.append(fits(gib)))
    thread.start()
    thread.join()
    return results[0]

def fits_in_child(gib):
    actor = os.environ["EMULATED_GPU_LIBRARIES"] + "/actor"
    return subprocess.run([actor, f"linear {gib << 10}"], capture_output=True).returncode == 0
"""

# Each of these is refused beside what an earlier test has left, and has another outcome then.
ABOVE_A_FLOOR = """
kept = []

@pytest.fixture(autouse=True)
def leaves_a_floor():
    yield
    kept or kept.append(torch.empty(6))

def test_first(): pass
def test_status(): assert fits(20)
def test_thread(): assert fits_in_thread(20)
def test_child(): assert fits_in_child(20)
def test_fallback(): assert not fits(20), "a bug on the GPU"
def test_skip(): fits(20) or pytest.skip()

@pytest.mark.xfail
def test_xfail(): assert fits(20)
"""


def test_a_refusal_above_a_floor_is_void_whatever_the_test_makes_of_it(rig):
    write_suite(rig, FITS + ABOVE_A_FLOOR)
    alone = dict.fromkeys(("first", "status", "thread", "child", "skip", "xfail"), "passed")
    alone = {f"test_{name}": outcome for name, outcome in alone.items()}
    alone["test_fallback"] = "failure"
    run_bare(rig)
    assert [name for name in alone if outcomes(rig)[name] == alone[name]] == ["test_first"]
    result = run_gated(rig, "-n", "1")
    assert (outcomes(rig), reruns(result)) == (alone, 6)


def test_a_fallback_on_a_small_gpu_does_not_hide_a_bug(make_rig):
    rig = make_rig(Card(), Card(total=16 * GIB)).start_daemon()
    source = """
@pytest.mark.parametrize("case", range(2))
def test_it(case):
    meet("begun", 2)
    assert not fits(18), "a bug on the GPU"
"""
    write_suite(rig, FITS + source)
    assert "2 passed" in run_bare(rig, "-n", "2", env={"ROCR_VISIBLE_DEVICES": "1"}).stdout
    result = run_gated(rig, "-n", "2")
    assert (list(outcomes(rig).values()), reruns(result)) == (["failure"] * 2, 1)


def test_a_worker_that_dies_of_a_refusal_on_a_small_gpu_has_its_test_run_on_the_large(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).set_timers(stall_idle=0.4).start_daemon()
    source = """
@pytest.mark.parametrize("case", range(2))
def test_it(case):
    meet("begun", 2)
    fits(18) or os.abort()
    meet("fitted", 2)  # so that a new worker gets the rerun
"""
    write_suite(rig, FITS + source)
    assert_passed(rig, run_gated(rig, "-n", "2"), 2)


@pytest.mark.native
@pytest.mark.parametrize("options", [[], ["--gpugate-no-rerun"]])
def test_a_ctest_test_that_falls_back_ends_on_the_large_gpu(make_rig, options):
    rig = make_rig(Card(), Card(total=16 * GIB)).start_daemon()
    script = "! $ACTOR 'linear 18432' 'sleep 100'"
    tree = Tree(rig).write_tests("".join(f'add_test(t{i} sh -c "{script}")\n' for i in range(4)))
    small = tree.plain("-j4", env={"ROCR_VISIBLE_DEVICES": "1"})
    assert set(verdicts(small).values()) == {"Passed"}
    assert list(verdicts(tree.gated("-j4", *options)).values()) == ["Failed"] * 4


@pytest.mark.native
def test_a_declared_need_of_a_nested_run_moves_its_test_to_the_large_gpu(make_rig):
    rig = make_rig(Card(), Card(total=16 * GIB)).start_daemon()
    script = f"! {GPUGATE} run --vram 18G -- sleep 0.1"
    tree = Tree(rig).write_tests("".join(f'add_test(t{i} sh -c "{script}")\n' for i in range(4)))
    assert rig.run(["sh", "-c", script], env={"ROCR_VISIBLE_DEVICES": "1"}).returncode == 0
    assert list(verdicts(tree.gated("-j4")).values()) == ["Failed"] * 4


@pytest.mark.slow
def test_a_last_rerun_gets_the_floor_of_a_worker_whose_test_runs_on(make_rig):
    rig = make_rig().set_timers(stall_idle=1, context_settle=0.5, overtake=0.5).start_daemon()
    source = """
torch.empty(0.01)

def test_holds_nothing_for_long():
    note("has a context")
    until(pathlib.Path("done").exists)

def test_needs_it_all():
    until(lambda: notes())
    torch.empty(23.25)
    pathlib.Path("done").touch()
"""
    write_suite(rig, source)
    assert_passed(rig, run_gated(rig, "-n", "2"), 2)
    assert notes(rig).count("has a context") == 2


def test_a_probe_in_an_import_moves_its_worker_off_a_small_gpu(make_rig):
    rig = make_rig(Card(), Card(total=16 * GIB)).start_daemon()
    source = """
HAS_ROOM = fits(18)
note(HAS_ROOM)

@pytest.mark.parametrize("case", range(2))
def test_it(case):
    meet("begun", 2)
    assert HAS_ROOM
"""
    write_suite(rig, FITS + source)
    assert_passed(rig, run_gated(rig, "-n", "2"), 2)
    assert "False" in notes(rig)


def test_refusals_that_a_test_gets_alone_too_stand(rig):
    source = """
def test_first(): torch.leak(1)
def test_far_too_large(): assert not fits(100)

def test_empties_its_cache():
    torch.empty(12)
    torch.empty(20)

def test_really_fails():
    torch.empty(1)
    assert False
"""
    write_suite(rig, FITS + source)
    result = run_gated(rig, "-n", "1")
    assert ("1 failed, 3 passed" in result.stdout, reruns(result)) == (True, 0)


def test_a_refusal_beside_its_own_fixture_does_not_take_a_test_out_of_its_group(rig):
    source = """
@pytest.fixture(scope="module")
def model(): return torch.empty(6)

def test_first(model): pass
def test_refused_alone_too(model): assert not fits(20)
"""
    write_suite(rig, FITS + source)
    result = run_gated(rig, "-n", "1", "--dist", "loadfile")
    assert ("2 passed" in result.stdout, reruns(result)) == (True, 0)


def test_a_test_that_replaces_signal_sees_only_its_own_calls(rig):
    source = """
        import signal, unittest.mock

        @pytest.fixture
        def handlers():
            with unittest.mock.patch("signal.signal") as replaced:
                yield replaced
            replaced.assert_not_called()

        def test_it(handlers): pass
    """
    write_suite(rig, source)
    assert_passed(rig, run_gated(rig), 1)


def test_a_forced_flush_that_gets_no_retry_is_a_refusal(rig):
    source = """
import ctypes

def test_it():
    held = torch.empty(1)
    note("ran")
    assert torch._c10.c10_allocate(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(14 << 30)) == 0
"""
    write_suite(rig, source)
    holder = rig.holder(14)
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: any(lane["attempt"] == 1 for lane in rig.status()["lanes"]))
    holder.finish()
    assert_passed(rig, rig.finish(process), 1)


CACHED_PROBE = """
import functools

@functools.lru_cache
def has_room():
    try:
        return bool(grow())
    except RuntimeError:
        return False

@pytest.mark.parametrize("case", range(2))
def test_it(case):
    has_room() or pytest.skip()
"""


def test_a_victim_runs_again_in_a_fresh_process(rig):
    write_suite(rig, GROW + CACHED_PROBE)
    result = run_into_deadlock(rig, rig.gated(pytest_command("-n", "1")))
    assert_passed(rig, result, 2)
    assert junit_properties(rig)["test_it[0]"]["gpugate_rerun_process"] == "other"
    assert "same process" not in result.stdout


@pytest.mark.parametrize("arguments", [[], ["-n", "1", "--dist", "loadfile"]])
def test_a_rerun_that_has_to_stay_in_its_process_says_so(rig, arguments):
    write_suite(rig, GROW + CACHED_PROBE)
    result = run_into_deadlock(rig, rig.gated(pytest_command(*arguments), "--summary", "summary"))
    assert "gpugate: 1 rerun stayed in the same process" in result.stdout
    assert junit_properties(rig)["test_it[0]"]["gpugate_rerun_process"] == "same"
    assert json.loads((rig.work / "summary").read_text())["reruns_in_process"] == 1


@pytest.mark.parametrize("arguments", [[], ["-n", "1"]])
def test_a_failure_on_a_rerun_says_that_the_test_ran_twice(rig, arguments):
    write_suite(rig, GROW + "def test_it():\n    os.mkdir('out')\n    grow()")
    result = run_into_deadlock(rig, rig.gated(pytest_command(*arguments)))
    for text in (result.stdout, (rig.work / "report.xml").read_text()):
        assert all(part in text for part in ("FileExistsError", "ran twice", "rerun=False"))


CRASHES_ON_ITS_RERUN = """
def test_it():
    if notes():
        os.abort()
    grow()
"""

BREAKS_A_SHARED_TEARDOWN = """
@pytest.fixture(scope="module")
def counted():
    yield
    assert notes().count("holding") == 1

def test_it(counted):
    grow()
"""


@pytest.mark.parametrize(
    ("source", "label"),
    [(CRASHES_ON_ITS_RERUN, "ran more than once"), (BREAKS_A_SHARED_TEARDOWN, "ran twice")],
    ids=["crash", "shared teardown"],
)
def test_an_error_outside_the_rerun_s_own_report_is_labelled_too(rig, source, label):
    write_suite(rig, GROW + source)
    result = run_into_deadlock(rig, rig.gated(pytest_command("-n", "1")))
    assert outcomes(rig) == {"test_it": "error"}
    for text in (result.stdout, (rig.work / "report.xml").read_text()):
        assert (label in text, "rerun=False" in text) == (True, True)


@pytest.mark.native
def test_a_command_that_fails_on_its_rerun_is_told_of_the_first_attempt(rig):
    script = 'mkdir out && echo begun >>notes && $0 "linear 2" "linear 8192" "linear 8192"'
    result = run_into_deadlock(rig, rig.gated(["sh", "-c", script, *rig.program()], "--rerun"))
    assert (result.returncode, "it ran more than once" in result.stderr) == (1, True)


NEVER_ENDS = {
    "waits for a dead child": """
import multiprocessing

def test_it(cleans_up):
    queue = multiprocessing.Queue()
    multiprocessing.Process(target=lambda: queue.put(bool(grow()))).start()
    assert queue.get()
""",
    "swallows the error": """
def test_it(cleans_up):
    while True:
        try:
            grow()
            return
        except Exception:
            time.sleep(0.05)
""",
    "swallows the interruption": """
def attempt():
    try:
        time.sleep(0.05)
        return grow()
    except:
        return None

def test_it(cleans_up):
    held = torch.empty(0.01), torch.empty(3.5)
    while True:
        try:
            while not attempt():
                pass
            return
        except:
            pass
""",
}

CLEANS_UP = """
@pytest.fixture
def cleans_up():
    yield
    note("cleaned up")
"""


@pytest.mark.parametrize(
    ("how", "arguments"),
    [
        ("waits for a dead child", ["-n", "1"]),
        ("swallows the error", []),
        ("swallows the interruption", []),
    ],
)
def test_a_victim_that_does_not_end_is_interrupted_and_cleans_up(make_rig, how, arguments):
    rig = make_rig().set_timers(unwind=2 if arguments else 0.2).start_daemon()
    write_suite(rig, GROW + CLEANS_UP + NEVER_ENDS[how])
    assert_passed(rig, run_into_deadlock(rig, rig.gated(pytest_command(*arguments))), 1)
    assert notes(rig).count("cleaned up") == 2


def test_a_victim_that_cannot_be_interrupted_is_killed(make_rig):
    rig = make_rig().set_timers(unwind=0.1).start_daemon()
    deaf = "import signal; signal.signal(signal.SIGURG, signal.SIG_IGN)\n"
    write_suite(rig, deaf + GROW + CLEANS_UP + NEVER_ENDS["swallows the error"])
    result = run_into_deadlock(rig, rig.gated(pytest_command("-n", "1")))
    assert_passed(rig, result, 1)
    assert reruns(result) == 1


@pytest.mark.native
def test_a_command_that_goes_on_as_a_victim_is_ended_and_rerun(make_rig):
    rig = make_rig().set_timers(unwind=0.1).start_daemon()
    script = 'echo begun >>notes; $0 "linear 2" "linear 8192" "linear 8192" || sleep 1000'
    result = run_into_deadlock(rig, rig.gated(["sh", "-c", script, *rig.program()], "--rerun"))
    assert (result.returncode, notes(rig)) == (0, ["begun"] * 2)


@pytest.mark.native
def test_untracked_memory_that_ran_out_in_a_crowd_is_not_too_large(make_rig):
    rig = make_rig(Card(free_lag=0.05)).start_daemon()
    test = f'add_test(t{{}} "{rig.program()[0]}" "hidden 7168" "sleep 300")\n'
    tree = Tree(rig).write_tests("".join(map(test.format, range(8))))
    env = {"ACTOR_EXPLAINS": "1"}
    assert "Failed" in verdicts(tree.plain("-j6", env=env)).values()
    assert list(verdicts(tree.gated("-j6", env=env)).values()) == ["Passed"] * 8


SAVED_MODEL = """
@pytest.fixture(scope="session")
def model():
    weights = torch.empty(0.01), torch.empty(8)
    yield weights
    meet("saving", 2)
    copy = torch.empty(10)

@pytest.mark.parametrize("case", range(2))
def test_it(model, case):
    meet("loaded", 2)
"""


def test_two_shared_teardowns_that_do_not_fit_together_both_pass(rig):
    write_suite(rig, SAVED_MODEL)
    assert "error" in run_bare(rig, "-n", "2").stdout.splitlines()[-1]
    result = run_gated(rig, "-n", "2")
    assert_passed(rig, result, 2)
    totals = json.loads(rig.gpugate("report", "--json").stdout)["totals"]
    assert (totals["tests"], totals["reruns"], reruns(result)) == (2, 1, 1)


def test_a_void_teardown_in_a_group_is_rerun_in_the_groups_process(rig):
    source = """
        state = []

        @pytest.fixture(scope="module")
        def model():
            yield torch.empty(0.01)
            grow()

        def test_first(model): state.append(1)
        def test_last(model): assert state == [1]
    """
    write_suite(rig, GROW + textwrap.dedent(source))
    result = run_into_deadlock(rig, rig.gated(pytest_command("-n", "1", "--dist", "loadfile")))
    assert_passed(rig, result, 2)
    assert junit_properties(rig)["test_last"]["gpugate_rerun_process"] == "same"


def test_a_shared_teardowns_error_is_reported_beside_the_tests_own(rig):
    source = """
        @pytest.fixture(scope="session")
        def shared():
            yield
            raise ValueError("of the " + "session")

        def test_it(shared, request):
            request.addfinalizer(lambda: 1 / 0)
    """
    write_suite(rig, source)
    shown = run_gated(rig, "-n", "1").stdout
    assert ("ZeroDivisionError" in shown, "of the session" in shown) == (True, True)


def test_an_error_in_a_shared_teardown_is_in_the_report(rig):
    source = """
        @pytest.fixture(scope="session")
        def model():
            yield
            torch.empty(30)

        def test_it(model): pass
    """
    write_suite(rig, source)
    result = run_gated(rig, "-n", "1")
    assert "1 passed, 1 error" in result.stdout
    assert junit_properties(rig)["test_it"]["gpugate_verdict"] == "too large"
    [test] = json.loads(rig.gpugate("report", "--json").stdout)["tests"]
    assert test["verdict"] == "too large"
