"""Partitions and APUs, which the card's VRAM counter does not describe."""

import pytest
from machine import GIB, MIB, Card, partitions
from real_rocm import OUT_OF_MEMORY, RADEON, RYZEN, both_hips
from rig import can_use_rocm_smi, wait_for

pytestmark = pytest.mark.native

STRIX_HALO = {"gfx_target_version": 110501, "device_id": 0x1586}
MI300A = {"gfx_target_version": 90402, "device_id": 0x74A0}
APUS = {
    "a small carve-out": Card(512 * MIB, gtt_total=24 * GIB, computes_in_gtt=True, **STRIX_HALO),
    "a large carve-out": Card(24 * GIB, gtt_total=8 * GIB, **STRIX_HALO),
    "an unused carve-out": Card(64 * GIB, gtt_total=24 * GIB, computes_in_gtt=True, **STRIX_HALO),
    "no carve-out": Card(0, gtt_total=24 * GIB, computes_in_gtt=True, **MI300A),
}


def sizes(rig):
    return {gpu["id"]: gpu["heaps"][0]["total_bytes"] // GIB for gpu in rig.status()["gpus"]}


@both_hips
@pytest.mark.parametrize("backend", [None, "rocm-smi", "sysfs"])
def test_each_partition_has_its_own_size_and_use(make_rig, vendor, backend):
    if not can_use_rocm_smi():
        pytest.skip("needs librocm_smi64 and a mount namespace")
    cards = [*partitions(4, 32 * GIB), Card(address="0000:43:00.0")]
    rig = make_rig(*cards, vendor=vendor)
    rig.configure(
        backend=backend, sysfs_root=str(rig.machine.sysfs) if backend == "sysfs" else None
    )
    rig.start_daemon()
    assert sizes(rig) == {card.address: card.total // GIB for card in cards}
    foreign = rig.actor(gated=False)
    assert [foreign.do("device 1"), foreign.do("linear 3072")] == [0, 0]
    wait_for(lambda: [rig.vram(n)["foreign_bytes"] // GIB for n in range(5)] == [0, 3, 0, 0, 0])
    assert {gpu["model"] for gpu in rig.status()["gpus"]} == {"Emulated Radeon"}


@both_hips
def test_tasks_that_overfill_a_partition_bare_get_one_each(make_rig, vendor):
    rig = make_rig(*partitions(2, 16 * GIB), vendor=vendor).start_daemon()
    bare = [rig.actor(gated=False) for _ in range(2)]
    assert [actor.do("linear 5000") for actor in bare] == [0, OUT_OF_MEMORY]
    for actor in bare:
        actor.finish()

    holders = [rig.holder(5), rig.holder(5)]
    assert [card.used // GIB for card in rig.machine.cards] == [5, 5]
    third = rig.actor("--vram", "5G")
    wait_for(lambda: rig.waiting() == 1)
    holders[1].finish()
    assert third.do("linear 5120") == 0
    refused = rig.run(rig.gated(["true"], "--vram", "12G"))
    assert "can never fit" in refused.stderr and "which has 8.0 GiB" in refused.stderr


def test_memory_that_a_partition_is_still_releasing_is_waited_for(make_rig):
    """KFD forgets a process before its memory is free, so the driver refuses what is granted."""
    cards = partitions(2, 16 * GIB)
    cards[0].free_lag = 0.05
    rig = make_rig(*cards).start_daemon()
    with rig.machine.frees_held_back():
        assert rig.run(rig.gated(rig.program("linear 6000"))).returncode == 0
        second = rig.start(rig.gated(rig.program("linear 6000")))
        wait_for(lambda: rig.card.refusals)
    assert rig.finish(second).returncode == 0


@both_hips
@pytest.mark.parametrize("kind", APUS)
def test_an_apu_needs_no_budget(make_rig, vendor, kind):
    rig = make_rig(Card(**vars(APUS[kind])), vendor=vendor).start_daemon()
    assert (sizes(rig), rig.status()["trouble"]) == ({rig.card.address: 24}, "")
    foreign = rig.actor(gated=False)
    assert foreign.do("linear 14336") == 0
    assert rig.actor(gated=False).do("linear 12288") == OUT_OF_MEMORY
    wait_for(lambda: rig.vram()["foreign_bytes"] >= 14 * GIB)
    foreign.finish()
    wait_for(lambda: rig.vram()["foreign_bytes"] < 2 * GIB)

    holder, actor, refusals = rig.holder(14), rig.actor(), rig.card.refusals
    actor.queue("linear 12288")
    holder.finish()
    assert [actor.answer(), rig.card.refusals] == [0, refusals]


def test_graphics_on_an_apu_count_as_foreign_use(make_rig):
    rig = make_rig(Card(**vars(APUS["a small carve-out"]))).start_daemon()
    rig.machine.use_foreign(5 * GIB, heap="gtt")
    wait_for(lambda: rig.vram()["foreign_bytes"] == 5 * GIB)


@pytest.mark.parametrize("kind", [STRIX_HALO, MI300A])
def test_an_apu_with_no_figure_says_what_to_set(make_rig, kind):
    rig = make_rig(Card(512 * MIB, kfd_gives_size=False, **kind)).start_on_demand()
    result = rig.run(rig.gated(["true"]))
    assert result.returncode == 125
    assert '"budgets": {"0000:03:00.0": "16G"}' in result.stderr
    wait_for(lambda: not (rig.folder / "state/gpugate.sock").exists(), "the daemon to end")
    rig.configure(budgets={rig.card.address: "6G"})
    assert sizes(rig) == {rig.card.address: 6}


@pytest.mark.parametrize("readable", [True, False])
def test_an_apu_beside_a_card_is_used_only_with_a_budget(make_rig, readable):
    apu = Card(512 * MIB, gtt_total=32 * GIB, computes_in_gtt=True, **RYZEN)
    rig = make_rig(apu, Card(readable=readable, **RADEON)).start_daemon()
    assert list(sizes(rig)) == ["0000:13:00.0"] if readable else rig.gpugate("status").returncode
    assert "it is an APU (gfx1036) beside a discrete GPU" in rig.gpugate("status").stdout
    rig.stop_daemon()
    rig.configure(budgets={apu.address: "6G"})
    assert sizes(rig.start_daemon())[apu.address] == 6
