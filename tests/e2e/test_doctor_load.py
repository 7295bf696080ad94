"""gpugate doctor --load."""

import shutil

import pytest
from machine import DRIVER_BYTES, GIB, MIB, Card, partitions
from real_rocm import ROCM
from rig import BUILD, PATIENCE, wait_for

from doctor import doctor, found

pytestmark = [pytest.mark.native, pytest.mark.slow]

LOAD = ["--load", "--timeout", f"{PATIENCE}s"]


def counts(phase):
    return [phase[name] for name in ("served", "refused", "failed")]


@pytest.mark.parametrize("vendor", [ROCM, "nvidia"])
def test_the_crowd_fails_bare_and_passes_gated_beside_other_work(ready, vendor):
    rig = ready(vendor=vendor)
    holder = rig.holder(8)
    wait_for(lambda: rig.vram()["used_bytes"] > 8 * GIB)
    document = doctor(rig, *LOAD)
    load = document["load"]
    assert document["ok"], found(document, "load", "failure")
    assert [counts(load["bare"]), counts(load["gated"])] == [[2, 2, 0], [4, 0, 0]]
    assert 5 * GIB < load["block_bytes"] < 6 * GIB
    assert "2 of 4 processes" in found(document, "load", "ok")
    assert rig.card.peak < rig.card.total - GIB
    holder.finish()
    assert set(rig.history()) == {"actor", "gpugate doctor"}
    wait_for(lambda: rig.card.used == DRIVER_BYTES)


@pytest.mark.rocm
def test_it_works_on_a_partition(ready):
    document = doctor(ready(*partitions(4, 32 * GIB), vendor="rocm"), *LOAD)
    assert {finding["level"] for finding in document["findings"]} == {"ok", "note"}
    assert counts(document["load"]["gated"]) == [4, 0, 0]


def test_it_keeps_off_memory_that_is_reserved(ready):
    rig = ready()
    assert rig.actor("--vram", "12G").do("linear 1") == 0
    document = doctor(rig, *LOAD)
    assert "not run" in found(document, "load", "warning")
    assert (document["load"], rig.card.peak < 2 * GIB) == (None, True)


def test_a_gate_that_does_not_bind_fails_it(ready, tmp_path):
    for folder in ("bin", "lib"):
        shutil.copytree(BUILD / folder, tmp_path / folder, symlinks=True)
    shutil.copy(tmp_path / "lib/libgpugate.so.0", tmp_path / "lib/gpugate/libgpugate-preload.so")
    document = doctor(ready(), *LOAD, program=tmp_path / "bin/gpugate")
    assert "with the gate, only 2 of 4 got their memory" in found(document, "load", "failure")


def test_a_card_that_corrupts_data_fails_it(ready):
    document = doctor(ready(Card(health="corrupting")), *LOAD)
    assert "and read back" in found(document, "load", "failure")
    assert "the card or its driver is at fault" in found(document, "load", "failure")


def test_a_reading_that_misses_the_memory_fails_it(ready):
    rig = ready()
    rig.card.readable = False  # its files stay as they are
    assert "rose by only" in found(doctor(rig, *LOAD), "load", "failure")


def test_a_budget_is_not_exceeded(ready):
    rig = ready(Card(context=16 * MIB), budgets={"0000:03:00.0": "8G"})
    document = doctor(rig, *LOAD)
    assert "has a budget" in found(document, "load", "note")
    assert [counts(document["load"][phase]) for phase in ("bare", "gated")] == [
        [2, 0, 0],
        [4, 0, 0],
    ]


@pytest.mark.parametrize("size", ["50%", "1K", "much"])
def test_the_probe_refuses_a_size_that_it_cannot_hold(rig, size):
    result = rig.gpugate("probe", "--hold", size, rig.card.address)
    assert (result.returncode, "--hold" in result.stderr) == (2, True)
