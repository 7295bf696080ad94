"""The main job, and tests as tasks: caches, children, markers, timeouts, signals."""

import signal
import sys

import pytest
from machine import GIB
from rig import wait_for
from suite import (
    PYTHON,
    assert_passed,
    notes,
    outcomes,
    pytest_command,
    reruns,
    run_bare,
    run_gated,
    write_suite,
)


def test_sixteen_workers_fail_bare_and_pass_gated_with_their_compiles_overlapping(rig):
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("case", range(32))
        def test_kernel(case):
            inputs = torch.empty(1)
            meet("compiling", int(os.environ["TOGETHER"]))
            reference = torch.empty(2)
        """,
    )
    bare = rig.start(pytest_command("-n", "16"), env={"TOGETHER": "15"})
    wait_for(lambda: rig.card.refusals > 0)
    assert "HIP out of memory" in rig.finish(bare).stdout
    (rig.work / "notes").unlink()

    result = run_gated(rig, "-n", "16", env={"TOGETHER": "3"})
    assert_passed(rig, result, 32)
    assert "gpugate: peak use" in result.stdout


@pytest.mark.slow
def test_a_large_test_does_not_starve_among_small_ones(rig):
    """The small ones overlap in a chain that would keep the card in use for ever."""
    write_suite(
        rig,
        """
        def test_large():
            until(lambda: "small" in notes())
            memory = torch.empty(19)
            note("large")

        @pytest.mark.xdist_group("a")
        @pytest.mark.parametrize("case", range(150))
        def test_small_a(case):
            small()

        @pytest.mark.xdist_group("b")
        @pytest.mark.parametrize("case", range(150))
        def test_small_b(case):
            small()

        def small():
            memory = torch.empty(3)
            meet("small", 2)
            if "large" not in notes():
                time.sleep(0.2)
        """,
    )
    assert_passed(rig, run_gated(rig, "-n", "3", "--dist", "loadgroup"), 301)
    assert notes(rig).index("large") < 200


def test_a_request_above_the_card_fails_at_once_and_is_not_rerun(rig):
    write_suite(
        rig,
        """
        def test_expects_it():
            note("expects")
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(1 << 20)

        def test_does_not():
            note("does not")
            torch.empty(1 << 20)
        """,
    )
    rig.holder(10)
    result = run_gated(rig, "-n", "2")
    assert outcomes(rig) == {"test_expects_it": "passed", "test_does_not": "failure"}
    assert sorted(notes(rig)) == ["does not", "expects"]
    assert ": too large: it needs at least" in result.stdout


def test_the_need_is_not_taken_from_what_a_failed_test_asks_for_afterwards(rig):
    """pytest's report prints tensors, which allocates."""
    write_suite(
        rig,
        """
        def test_it():
            held = torch.empty(22)
            try:
                torch.empty(3)
            finally:
                with pytest.raises(torch.OutOfMemoryError):
                    torch.empty(8)
                torch.empty(1.25)
        """,
    )
    assert "too large: it needs at least 25.0 GiB" in run_gated(rig).stdout


def test_a_test_that_sizes_itself_does_the_same_work_in_a_crowd(rig):
    write_suite(
        rig,
        """
        def test_big():
            if torch.cuda.mem_get_info()[0] < 20 << 30:
                pytest.skip("too little memory")
            torch.empty(20)
        """,
    )
    holder = rig.holder(14)
    run_bare(rig)
    assert outcomes(rig) == {"test_big": "skipped"}
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: rig.waiting() == 1)
    holder.finish()
    assert_passed(rig, rig.finish(process), 1)


def test_a_wait_that_ran_out_is_not_hidden_by_a_skip_or_an_xfail(rig):
    write_suite(
        rig,
        """
        def test_skips():
            try:
                torch.empty(14)
            except RuntimeError:
                pytest.skip("too little memory")

        @pytest.mark.xfail
        def test_expected_to_fail():
            torch.empty(14)

        def test_makes_do():
            with pytest.raises(RuntimeError):
                torch.empty(14)
        """,
    )
    rig.holder(14)
    result = rig.run(rig.gated(pytest_command(), "--max-wait=100ms"))
    assert list(outcomes(rig).values()) == ["failure", "failure", "passed"]
    assert "gpugate: test_suite.py::test_makes_do: passed: its wait for GPU" in result.stdout


def test_a_tests_children_share_its_account_and_compilers_cost_nothing(rig):
    write_suite(
        rig,
        f"""
        import multiprocessing, subprocess

        def child(name):
            memory = torch.empty(2)
            meet("child", 2)
            until(lambda: "seen" in notes())

        def test_family():
            workers = [multiprocessing.get_context(how).Process(target=child, args=(how,))
                       for how in ("fork", "spawn")]
            for worker in workers:
                worker.start()
            compiler = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
            program = subprocess.Popen(["{rig.program()[0]}"], stdin=subprocess.PIPE)
            program.stdin.write(b"linear 1024\\n")
            program.stdin.flush()
            for worker in workers:
                worker.join()
            compiler.communicate()
            program.communicate()
        """,
    )
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: rig.held_gib() == 5)
    [lane] = rig.status()["lanes"]
    assert (lane["task"], len(lane["pids"])) == ("test_suite.py::test_family", 4)
    rig.write("notes", "child\nchild\nseen\n")
    assert_passed(rig, rig.finish(process), 1)


