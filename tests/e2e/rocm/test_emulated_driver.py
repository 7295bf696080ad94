"""AMD's own runtime works on the emulated kernel driver."""

import json

import pytest
from machine import DRIVER_BYTES, GIB, Card, partitions
from real_rocm import OUT_OF_MEMORY, shell
from rig import wait_for

pytestmark = pytest.mark.rocm


def test_memory_is_finite_and_comes_back(make_rig):
    rig = make_rig(Card(8 * GIB), vendor="rocm")
    actor = rig.actor(gated=False)
    assert [actor.do("linear 5120"), actor.do("linear 5120")] == [0, OUT_OF_MEMORY]
    assert rig.card.used == DRIVER_BYTES + 5 * GIB
    assert [actor.do("free"), actor.do("linear 7168")] == [0, 0]
    actor.finish()
    wait_for(lambda: rig.card.used == DRIVER_BYTES)


def test_each_partition_is_a_gpu_with_its_share(make_rig):
    actor = make_rig(*partitions(4, 32 * GIB), vendor="rocm").actor(gated=False)
    assert [actor.do("count"), actor.do("device 2")] == [(0, 4), 0]
    assert actor.do("address") == (0, "0000:03:00.2")
    assert [actor.do("linear 9216"), actor.do("linear 7168")] == [OUT_OF_MEMORY, 0]


@pytest.mark.parametrize("target", [90010, 90402, 110000])
def test_the_doctor_passes_whole(make_rig, target):
    """Its self-test writes to the card and reads the data back."""
    rig = make_rig(Card(gfx_target_version=target), vendor="rocm").start_daemon()
    result = rig.gpugate("doctor", "--json")
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == 0
    assert {finding["level"] for finding in findings} <= {"ok", "note"}
    assert "self-test" in {finding["check"] for finding in findings}


@pytest.mark.parametrize("mib", [0.001, 1, 70])
def test_copies_move_data(make_rig, mib):
    actor = shell(make_rig(vendor="rocm"), gated=False)
    assert [actor.do("malloc(128) or malloc(128)"), actor.do(f"round_trip({mib})")] == [0, 1]
