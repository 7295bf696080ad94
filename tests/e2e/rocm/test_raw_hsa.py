"""Programs that use ROCr with no HIP, as IREE's amdgpu driver does."""

import pytest
from machine import GIB, Card
from real_rocm import HSA_OUT_OF_RESOURCES, build
from rig import ROOT, wait_for

pytestmark = pytest.mark.rocm

BINDINGS = {"linked": "-l:libhsa-runtime64.so.1", "dlsym": "-DBY_DLSYM"}


def hsa_program(rig, binding="linked"):
    return [build(rig, "hsa", ROOT / "tests/programs/hsa_actor.c", BINDINGS[binding])]


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("allocator", ["pool", "region", "virtual"])
def test_each_allocator_fails_bare_and_waits_at_the_gate(make_rig, allocator, binding):
    rig = make_rig(Card(8 * GIB), vendor="rocm").start_daemon()
    program, holder = hsa_program(rig, binding), rig.holder(5)
    assert rig.actor_from(program).do(f"{allocator} 3072") == HSA_OUT_OF_RESOURCES
    refusals = rig.card.refusals

    actor = rig.actor_from(rig.gated(program))
    actor.queue(f"{allocator} 3072")
    holder.finish()
    assert actor.answer() == 0
    wait_for(lambda: rig.held_gib() == 3)
    assert actor.do("free") == 0
    wait_for(lambda: rig.held_gib() == 0)
    assert rig.card.refusals == refusals


def test_memory_is_charged_to_its_gpu_and_host_memory_to_none(make_rig):
    rig = make_rig(Card(), Card(), vendor="rocm").start_daemon()
    actor = rig.actor_from(rig.gated(hsa_program(rig)))
    assert [actor.do(step) for step in ("host 512", "device 1", "pool 2048")] == [0, 0, 0]
    wait_for(lambda: rig.held_gib() == 2)
    assert [share["gpu"] for share in rig.status()["lanes"][0]["memory"]] == ["0000:13:00.0"]


def test_a_runtime_that_is_started_again_may_have_another_first_gpu(make_rig):
    rig = make_rig(Card(), Card(), vendor="rocm").start_daemon()
    actor = rig.actor_from(rig.gated(hsa_program(rig)))
    assert [actor.do(step) for step in ("pool 64", "free", "restart 1", "pool 2048")] == [0] * 4
    wait_for(lambda: rig.held_gib() == 2)
    assert [share["held_bytes"] // GIB for share in rig.status()["lanes"][0]["memory"]] == [0, 2]


def test_a_refusal_has_hsas_own_status(make_rig):
    rig = make_rig(vendor="rocm").start_daemon()
    actor = rig.actor_from(rig.gated(hsa_program(rig), "--limit", "1G"))
    assert [actor.do("pool 2048"), actor.do("pool 512")] == [HSA_OUT_OF_RESOURCES, 0]


def test_a_queue_waits_for_a_context(make_rig):
    rig = make_rig(vendor="rocm").start_daemon()
    holder = rig.holder(22.75)
    actor = rig.actor_from(rig.gated(hsa_program(rig)))
    actor.queue("queue")
    holder.finish()
    assert actor.answer() == 0


@pytest.mark.parametrize("allocator", ["linear", "async", "virtual"])
def test_what_hip_allocates_through_hsa_counts_once(make_rig, allocator):
    rig = make_rig(vendor="rocm").start_daemon()
    actor = rig.actor("--limit", "3G", "--name", "once")
    assert actor.do(f"{allocator} 2048") == 0
    wait_for(lambda: rig.held_gib() == 2)
    actor.finish()
    assert rig.history()["once"]["peak_bytes"] >> 30 == 2
