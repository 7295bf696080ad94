"""A query for free memory gets the answer that it would get alone."""

import pytest
from machine import DRIVER_BYTES, GIB, Card
from rig import wait_for
from suite import assert_passed, notes, outcomes, reruns, run_bare, run_gated, write_suite

native = pytest.mark.native

FREE = """
def free():
    return torch.cuda.mem_get_info()[0] / 2**30
"""

AFTER_A_FIXTURE = """
@pytest.fixture(scope="session")
def model():
    return torch.empty(6)

def test_builds(model): pass
def test_only_asks(): free() > 20 or pytest.skip()
def test_uses_the_fixture(model): free() > 20 or pytest.skip()

def test_allocates():
    free() > 20 or pytest.skip()
    torch.empty(20)
"""


def test_a_floor_counts_only_if_the_test_would_have_it_alone(rig):
    write_suite(rig, FREE + AFTER_A_FIXTURE)
    assert "1 passed, 3 skipped" in run_bare(rig).stdout
    result = run_gated(rig, "-n", "1")
    assert list(outcomes(rig).values()) == ["passed", "passed", "skipped", "passed"]
    assert reruns(result) == 1


def test_without_workers_a_floor_that_lowers_the_figure_is_named(rig):
    write_suite(rig, FREE + AFTER_A_FIXTURE)
    result = run_gated(rig)
    assert "1 passed, 3 skipped" in result.stdout
    assert "test_only_asks: skipped: its outcome may not be the one that it has" in result.stdout
    assert "test_uses_the_fixture: " not in result.stdout


def test_a_test_on_a_small_gpu_is_told_of_the_largest(make_rig):
    rig = make_rig(Card(), Card(total=16 * GIB)).start_daemon()
    source = """
@pytest.mark.parametrize("case", range(2))
def test_it(case):
    meet("begun", 2)
    note(torch.cuda.pci_address())
    assert 22 < free() <= torch.cuda.mem_get_info()[1] / 2**30
"""
    write_suite(rig, FREE + source)
    result = run_gated(rig, "-n", "2")
    assert_passed(rig, result, 2)
    assert (len(set(notes(rig))), reruns(result)) == (3, 0)


@native
def test_a_neighbours_memory_counts_as_free(make_rig):
    rig = make_rig(context_size="768M")
    # A daemon could still have this process in its last reading when the holder starts.
    free_alone = int(rig.run(rig.program("hidden 0", "info")).stdout.split()[-1])
    wait_for(lambda: rig.card.used == DRIVER_BYTES)
    rig.start_daemon().holder(14)
    actor = rig.actor()
    assert actor.do("linear 1024") == 0
    # Until a context has settled, it counts with the 768 MiB of its promise, and not its 512 MiB.
    assert free_alone - 256 <= actor.do("info")[1] + 1024 <= free_alone
    assert rig.actor(gated=False).do("info")[1] < 10 * 1024


@native
def test_the_figure_moves_only_by_the_tasks_own_allocations(rig):
    holder = rig.holder(4)
    actor = rig.actor("--rerun")
    first = actor.do("info")[1]
    assert first > 22 * 1024
    holder.finish()
    assert [actor.do("linear 1024"), actor.do("info")] == [0, (0, first - 1024)]
    rig.holder(8)
    rig.machine.use_foreign(4 * GIB)
    assert [actor.do("info"), actor.do("free")] == [(0, first - 1024), 0]
    assert actor.do("info") == (0, first)


@native
def test_foreign_use_counts_only_if_it_was_there_when_the_run_began(rig):
    rig.use_foreign_beforehand(4 * GIB)
    plain = rig.run(rig.program("info")).stdout
    assert rig.run(rig.gated(rig.program("info"), "--rerun")).stdout == plain
    actor = rig.actor("--rerun")
    assert actor.do("linear 2") == 0
    rig.machine.use_foreign(10 * GIB)
    assert actor.do("info")[1] > 19 * 1024


@native
def test_a_command_that_skips_beside_foreign_use_gets_a_warning(rig):
    rig.use_foreign_beforehand(8 * GIB)
    result = rig.run(rig.gated(["sh", "-c", "$0 info; exit 77", *rig.program()]))
    assert (result.returncode, "programs outside gpugate use" in result.stderr) == (77, True)


@native
def test_the_figure_stays_within_a_limit(rig):
    assert rig.run(rig.gated(rig.program("info"), "--limit", "4G")).stdout == "0 4096\n"


def test_a_test_that_watches_its_untracked_memory_gets_the_drivers_figures(rig):
    source = """
def test_it():
    before = free()
    torch.load_code(0.5)
    assert before - free() == 0.5
"""
    write_suite(rig, FREE + source)
    assert_passed(rig, run_gated(rig, "-n", "1"), 1)
