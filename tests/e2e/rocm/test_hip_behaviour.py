"""Where AMD's HIP behaves in ways of its own, and the gate has to follow."""

import ctypes
from pathlib import Path

import pytest
from machine import GIB, MIB, Card
from real_rocm import OUT_OF_MEMORY, RADEON, RYZEN, build, shell
from rig import ROCM_LIBRARIES, wait_for

pytestmark = pytest.mark.rocm

INVALID_VALUE = 1
QUEUE_BYTES = 150 * MIB  # what the first queue takes, rounded up


@pytest.fixture
def rig(make_rig):
    return make_rig(Card(8 * GIB), vendor="rocm").start_daemon()


def fragment_pool(actor, freed):
    """Leaves 3,000 MiB in the pool, in blocks of 100. HIP would release them if they were idle."""
    assert actor.do("keep_freed_blocks()") == 0
    assert actor.do("first_failure(malloc_async(100) for _ in range(30))") == 0
    assert actor.do(f"keep_stream_busy() or free_async({freed})") == 0
    actor.do("stream_may_go_on.set()")


@pytest.mark.parametrize(("freed", "mib"), [("blocks", 2900), ("blocks[::2]", 1400)])
def test_a_fragmented_pool_stays_within_the_limit(make_rig, freed, mib):
    rig = make_rig(vendor="rocm").start_daemon()
    bare = shell(rig, gated=False)
    fragment_pool(bare, freed)
    assert bare.do(f"malloc_async({mib})") == 0
    if rig.card.peak < 4000 * MIB:
        pytest.skip("not applicable: this HIP joins the freed blocks")
    bare.finish()
    wait_for(lambda: rig.card.used < GIB)
    rig.card.peak = 0

    actor = shell(rig, "--limit", "3500M")
    fragment_pool(actor, freed)
    assert actor.do(f"malloc_async({mib})") == 0
    assert actor.do(f"malloc_async({mib})") == OUT_OF_MEMORY
    assert rig.card.peak < 3500 * MIB + QUEUE_BYTES


def test_a_fragmented_pool_takes_nothing_of_anothers_reservation(make_rig):
    rig = make_rig(vendor="rocm").start_daemon()
    neighbour = rig.actor("--vram", "19G")
    assert neighbour.do("linear 1") == 0
    actor = shell(rig)
    fragment_pool(actor, "blocks")
    assert actor.do("malloc_async(2900)") == 0
    assert [neighbour.do("linear 19400"), rig.card.refusals] == [0, 0]


def test_a_block_that_is_freed_on_a_busy_stream_is_reused_within_the_limit(make_rig):
    rig = make_rig(vendor="rocm").start_daemon()
    actor = shell(rig, "--limit", "4G", "--name", "loop")
    assert actor.do("keep_freed_blocks() or malloc_async(3000) or keep_stream_busy()") == 0
    assert actor.do("free_async(blocks) or malloc_async(3000)") == 0
    assert actor.do("len({block.value for block in blocks})") == 1
    assert actor.do("stream_may_go_on.set() or hip.hipStreamSynchronize(stream)") == 0
    actor.finish()
    assert rig.history()["loop"]["peak_bytes"] < 3500 * MIB


def test_calls_on_an_unmanaged_gpu_go_through_with_one_warning(make_rig):
    ryzen = Card(512 * MIB, gtt_total=16 * GIB, computes_in_gtt=True, **RYZEN)
    rig = make_rig(Card(**RADEON), ryzen, vendor="rocm").start_daemon()
    assert [gpu["id"] for gpu in rig.status()["gpus"]] == [rig.card.address]
    steps = ["device 1", "info", "linear 1", "async 1024", "free", "device 0", "linear 1"]
    result = rig.run(rig.gated(rig.program(*steps)))
    assert result.returncode == 0, result.stdout + result.stderr
    [warning] = [line for line in result.stderr.splitlines() if line.startswith("gpugate")]
    assert f"does not manage GPU {ryzen.address}" in warning


@pytest.mark.parametrize("gated", [False, True], ids=["bare", "gated"])
def test_the_first_kernel_on_a_full_card_crashes_only_without_the_gate(rig, gated):
    actor = shell(rig, gated=gated)
    assert actor.do("malloc(4)") == 0
    rig.machine.use_foreign(rig.card.total - rig.card.used)
    actor.send("fill()")
    actor.finish()
    assert (actor.process.returncode == 0) == gated


def test_a_first_block_that_takes_the_whole_card_loses_nothing_to_the_queue(rig):
    assert shell(rig).do("malloc(8192 - 32) or fill()") == 0


def test_a_queue_that_comes_before_any_allocation_waits_for_a_context(rig):
    holder = rig.holder(6.75)
    actor = shell(rig)
    actor.queue("hip.hipStreamQuery(None)")
    holder.finish()
    assert actor.answer() == 0


