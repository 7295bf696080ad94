"""What the back ends make of the cards, and the parts of the emulator that other tests rest on."""

import ctypes
import fcntl
import json
import mmap
import os
import signal
import sys
from pathlib import Path

import pytest
from machine import DRIVER_BYTES, GIB, MIB, Card
from rig import BUILD, PATIENCE, ROOT, can_use_rocm_smi, children, wait_for

pytestmark = pytest.mark.native

HARNESS = BUILD / "tests/harness"
UNKNOWN = -1
PROCESSES = 2
CONTEXT = Card().context

needs_namespace = pytest.mark.skipif(
    not can_use_rocm_smi(), reason="needs librocm_smi64 and a mount namespace"
)
AMD_BACKENDS = [pytest.param("rocm-smi", marks=needs_namespace), "sysfs"]
each_backend = pytest.mark.parametrize("backend", [*AMD_BACKENDS, "nvml"])


class Sampler:
    def __init__(self, rig):
        mounted = rig.config.get("backend") in ("rocm-smi", None)
        self.process = rig.start([*(rig.machine.mount_command() * mounted), HARNESS, "read"])
        self.first = json.loads(self.process.stdout.readline())

    def read(self, extras=0):
        self.process.stdin.write(f"{extras}\n".encode())
        return json.loads(self.process.stdout.readline())

    def column(self, name):
        return [card[name] for card in self.first["cards"]]


@pytest.fixture
def rig_for(make_rig):
    def make(backend, *cards, **config):
        rig = make_rig(*cards, vendor="nvidia" if backend == "nvml" else "amd", **config)
        root = str(rig.machine.sysfs) if backend == "sysfs" else None
        rig.configure(backend=backend, sysfs_root=root)
        return rig

    return make


@pytest.mark.parametrize("backend", AMD_BACKENDS)
def test_eight_amd_cards_are_told_apart(rig_for, backend):
    cards = [Card(total=(n + 1) * GIB, ordinal=7 - n, model=f"Model {n}") for n in range(8)]
    cards[1].gfx_target_version, cards[2].gfx_target_version = 110000, 0
    cards[3].has_unique_id = False
    sampler = Sampler(rig_for(backend, *cards))
    assert sampler.column("id") == [card.address for card in cards]
    assert sampler.column("ordinal") == [7, 6, 5, 4, 3, 2, 1, 0]
    assert sampler.column("model") == [card.model for card in cards]
    assert sampler.column("architecture")[:3] == ["gfx90a", "gfx1100", ""]
    assert sampler.column("uuid")[2:4] == [cards[2].uuid, ""]
    assert [total[0] for total in sampler.column("total")] == [card.total for card in cards]
    assert all(sampler.column("amd"))


def test_nvidia_cards_are_numbered_in_pci_order(rig_for):
    sampler = Sampler(rig_for("nvml", Card(address="0000:c1:00.0"), Card(), Card(readable=False)))
    assert sampler.column("id") == ["0000:13:00.0", "0000:c1:00.0"]
    assert sampler.column("ordinal") == [0, 2]
    assert sampler.column("architecture") == ["sm_90"] * 2
    assert not any(sampler.column("amd"))


@pytest.mark.parametrize("backend", AMD_BACKENDS)
def test_each_heap_is_read(rig_for, backend):
    rig = rig_for(backend, Card(visible_total=GIB, gtt_total=3 * GIB))
    sampler = Sampler(rig)
    rig.machine.use_foreign(100 * MIB, heap="visible")
    rig.machine.use_foreign(2 * GIB, heap="gtt")
    [card] = sampler.read()["cards"]
    assert card["total"] == [24 * GIB, GIB, 3 * GIB]
    assert card["used"] == [DRIVER_BYTES + 100 * MIB, 100 * MIB, 2 * GIB]


@each_backend
def test_an_unreadable_card_among_others_is_named(rig_for, backend):
    sampler = Sampler(rig_for(backend, Card(readable=False), Card()))
    assert sampler.column("id") == ["0000:13:00.0"]
    assert sampler.column("ordinal") == [1]
    assert "0000:03:00.0" in sampler.first["trouble"]
    assert '"budgets"' in sampler.first["trouble"]
    assert sampler.first["reading_trouble"] == ""


@each_backend
@pytest.mark.parametrize("readable", [False, True])
def test_a_budget_replaces_a_cards_own_figures(rig_for, backend, readable):
    rig = rig_for(backend, Card(readable=readable), Card(), budgets={"0000:03:00.0": "10G"})
    sampler = Sampler(rig)
    assert sampler.column("budgeted") == [True, False]
    assert [total[0] for total in sampler.column("total")] == [10 * GIB, 24 * GIB]
    assert [used[0] for used in sampler.column("used")] == [UNKNOWN, DRIVER_BYTES]
    assert sampler.first["trouble"] == sampler.first["reading_trouble"] == ""


def test_an_mi300a_is_told_from_an_mi300x(rig_for):
    apu, card = (Card(gfx_target_version=90402, device_id=pci) for pci in (0x74A0, 0x74A1))
    sampler = Sampler(rig_for("sysfs", apu, card))
    assert sampler.column("id") == [card.address]
    assert f"{apu.address}: it is an APU (gfx942)" in sampler.first["trouble"]