def test_an_idle_worker_keeps_no_cache(rig):
    write_suite(
        rig,
        """
        def test_first():
            torch.empty(18)

        def test_idle():
            note("idle")
            until(lambda: "done" in notes())
        """,
    )
    for command, status in ((pytest_command(), 1), (rig.gated(pytest_command()), 0)):
        rig.write("notes", "")
        process = rig.start(command)
        wait_for(lambda: notes(rig) == ["idle"])
        other = rig.program("linear 10240")
        assert rig.run(rig.gated(other) if status == 0 else other).returncode == status
        rig.write("notes", "done\n")
        assert_passed(rig, rig.finish(process), 2)


@pytest.mark.parametrize("expandable", [False, True])
def test_a_test_never_waits_for_its_own_cache(rig, expandable):
    rig.env["PYTORCH_HIP_ALLOC_CONF"] = f"expandable_segments:{expandable}"
    write_suite(rig, "def test_it():\n    for gib in 0.01, 8, 9:\n        torch.empty(gib)")
    rig.holder(10)
    result = rig.run(rig.gated(pytest_command(), "--max-wait", "20s"))
    assert_passed(rig, result, 1)
    assert rig.card.refusals == 0


def test_a_block_of_many_pieces_is_failed_on_purpose_only_once(rig):
    """Its retry gets some pieces at once, and has to wait for a later one."""
    rig.env["PYTORCH_HIP_ALLOC_CONF"] = "expandable_segments:True"
    holder = rig.holder(14)
    code = "import torch; kept = torch.empty(1); torch.empty(2); torch.empty(12)"
    process = rig.start(rig.gated([sys.executable, "-c", code], "--vram", "4G"))
    wait_for(lambda: rig.waiting() or process.poll() is not None)
    holder.finish()
    result = rig.finish(process)
    assert result.returncode == 0, result.stderr


def test_a_failed_tests_locals_go_before_its_task_ends(rig):
    write_suite(
        rig,
        """
        @pytest.fixture
        def large():
            return torch.empty(14)

        def test_fails():
            memory = torch.empty(14)
            assert memory is None

        def test_next(large):
            pass
        """,
    )
    run_bare(rig)
    assert outcomes(rig) == {"test_fails": "failure", "test_next": "error"}
    assert reruns(run_gated(rig)) == 0
    assert outcomes(rig) == {"test_fails": "failure", "test_next": "passed"}
    debugged = run_gated(rig, "--pdb", stdin=b"p type(memory).__name__\nc\n")
    assert "'Tensor'" in debugged.stdout


def test_shared_fixtures_are_the_workers_floor(rig):
    write_suite(
        rig,
        """
        @pytest.fixture(scope="module")
        def weights():
            return torch.empty(4)

        def test_first(weights):
            pass

        def test_second(weights):
            memory = torch.empty(1)
            note("second")
            until(lambda: "seen" in notes())
        """,
    )
    process = rig.start(rig.gated(pytest_command()))
    wait_for(lambda: notes(rig) == ["second"])

    def share_with_context():
        """The context's part of the floor is estimated from a reading, which may lag."""
        [share] = rig.status()["lanes"][0]["memory"]
        return share["floor_bytes"] != 4 * GIB and share

    share = wait_for(share_with_context, "a reading that shows the context")
    assert share["taken_bytes"] == GIB
    assert 4.25 * GIB < share["floor_bytes"] < 5 * GIB
    rig.write("notes", "seen\n")
    assert_passed(rig, rig.finish(process), 2)


def test_the_marker_reserves_before_the_test_starts(rig):
    write_suite(
        rig,
        """
        @pytest.mark.skip
        @pytest.mark.gpugate(vram="20G")
        def test_skipped():
            pass

        @pytest.mark.gpugate(vram="huge")
        def test_bad_size():
            pass

        @pytest.mark.gpugate(memory="1G")
        def test_bad_keyword():
            pass

        @pytest.mark.gpugate(vram="14G", gpus=1, exclusive=False)
        def test_declared():
            note("started")
        """,
    )
    holder = rig.holder(14)
    process = rig.start(rig.gated(pytest_command("--strict-markers")))
    wait_for(lambda: rig.waiting() == 1)
    assert rig.status()["lanes"][-1]["task"].endswith("test_declared")
    assert notes(rig) == []
    holder.finish()
    result = rig.finish(process)
    assert list(outcomes(rig).values()) == ["skipped", "error", "error", "passed"]
    assert "'huge' is not a size" in result.stdout
    assert "does not take memory='1G'" in result.stdout


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_a_queued_test_never_times_out_and_a_hung_one_does(rig, method):
    write_suite(
        rig,
        """
        def test_queued():
            torch.empty(14)
            note("passed")

        def test_hung():
            time.sleep(600)
        """,
    )
    holder = rig.holder(14)
    process = rig.start(rig.gated(pytest_command("--timeout=3", f"--timeout-method={method}")))
    wait_for(lambda: any(lane["waited_ms"] > 3500 for lane in rig.status()["lanes"]))
    holder.finish()
    result = rig.finish(process)
    assert notes(rig) == ["passed"]
    assert result.returncode == 1
    assert "Timeout" in result.stdout + result.stderr
    assert "test_hung" in result.stdout + result.stderr