def test_a_queue_whose_wait_runs_out_is_left_to_the_driver(rig):
    """HIP would crash on a refusal."""
    rig.holder(6.75)
    actor = shell(rig, "--max-wait", "100ms")
    assert actor.do("hip.hipStreamQuery(None)") == 0
    assert "gave up waiting" in actor.finish()


@pytest.mark.parametrize("call", ["hipFree(c_void_p(8))", "hipFreeAsync(c_void_p(8), stream)"])
def test_a_failed_free_stays_the_last_error(rig, call):
    for gated in False, True:
        actor = shell(rig, gated=gated)
        assert actor.do("keep_freed_blocks() or malloc_async(1)") == 0
        assert [actor.do(f"hip.{call}"), actor.do("hip.hipGetLastError()")] == [INVALID_VALUE] * 2


@pytest.mark.parametrize("function", ["hipHostFree", "hipFreeHost"])
def test_device_memory_that_is_freed_as_host_memory_is_released(rig, function):
    actor = shell(rig)
    assert actor.do("malloc(2048)") == 0
    wait_for(lambda: rig.held_gib() == 2)
    status = actor.do(f"hip.{function}(blocks[0])")
    wait_for(lambda: rig.held_gib() == rig.card.used >> 30 == (2 if status else 0))


@pytest.mark.parametrize(
    "step",
    [
        "first_failure(malloc(1) for _ in range(3000))"
        " or first_failure(map(hip.hipFree, blocks[::2]))",
        "launch_graph_that_allocates(3000)",
    ],
    ids=["small blocks", "graph"],
)
def test_memory_that_the_gate_cannot_count_still_makes_others_wait(rig, step):
    actor = shell(rig)
    assert actor.do(step) == 0
    wait_for(lambda: rig.vram()["used_bytes"] > 3000 * MIB)
    other = rig.actor()
    other.queue("linear 5120")
    actor.finish()
    assert [other.answer(), rig.card.refusals] == [0, 0]


@pytest.mark.parametrize("allocator", ["mipmap", "channel-mipmap"])
def test_what_hip_does_not_support_fails_as_it_does_bare(rig, allocator):
    answers = [rig.actor(gated=gated).do(f"{allocator} 1024") for gated in (False, True)]
    assert answers[0] == answers[1]
    wait_for(lambda: rig.held_gib() == (0 if answers[0] else 1))


def copy_runtime(rig):
    """A HIP and a ROCr of its own, under other names, as in a PyTorch wheel."""
    names = {
        b"libamdhip64.so.": b"libamdhip64_own",
        b"libhsa-runtime64.so.": b"libhsa-runtime64_own",
    }
    for library in "libamdhip64.so", "libhsa-runtime64.so.1":
        path = Path(ROCM_LIBRARIES, library).resolve()
        data, name = path.read_bytes(), ".".join(path.name.split(".")[:3]).encode()
        for old, new in names.items():
            data, name = data.replace(old, new), name.replace(old, new)
        (rig.work / name.decode()).write_bytes(data)
    rig.env["LD_LIBRARY_PATH"] += f":{rig.work}"
    return next(rig.work.glob("libamdhip64_own*"))


@pytest.mark.parametrize("gated", [False, True], ids=["bare", "gated"])
@pytest.mark.parametrize("mode", ["RTLD_GLOBAL", "RTLD_LOCAL"])
def test_each_of_two_copies_of_hip_gets_its_own_calls(make_rig, gated, mode):
    """Each copy has another current GPU, which shows where a call went."""
    rig = make_rig(Card(), Card(), vendor="rocm").start_daemon()
    second = copy_runtime(rig)
    source = """int hipMalloc(void **, unsigned long);
        int allocate(void **out, unsigned long size) { return -hipMalloc(out, size); }"""
    plugin = build(rig, "plugin.so", rig.write("plugin.c", source), "-shared", second)
    actor = shell(rig, gated=gated)
    assert actor.do("hip.hipSetDevice(1) or malloc(1024)") == 0
    assert actor.do(f"load('{second}', {getattr(ctypes, mode)}) or load('{plugin}')") == 0
    assert actor.do(f"malloc(4096, kept['{plugin}'].allocate)") == 0
    assert actor.do(f"malloc(4096, kept['{second}'].hipMalloc)") == 0
    assert actor.do("malloc(1024) or hip.hipFree(blocks[0]) or malloc(1024)") == 0
    assert [card.used >> 30 for card in rig.machine.cards] == [8, 2]
    if gated:
        shares = rig.status()["lanes"][0]["memory"]
        assert [share["held_bytes"] >> 30 for share in shares] == [8, 2]
    assert "gpugate" not in actor.finish()
