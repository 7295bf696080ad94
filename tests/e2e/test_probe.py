"""The probe, by itself and as the daemon's checkup runs it."""

import ctypes.util
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from machine import GIB, MIB, Card
from rig import BUILD, GPUGATE, PATIENCE, wait_for

HARNESS = BUILD / "tests/harness"
HEALTHY, FAILED, INCONCLUSIVE = 0, 1, 3
FIRST, SECOND, THIRD = "0000:03:00.0", "0000:13:00.0", "0000:c3:00.0"
NEVER_MS = 1000 * PATIENCE

native = pytest.mark.native
each_vendor = pytest.mark.parametrize("vendor", ["amd", "nvidia"])
without_a_gpu = pytest.mark.skipif(
    any(map(os.path.exists, ["/dev/kfd", "/dev/nvidiactl"])),
    reason="not applicable: this machine has a GPU",
)


def probe(rig, *arguments, **env):
    return rig.run([GPUGATE, "probe", *arguments], env=env)


def reversed_cards():
    return Card(ordinal=2), Card(ordinal=1), Card(ordinal=0, address=THIRD)


@native
@without_a_gpu
@pytest.mark.parametrize(
    ("vendor", "variables", "expected"),
    [
        ("amd", {}, [THIRD, SECOND, FIRST]),
        ("amd", {"ROCR": "2,GPU-00000000000000a2"}, [FIRST, THIRD]),
        ("amd", {"ROCR": "2,1", "HIP": "1", "CUDA": "0"}, [SECOND]),
        ("amd", {"HIP": "", "CUDA": "2,9,0"}, [FIRST]),
        ("amd", {"ROCR": ""}, []),
        ("amd", {"HIP": "-1"}, []),
        ("nvidia", {"ROCR": "1"}, [THIRD, SECOND, FIRST]),
        ("nvidia", {"CUDA": "2,0"}, [FIRST, THIRD]),
        ("nvidia", {"CUDA": ""}, []),
    ],
)
def test_the_list_is_what_the_callers_runtime_sees(make_rig, vendor, variables, expected):
    rig = make_rig(*reversed_cards(), vendor=vendor)
    result = probe(rig, "--list", **{f"{k}_VISIBLE_DEVICES": v for k, v in variables.items()})
    assert (result.returncode, result.stdout.split()) == (0, expected)
    assert not any(card.peak_processes for card in rig.machine.cards)


@native
@each_vendor
@pytest.mark.parametrize(
    ("health", "status", "cause"),
    [("healthy", HEALTHY, ""), ("corrupting", FAILED, "read back"), ("failing", FAILED, "(719)")],
)
def test_the_named_card_is_checked_whatever_is_visible(make_rig, vendor, health, status, cause):
    rig = make_rig(*reversed_cards(), vendor=vendor)
    rig.machine.cards[2].health = health
    result = probe(rig, THIRD.upper(), ROCR_VISIBLE_DEVICES="1", CUDA_VISIBLE_DEVICES="-1")
    assert result.returncode == status
    assert cause in result.stderr
    assert [card.probes for card in rig.machine.cards] == [0, 0, 1]


@native
@each_vendor
def test_a_full_card_is_not_a_sick_one(make_rig, vendor):
    rig = make_rig(Card(total=100 * MIB), vendor=vendor)
    result = probe(rig, FIRST)
    assert result.returncode == INCONCLUSIVE
    assert "outofmemory" in result.stderr.lower().replace("_", "")


@native
def test_a_card_that_the_runtime_has_lost_fails(make_rig):
    result = probe(make_rig(), SECOND)
    assert result.returncode == FAILED
    assert f"sees other GPUs, but not {SECOND}" in result.stderr


@native
@pytest.mark.skipif(os.path.exists("/opt/rocm"), reason="not applicable: ROCm is installed")
def test_with_no_runtime_nothing_is_known(make_rig):
    rig = make_rig()
    for name in ["libcuda.so.1", *(f"libamdhip64.so{end}" for end in ("", ".5", ".6", ".7"))]:
        rig.write(name, "")  # the loader gives up at these, whatever is installed
    listing, check = (probe(rig, what, LD_LIBRARY_PATH=str(rig.work)) for what in ("--list", FIRST))
    assert (listing.returncode, listing.stdout, check.returncode) == (1, "", INCONCLUSIVE)
    assert "no GPU runtime loads" in listing.stderr
    assert "no GPU runtime loads" in check.stderr


