"""The CPU slots: how many there are, and who gets the next."""

import os

import pytest
from jobs import await_cpu, noting, release, run_jobs, states, submit, write_jobs
from rig import GPUGATE, wait_for
from suite import notes, pytest_command, write_suite

native = pytest.mark.native


def blocked(prefix, count, step="compile"):
    """Jobs that note their names, and end once released by name or all together."""
    wait = "until test -e all || test -e {}; do LD_PRELOAD= sleep 0.05; done"
    names = [f"{prefix}{i}" for i in range(count)]
    return [{"name": name, step: f"{noting(name)}; {wait.format(name)}"} for name in names]


@native
def test_priorities_and_dependencies_decide_the_order(make_rig):
    rig = make_rig(cpu_slots=1).start_daemon()
    jobs = {
        "low": {"priority": -1},
        "first": {"compile": noting("compile")},
        "second": {},
        "unblocked": {"after": "first", "priority": 9},
        "high": {"priority": 5},
    }
    run_jobs(rig, *({"name": name, "run": noting(name), **job} for name, job in jobs.items()))
    assert notes(rig) == ["high", "compile", "first", "unblocked", "second", "low"]


@native
def test_submissions_share_the_slots_evenly(make_rig):
    rig = make_rig(cpu_slots=4).start_daemon()
    submit(rig, *blocked("a", 20))
    await_cpu(rig, steps=4, waiting=1)
    submit(rig, *blocked("b", 20))
    for done in range(3):
        await_cpu(rig, steps=4, waiting=2)
        release(rig, f"a{done}")
        wait_for(lambda: len(notes(rig)) == 5 + done)  # noqa: B023
    assert notes(rig)[4:] == ["b0", "b1", "a4"]


@native
def test_the_slots_follow_the_submitters_affinity(rig):
    assert 1 <= rig.status()["cpu"]["slots"] <= len(os.sched_getaffinity(0))
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    alone = "mkdir lock && sleep 0.1 && rmdir lock"
    file = write_jobs(rig, *({"name": name, "compile": alone} for name in "abcd"))
    assert rig.run([*one_cpu, GPUGATE, "submit", "--wait", file]).returncode == 0


@native
def test_steps_run_one_at_a_time_while_host_memory_is_short(make_rig):
    rig = make_rig(cpu_slots=4, host_memory_reserve="100T").start_daemon()
    submit(rig, *blocked("a", 4))
    await_cpu(rig, steps=1, waiting=1, steps_allowed=1)
    release(rig, "all")
    assert set(states(rig).values()) == {"passed"}


@native
@pytest.mark.parametrize("declared", [{"vram": "15G"}, {}])
def test_compiles_run_ahead_of_the_gpu(make_rig, declared):
    rig = make_rig(cpu_slots=2).start_daemon()
    holder = rig.holder(14)
    job = {"compile": noting("compiled"), "run": rig.program("linear 14336"), **declared}
    submit(rig, *({"name": f"j{i}", **job} for i in range(20)))
    wait_for(lambda: len(notes(rig)) == 20)
    wait_for(lambda: rig.waiting() >= 8)
    assert rig.waiting() <= 10
    holder.finish()
    assert set(states(rig).values()) == {"passed"}


@native
def test_a_submission_inside_a_step_does_not_wait_for_that_steps_slot(make_rig):
    rig = make_rig(cpu_slots=1).start_daemon()
    inner = f"{GPUGATE} submit --wait -- sh -c '{noting('inner')}'"
    assert run_jobs(rig, {"name": "outer", "compile": inner, "run": inner}).returncode == 0
    assert notes(rig) == ["inner"] * 2


def test_pytest_workers_count_against_the_slots_but_are_not_cut(make_rig):
    rig = make_rig(cpu_slots=5).start_daemon()
    source = """
        @pytest.mark.parametrize("case", range(3))
        def test_it(case):
            until((HERE / "all").exists)
    """
    submit(rig, *blocked("a", 9))
    await_cpu(rig, steps=5)
    write_suite(rig, source)
    suite = rig.start(rig.gated(pytest_command("-n", "3")))
    await_cpu(rig, testers=3, steps=5, steps_allowed=2)
    for done in range(4):
        release(rig, f"a{done}")
    wait_for(lambda: "a5" in notes(rig))
    await_cpu(rig, steps=2, waiting=1)
    assert len(notes(rig)) == 6
    release(rig, "all")
    assert rig.finish(suite).returncode == 0