def test_a_test_that_mocks_the_clock_still_times_out(rig):
    source = """
        def test_it(monkeypatch):
            monkeypatch.setattr(time, "monotonic", lambda: 0)
            time.sleep(20)
    """
    write_suite(rig, source)
    run_gated(rig, "--timeout=1")
    assert outcomes(rig)["test_it"] != "passed"


def test_each_session_of_one_process_has_its_own_summary(rig):
    write_suite(rig, "def test_it():\n    torch.empty(1)")
    result = rig.run(rig.gated([PYTHON, "-c", "import pytest; pytest.main([]); pytest.main([])"]))
    assert result.stdout.count(" of 1 test waited") == 2


@pytest.mark.parametrize("workers", ["0", "2"])
def test_ctrl_c_ends_a_tests_wait(rig, workers):
    write_suite(rig, "def test_it():\n    torch.empty(14)")
    rig.holder(14)
    process = rig.start(rig.gated(pytest_command("-n", workers)))
    wait_for(lambda: rig.waiting() == 1)
    process.send_signal(signal.SIGINT)
    assert rig.finish(process).returncode == pytest.ExitCode.INTERRUPTED


def test_a_test_that_signals_its_process_group_harms_nothing(make_rig):
    rig = make_rig(idle_exit="5s").start_on_demand()
    write_suite(
        rig,
        """
        import signal

        def test_signals():
            signal.signal(signal.SIGTERM, lambda *_: note("signalled"))
            os.killpg(0, signal.SIGTERM)
            until(lambda: "signalled" in notes())

        def test_after():
            torch.empty(1)
        """,
    )
    assert_passed(rig, run_gated(rig), 2)
    assert notes(rig) == ["signalled"]
    assert (rig.folder / "state/daemon.log").read_text().count("is listening") == 1


@pytest.mark.parametrize(("chosen", "seen"), [(None, "false"), ("true", "true")])
def test_jax_preallocation_is_off_unless_the_user_chose(rig, chosen, seen):
    rig.write("jax.py", "")
    write_suite(
        rig, "import jax\ndef test_it():\n    note(os.getenv('XLA_PYTHON_CLIENT_PREALLOCATE'))"
    )
    result = run_gated(rig, "-n", "1", env={"XLA_PYTHON_CLIENT_PREALLOCATE": chosen})
    assert notes(rig) == [seen]
    assert ("JAX's preallocation was switched off" in result.stdout) == (chosen is None)


def test_cupys_pool_is_emptied_between_tests(rig):
    rig.write(
        "cupy.py",
        "import torch, types\nblocks = []\n"
        "def free_all_blocks():\n    blocks.clear()\n    torch.cuda.empty_cache()\n"
        "def get_default_memory_pool():\n"
        "    return types.SimpleNamespace(free_all_blocks=free_all_blocks)\n",
    )
    write_suite(
        rig,
        """
        import cupy

        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            cupy.blocks.append(torch.empty(14))
        """,
    )
    assert run_bare(rig).returncode == 1
    assert_passed(rig, run_gated(rig), 2)


@pytest.mark.parametrize("workers", ["0", "1"])
def test_exitfirst_reports_a_session_fixtures_teardown_error(rig, workers):
    write_suite(
        rig,
        """
        @pytest.fixture(scope="session")
        def broken():
            yield
            raise ValueError("in teardown")

        def test_fails(broken):
            assert False

        def test_never(broken):
            pass
        """,
    )
    rig.write(
        "conftest.py", "def pytest_runtest_teardown(nextitem):\n    nextitem and nextitem.function"
    )
    bare, gated = (run(rig, "-x", "-n", workers).stdout for run in (run_bare, run_gated))
    # pytest 7 loses the error even without gpugate.
    assert ("1 failed, 1 error" in gated) >= ("1 failed, 1 error" in bare)
    assert "AttributeError" not in gated


def test_dropping_a_tracebacks_locals_leaves_live_fixtures_alone(rig):
    write_suite(
        rig,
        """
        @pytest.fixture(scope="module")
        def missing():
            try:
                import no_such_module
            except ImportError as error:
                try:
                    yield error
                finally:
                    note("torn down")

        def test_skips(missing):
            raise pytest.skip.Exception("missing") from missing

        def test_next(missing):
            assert notes() == []
        """,
    )
    run_gated(rig)
    assert outcomes(rig) == {"test_skips": "skipped", "test_next": "passed"}
