"""Each allocator, reached in each way, on the stand-in runtimes and on AMD's own HIP."""

import pytest
from machine import GIB, Card
from real_rocm import OUT_OF_MEMORY, ROCM, both_hips
from rig import wait_for

pytestmark = pytest.mark.native

COMMON = ["linear", "element-pitch", "array", "array-3d", "async", "from-pool", "virtual"]
ALLOCATORS = {
    "nvidia": [*COMMON, "mipmap"],
    "rocm": [*COMMON, "with-flags", "pitch", "3d", "channel-array", "channel-array-3d"],
}
BINDINGS = {
    "linked": {"name": "actor"},
    "dlsym": {"name": "actor-unlinked", "env": {"ACTOR_BINDING": "dlsym"}},
    "lookup": {"name": "actor-unlinked", "env": {"ACTOR_BINDING": "lookup"}},
}
both_vendors = pytest.mark.parametrize("vendor", [ROCM, "nvidia"])


@both_vendors
@pytest.mark.parametrize("binding", BINDINGS)
def test_every_allocator_fails_bare_and_waits_at_the_gate(make_rig, vendor, binding):
    rig = make_rig(Card(8 * GIB), vendor=vendor).start_daemon()
    for allocator in ALLOCATORS[vendor]:
        step = f"{allocator} 3072"
        holder = rig.holder(5)
        bare = rig.actor(gated=False, **BINDINGS[binding])
        refusals = rig.card.refusals
        goes_to_host = vendor == "rocm" and "array" in allocator
        assert bare.do(step) == (0 if goes_to_host else OUT_OF_MEMORY), allocator
        assert rig.card.refusals > refusals
        bare.finish()
        refusals = rig.card.refusals

        actor = rig.actor(**BINDINGS[binding])
        actor.queue(step)
        holder.finish()
        assert actor.answer() == 0, allocator
        wait_for(lambda: rig.held_gib() == 3, f"{allocator} to be charged")
        assert actor.do("free") == 0
        wait_for(lambda: rig.held_gib() == 0, f"{allocator} to be released")
        assert rig.card.refusals == refusals
        actor.finish()


@pytest.mark.parametrize("version", [50221153, 50731921, 60342134, 70051831])
def test_virtual_memory_is_charged_to_its_card_in_each_hip_layout(make_rig, version):
    rig = make_rig(Card(), Card(address="0000:43:00.0")).start_daemon()
    actor = rig.actor(env={"EMULATED_HIP_VERSION": str(version)})
    assert [actor.do("device 1"), actor.do("virtual 4096")] == [0, 0]
    wait_for(lambda: rig.held_gib() == 4)
    [share] = rig.status()["lanes"][0]["memory"]
    assert share["gpu"] == "0000:43:00.0"


@both_vendors
def test_virtual_memory_lasts_until_its_last_reference(make_rig, vendor):
    rig = make_rig(vendor=vendor).start_daemon()
    actor = rig.actor()
    assert [actor.do(step) for step in ("virtual 4096", "retain", "free")] == [0, 0, 0]
    wait_for(lambda: rig.held_gib() == 2)
    assert actor.do("free") == 0
    wait_for(lambda: rig.held_gib() == 0)


@both_vendors
def test_a_pool_is_charged_until_trimmed_and_is_trimmed_before_a_wait(make_rig, vendor):
    rig = make_rig(vendor=vendor).start_daemon()
    rig.holder(10)
    actor = rig.actor()
    assert [actor.do(step) for step in ("hoard", "async 8192", "free")] == [0, 0, 0]
    if vendor == "rocm" and rig.card.used < 18 * GIB:
        pytest.skip("not applicable: this HIP gives the block back as it synchronizes")
    wait_for(lambda: rig.held_gib() == 18)
    assert actor.do("linear 9216") == 0
    wait_for(lambda: rig.held_gib() == 19)


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_a_context_waits_for_its_turn(make_rig, vendor):
    rig = make_rig(Card(context=GIB), vendor=vendor, context_size="1G").start_daemon()
    holder = rig.holder(22.25)
    assert rig.actor(gated=False).do("hidden 0") == OUT_OF_MEMORY
    actor = rig.actor()
    actor.queue("info")
    holder.finish()
    assert actor.answer()[0] == 0


@pytest.mark.parametrize(
    ("vendor", "opening", "closing"),
    [
        pytest.param("rocm", "linear 1", "reset", marks=pytest.mark.rocm),
        ("nvidia", "hidden 0", "reset"),
        ("nvidia", "create-context 2", "destroy-context"),
        ("nvidia", "create-context 4", "destroy-context"),
    ],
)
def test_ending_a_context_releases_all_its_memory(make_rig, vendor, opening, closing):
    rig = make_rig(vendor=vendor).start_daemon()
    actor = rig.actor(**BINDINGS["lookup"])
    assert [actor.do(opening), actor.do("linear 4096")] == [0, 0]
    wait_for(lambda: rig.held_gib() == 4)
    assert actor.do(closing) == 0
    wait_for(lambda: rig.status()["lanes"][0]["memory"] == [])


@both_vendors
def test_allocating_during_a_capture_leaves_the_graph_whole(make_rig, vendor):
    rig = make_rig(vendor=vendor).start_daemon()
    holder = rig.holder(14)
    actor = rig.actor()
    assert [actor.do(s) for s in ("async 64", "begin-capture", "async 1024")] == [0, 0, 0]
    actor.queue("linear 12288")
    holder.finish()
    assert [actor.answer(), actor.do("free"), actor.do("end-capture")] == [0, 0, 0]
    if vendor == "nvidia":  # the stand-in does notice a forbidden call: this free synchronizes
        assert actor.do("begin-capture") == 0
        assert actor.do("free") != 0
        assert actor.do("end-capture") != 0


@both_hips
def test_a_refusal_by_the_driver_is_retried_and_leaves_no_error_behind(make_rig, vendor):
    """Inside its reservation a program asks nobody, so here the driver is the first to say no."""
    rig = make_rig(vendor=vendor).start_daemon()
    actor = rig.actor("--vram", "12G")
    assert actor.do("linear 1") == 0
    holder = rig.holder(1)
    rig.machine.use_foreign(13 * GIB)
    actor.queue("linear 11000")
    assert rig.card.refusals > 0
    rig.machine.use_foreign(-13 * GIB)
    holder.finish()
    assert [actor.answer(), actor.do("last-error")] == [0, 0]


@both_hips
def test_a_refusal_by_the_gate_is_hips_last_error(make_rig, vendor):
    rig = make_rig(vendor=vendor).start_daemon()
    rig.holder(14)
    actor = rig.actor("--max-wait", "100ms")
    assert [actor.do("linear 12288"), actor.do("last-error")] == [OUT_OF_MEMORY, OUT_OF_MEMORY]


@both_vendors
def test_a_pool_is_trimmed_before_it_counts_against_a_limit(make_rig, vendor):
    rig = make_rig(vendor=vendor).start_daemon()
    actor = rig.actor("--limit", "4G")
    assert [actor.do(step) for step in ("hoard", "async 3072", "free", "linear 3072")] == [0] * 4
    assert actor.do("linear 3072") == OUT_OF_MEMORY


def test_allocations_inside_a_grant_need_no_daemon(rig):
    actor = rig.actor("--vram", "8G")
    assert actor.do("linear 1") == 0
    with rig.daemon_stopped():
        assert [actor.do(s) for s in ("linear 4096", "free", "linear 2", "linear 6000")] == [0] * 4