@each_backend
def test_use_is_split_by_process_and_card(rig_for, backend):
    rig = rig_for(backend, Card(ordinal=1), Card(ordinal=0))
    first, second = rig.actor(gated=False), rig.actor(gated=False)
    assert first.do("linear 1024") == first.do("hidden 100") == 0
    assert second.do("device 1") == second.do("hidden 0") == second.do("linear 2048") == 0
    first_use = [first.process.pid, 1, CONTEXT + 1124 * MIB]
    second_use = [second.process.pid, 0, CONTEXT + 2 * GIB]
    sampler = Sampler(rig)
    assert sampler.first["processes"] == [second_use, first_use]
    assert sampler.read()["processes"] is None
    second.finish()
    wait_for(lambda: sampler.read(PROCESSES)["processes"] == [first_use])


def test_in_a_container_the_driver_gives_other_pids(rig_for):
    rig = rig_for("sysfs")
    rig.machine.pid_shift = 5_000_000
    actor = rig.actor(gated=False)
    assert actor.do("hidden 0") == 0
    assert Sampler(rig).first["processes"] == [[actor.process.pid + 5_000_000, 0, CONTEXT]]


def test_a_replaced_sampler_is_reaped_and_finds_a_card_that_returns(rig_for):
    rig = rig_for("nvml", Card(), Card())
    sampler = Sampler(rig)
    (rig.folder / "nvml-fault").write_text("abort")
    assert "crashed" in sampler.read()["reading_trouble"]
    rig.machine.set_readable(False, 1)
    wait_for(lambda: "0000:13:00.0" in sampler.read()["reading_trouble"])
    rig.machine.set_readable(True, 1)
    wait_for(lambda: sampler.read()["cards"][1]["used"][0] == DRIVER_BYTES)
    wait_for(lambda: sampler.read() and len(children(sampler.process)) == 1)


@needs_namespace
def test_sysfs_takes_over_from_a_rocm_smi_that_hangs_as_it_starts(rig_for):
    rig = rig_for(None, sampler_deadline="3s")
    link = rig.machine.sysfs / "class/kfd/kfd/topology/nodes/1/io_links/0"
    with (link / "properties").open("w") as file:  # only the library reads it
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGWINCH)  # SIGIO would end this process
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # which makes another's open() wait
        cards = Sampler(rig).first["cards"]
        assert fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "nobody waited"
    assert [(c["used"][0], c["backend"]) for c in cards if c["amd"]] == [(DRIVER_BYTES, "sysfs")]


@needs_namespace
def test_sysfs_takes_over_when_another_program_keeps_rocm_smis_lock(rig_for):
    sampler = Sampler(rig_for(None, sampler_deadline="3s"))
    assert sampler.column("backend")[0] == "rocm-smi"
    path = Path(f"/proc/{sampler.process.pid}/root/dev/shm/rocm_smi_card0")
    if not path.exists():
        pytest.skip("not applicable: this version of the library does without the shared lock")
    with path.open("r+b") as file:
        lock = ctypes.byref(ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0)))
    libc = ctypes.CDLL(None)
    assert libc.pthread_mutex_lock(lock) == 0
    try:
        stuck = sampler.read()
        assert stuck["cards"][0]["used"][0] == UNKNOWN
        assert stuck["reading_trouble"] == "the driver does not answer"
        wait_for(lambda: sampler.read()["cards"][0]["used"][0] == DRIVER_BYTES)
    finally:
        libc.pthread_mutex_unlock(lock)


@needs_namespace
def test_fdinfo_is_read_from_a_live_process(make_rig):
    rig = make_rig(Card(), Card())
    program = [sys.executable, ROOT / "tests/emulator/vulkan.py"]
    steps = ["card 1", "vram 900", "visible 100", "gtt 50", "wait", "visible 200"]
    vulkan = rig.start([*rig.machine.mount_command(), *program, *steps])
    pid = int(vulkan.stdout.readline())
    users = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
    uses = rig.run(["nsenter", "--target", pid, *users, "--mount", HARNESS, "fdinfo", pid])
    assert json.loads(uses.stdout) == {"0000:13:00.0": [1000 * MIB, 100 * MIB, 50 * MIB]}
    assert "VK_ERROR_OUT_OF_DEVICE_MEMORY" in rig.finish(vulkan).stderr


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_an_illegal_access_poisons_one_process(make_rig, vendor):
    rig = make_rig(vendor=vendor)
    faulty, other = rig.actor(gated=False), rig.actor(gated=False)
    assert faulty.do("linear 1") == other.do("linear 1") == 0
    assert [faulty.do(step) for step in ("illegal-access", "free", "linear 1")] == [700] * 3
    assert other.do("free") == 0
    assert rig.card.peak_processes == 2


def test_a_reset_aborts_the_processes_on_that_card(make_rig):
    rig = make_rig(Card(), Card())
    spared, struck = rig.actor(gated=False), rig.actor(gated=False)
    assert spared.do("linear 1") == struck.do("device 1") == struck.do("linear 1") == 0
    rig.machine.reset(1)
    struck.send("free")
    assert struck.process.wait(PATIENCE) == -signal.SIGABRT
    assert "HW Exception by GPU node-2 (Agent handle: 0x0) reason :GPU Hang" in struck.finish()
    assert spared.do("free") == 0


def test_the_actor_fails_as_real_programs_do(make_rig):
    rig = make_rig(Card(), Card())
    result = rig.run(rig.program("count", "device 1", "address", "aperture-violation"))
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "0 2\n0\n0 0000:13:00.0\n")
    assert "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION" in result.stderr
    result = rig.run(rig.program("linear 99999"), env={"ACTOR_EXPLAINS": "1"})
    assert (result.returncode, result.stderr) == (1, "actor: linear: hipErrorOutOfMemory\n")