@without_a_gpu
def test_the_real_runtime_with_no_card(make_rig):
    if not ctypes.util.find_library("amdhip64"):
        pytest.skip("libamdhip64 is not installed")
    rig = make_rig()
    listing = probe(rig, "--runtime", "hip", "--list", LD_LIBRARY_PATH=None)
    assert (listing.returncode, listing.stdout) == (0, "")
    check = probe(rig, "--runtime", "hip", FIRST, LD_LIBRARY_PATH=None)
    assert check.returncode == INCONCLUSIVE
    assert "sees no GPU at all" in check.stderr


@native
@pytest.mark.parametrize(
    "arguments",
    [[], ["--list", FIRST], ["3"], ["0000:03:00"], ["0000:103:00.0"], ["--list", "--runtime=gl"]],
)
def test_bad_arguments_are_no_verdict_on_a_card(make_rig, arguments):
    result = probe(make_rig(), *arguments)
    assert result.returncode == 2
    assert result.stderr.startswith("gpugate: ")


def results_of(rig, process):
    result = rig.finish(process)
    assert result.returncode == 0, result.stderr
    return sorted(map(json.loads, result.stdout.splitlines()))


def probe_pid(rig):
    """Of the probe that has reached the first card."""
    wait_for(lambda: rig.card.probes)
    [pid] = rig.machine.process_use()
    return pid


@native
@each_vendor
def test_cards_are_checked_side_by_side(make_rig, vendor):
    cards = Card(), Card(health="corrupting"), Card(total=100 * MIB, address=THIRD)
    rig = make_rig(*cards, vendor=vendor).start_on_demand()
    healthy, failed, full = results_of(rig, rig.start([HARNESS, "check", NEVER_MS, 1]))
    assert healthy == [FIRST, HEALTHY, ""]
    assert failed[:2] == [SECOND, FAILED]
    assert failed[2].startswith("wrote ")
    assert full[:2] == [THIRD, INCONCLUSIVE]


@native
def test_a_probe_that_hangs_fails_and_is_killed(make_rig):
    rig = make_rig(Card(health="hanging")).start_on_demand()
    results = results_of(rig, rig.start([HARNESS, "check", 300, 2]))
    assert [result[:2] for result in results] == [[FIRST, FAILED]] * 2
    assert "got no answer" in results[0][2]
    wait_for(lambda: rig.card.processes == 0)


@native
def test_a_probe_that_crashes_fails_and_the_next_can_pass(make_rig):
    rig = make_rig(Card(health="hanging")).start_on_demand()
    harness = rig.start([HARNESS, "check", NEVER_MS, 2])
    pid = probe_pid(rig)
    rig.card.health = "healthy"
    os.kill(pid, signal.SIGTERM)
    assert results_of(rig, harness) == [
        [FIRST, HEALTHY, ""],
        [FIRST, FAILED, "the probe crashed (Terminated)"],
    ]


def test_the_probe_inherits_neither_the_gate_nor_descriptors_and_ends_at_shutdown(make_rig):
    rig = make_rig(Card(health="hanging")).start_on_demand()
    gate = BUILD / "lib/gpugate/libgpugate-preload.so"
    with rig.write("inherited", "").open() as inherited:
        harness = rig.start(
            [HARNESS, "abandon"],
            env={"LD_PRELOAD": f"{gate} libanl.so.1"},
            pass_fds=[inherited.fileno()],
        )
    process = Path(f"/proc/{probe_pid(rig)}")
    assert "libgpugate" not in (process / "maps").read_text()
    assert "libanl" in (process / "maps").read_text()
    assert inherited.name not in map(os.readlink, (process / "fd").iterdir())
    assert results_of(rig, harness) == []
    wait_for(lambda: rig.card.processes == 0)


def test_the_stand_in_torch_agrees_with_the_probe_and_the_driver(make_rig):
    rig = make_rig(*reversed_cards())
    script = """if True:
        import torch
        print(*map(torch.cuda.pci_address, range(torch.cuda.device_count())))
        tensor = torch.empty(1, device=2)
        torch.leak(2, device=2)
        torch.load_code(4, device=2)
        print(torch.cuda.memory_reserved(0), torch.cuda.memory_reserved(2))
        torch.illegal_access()
    """
    result = rig.run([sys.executable, "-c", script])
    assert result.stdout.split() == [*probe(rig, "--list").stdout.split(), "0", str(GIB)]
    assert "RuntimeError: HIP error: an illegal memory access was encountered" in result.stderr
    assert rig.card.peak // GIB == 7
