"""Tasks that cannot be rerun."""

import pytest
from rig import PATIENCE, wait_for
from suite import assert_passed, notes, pytest_command, reruns, run_bare, run_gated, write_suite

native = pytest.mark.native


@pytest.mark.slow
def test_a_large_test_is_not_crowded_out_by_other_workers_contexts(rig):
    source = """
        torch.cuda.mem_get_info()
        meet("has a context", 4)

        @pytest.mark.parametrize("case", range(5))
        def test_it(case):
            note(case)
            first = torch.empty(1)
            torch.empty(21.5)
    """
    write_suite(rig, source)
    assert "5 failed" in run_bare(rig, "-n", "4").stdout
    result = rig.run(rig.gated(pytest_command("-n", "4"), "--no-rerun"))
    assert_passed(rig, result, 5)
    assert (sorted(filter(str.isdigit, notes(rig))), reruns(result)) == (list("01234"), 0)


def test_a_large_test_is_not_crowded_out_by_its_own_workers_floor(rig):
    source = """
        def test_leaks(): torch.leak(6)

        @pytest.mark.gpugate(rerun=False)
        def test_large():
            note("ran")
            torch.empty(20)
    """
    write_suite(rig, source)
    assert "1 failed" in run_bare(rig).stdout
    assert_passed(rig, run_gated(rig, "-n", "1"), 2)
    assert notes(rig) == ["ran"]


@native
def test_programs_that_outgrow_their_history_lose_one_and_pass_next_time(make_rig):
    rig = make_rig().set_timers(stall_idle=0.4).start_daemon()
    # The names stay the same, since the steps come through a pipe.
    script = """
        steps() { echo linear 9000; until test -e go; do sleep 0.05; done; echo linear $MORE; }
        for name in a b; do steps | (exec -a $name $0) >$name.out & done; wait
    """

    def run(more, together):
        (rig.work / "go").unlink(missing_ok=True)
        process = rig.start(rig.gated(["bash", "-c", script, *rig.program()]), {"MORE": more})
        wait_for(lambda: rig.held_gib() > 17 if together else rig.held_gib() > 8)
        rig.write("go", "")
        result = rig.finish(process)
        return result, sorted((rig.work / f"{name}.out").read_text().split()[-1] for name in "ab")

    assert run("10", together=False)[1] == ["0", "0"]
    result, statuses = run("9000", together=True)
    assert statuses == ["0", "2"]
    assert "had outgrown their history" in result.stderr
    assert "--rerun" in result.stderr
    assert min(record["peak_bytes"] for record in rig.history().values()) >= 18000 << 20

    # With the short timer, a slow machine would let the second in while the first waits for "go".
    rig.stop_daemon()
    rig.set_timers(stall_idle=PATIENCE).start_daemon()
    assert run("9000", together=False)[1] == ["0", "0"]


@native
def test_a_command_that_does_without_the_memory_keeps_its_status_with_a_warning(rig):
    actor = rig.actor()
    assert actor.do("linear 2") == 0
    rig.machine.use_foreign(9 << 30)
    assert actor.do("linear 20480") != 0
    assert "passed: its outcome may not be the one that it has alone" in actor.finish()
    assert actor.process.returncode == 0
