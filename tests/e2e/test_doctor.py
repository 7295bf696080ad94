"""gpugate doctor, on machines with one thing wrong each."""

import json
import os
import shutil
import signal

import pytest
from machine import GIB, MIB, Card
from rig import BUILD, GPUGATE, can_use_rocm_smi, proc_files, wait_for

from doctor import doctor, found

pytestmark = pytest.mark.native

WENT_ON = "waited at the gate, and went on when released"


def processes_of(rig):
    marker = f"EMULATED_GPU_SOCKET={rig.machine.socket_path}".encode()
    pids = set()
    for path in proc_files("environ"):
        try:
            pids |= {path.parent.name} if marker in path.read_bytes() else set()
        except OSError:
            continue
    return pids


@pytest.fixture
def copy(tmp_path):
    for folder in ("bin", "lib"):
        shutil.copytree(BUILD / folder, tmp_path / folder, symlinks=True)
    return tmp_path


@pytest.mark.parametrize(
    ("vendor", "versions"),
    [
        ("amd", {"libamdhip64": "7.0.51831"}),
        ("nvidia", {"libcuda": "12.8", "libnvidia-ml": "570.86.15"}),
    ],
)
def test_a_sound_machine_passes_and_is_left_as_it_was(ready, vendor, versions):
    rig = ready(vendor=vendor)
    before = processes_of(rig)
    document = doctor(rig)
    assert document["ok"]
    assert WENT_ON in found(document, "self-test", "ok")
    assert {name: document["libraries"][name]["version"] for name in versions} == versions
    assert rig.card.probes == 1
    assert rig.card.peak < rig.card.context + 32 * MIB
    assert rig.history() == {}
    wait_for(lambda: processes_of(rig) == before, "the doctor's children to end")


def test_a_gate_that_does_not_bind_fails_the_self_test(ready, copy):
    shutil.copy(copy / "lib/libgpugate.so.0", copy / "lib/gpugate/libgpugate-preload.so")
    document = doctor(ready(), program=copy / "bin/gpugate")
    assert "went past the gate without waiting" in found(document, "self-test", "failure")


def test_a_missing_gate_and_another_version_are_found(ready, copy):
    (copy / "lib/gpugate/libgpugate-preload.so").unlink()
    rig, program = ready(), copy / "bin/gpugate"
    version = rig.status()["daemon"]["version"].encode()
    program.write_bytes(program.read_bytes().replace(version, b"9" * len(version)))
    document = doctor(rig, program=program)
    assert "the gate does not load" in found(document, "libraries", "failure")
    assert f"it is version {version.decode()}" in found(document, "daemon", "warning")
    assert "not run" in found(document, "self-test", "warning")


def test_the_self_test_keeps_off_a_card_that_is_full_or_taken(ready):
    rig = ready(Card(), Card())
    rig.actor("--exclusive", env={"ROCR_VISIBLE_DEVICES": "0"}).do("count")
    assert f"0000:13:00.0 {WENT_ON}" in found(doctor(rig), "self-test", "ok")
    rig.holder(22).do("linear 1024")
    document = doctor(rig)
    assert "is full, or an exclusive task has it" in found(document, "self-test", "warning")
    assert [card.probes for card in rig.machine.cards] == [0, 1]


def test_the_json_holds_no_secrets(ready):
    rig = ready()
    rig.actor("--vram", "1G", "--name", "secret-task").do("count")
    text = json.dumps(doctor(rig, env={"API_TOKEN": "secret", "GPUGATE_PROJECT": "secret"}))
    assert "~/config.json" in text
    for private in ("secret", rig.env["HOME"], rig.card.uuid):
        assert private not in text


def test_a_card_that_corrupts_fails_the_self_test(ready):
    assert "read back" in found(doctor(ready(Card(health="corrupting"))), "self-test", "failure")


def test_a_card_that_hangs_fails_the_self_test(ready):
    rig = ready(Card(health="hanging"))
    for seconds in (1, 5, 30):  # on a busy machine, an earlier step may run out first
        document = doctor(rig, f"--timeout={seconds}s")
        if rig.card.probes:
            break
    assert "was held and released, but did not finish" in found(document, "self-test", "failure")


def test_it_works_inside_a_run(ready):
    rig = ready()
    document = doctor(rig, prefix=rig.gated([], "--vram", "2G", "--limit", "2G"))
    assert WENT_ON in found(document, "self-test", "ok")


def test_an_interrupted_self_test_leaves_nothing(ready):
    rig = ready(Card(health="hanging"))
    before = processes_of(rig)
    process = rig.start([GPUGATE, "doctor"])
    wait_for(lambda: rig.card.probes)
    process.terminate()
    result = rig.finish(process)
    assert result.returncode == -signal.SIGTERM
    assert "self-test" not in result.stdout
    assert not list(rig.folder.glob("gpugate-doctor-*"))
    wait_for(lambda: processes_of(rig) == before, "the doctor's children to end")


@pytest.mark.parametrize(
    ("fault", "words"),
    [("abort", "crashed (Aborted). install"), ("hang", "a hung GPU needs a reset")],
)
def test_a_vendors_library_cannot_take_the_doctor_down(make_rig, fault, words):
    rig = make_rig(vendor="nvidia")
    (rig.folder / "nvml-fault").write_text(fault)
    options = ["--timeout", "1s"] if fault == "hang" else []
    assert words in found(doctor(rig, *options), "cards", "failure")


def test_numbering_is_explained(ready):
    rig = ready(Card(ordinal=1), Card(ordinal=0))
    document = doctor(rig, env={"HIP_VISIBLE_DEVICES": "1"})
    assert "sees 0000:13:00.0 as 0, 0000:03:00.0 as 1" in found(document, "numbering", "ok")
    assert "differently from rocm-smi" in found(document, "numbering", "note")
    assert "HIP_VISIBLE_DEVICES=1, it sees 0000:03:00.0 as 0" in found(
        document, "numbering", "note"
    )
    assert [card.probes for card in rig.machine.cards] == [1, 0]

    document = doctor(rig, env={"HIP_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "1"})
    assert "it sees no GPU. set just one of them" in found(document, "numbering", "failure")


def test_a_card_that_cannot_be_read_is_found(ready):
    document = doctor(ready(Card(), Card(total=GIB // 2, gfx_target_version=110003)))
    assert "it is an APU (gfx1103)" in found(document, "cards", "warning")
    assert "0000:13:00.0, which gpugate does not manage" in found(document, "numbering", "warning")


def test_a_bad_config_and_an_absent_daemon_are_explained_in_text(make_rig):
    rig = make_rig(headrom="1G")
    result = rig.gpugate("doctor", env={"GPUGATE_SOCKET": str(rig.folder / "absent")})
    text = " ".join(result.stdout.split())
    assert result.returncode == 1
    assert f'failure config {rig.folder}/config.json: unknown setting "headrom"' in text
    assert "failure daemon no daemon serves you: cannot reach the daemon" in text
    assert "Fix: correct the file" in text


@pytest.mark.skipif(
    os.geteuid() != 0 or not can_use_rocm_smi() or not shutil.which("setpriv"),
    reason="needs root, setpriv and a mount namespace",
)
@pytest.mark.parametrize(
    ("owner", "mode", "fix"),
    [
        ("0:0", "660", None),
        ("1:1", "660", "sudo usermod -aG daemon $USER"),
        ("1:54321", "660", "--group-add 54321"),
        ("1:0", "600", "sudo chmod g+rw /dev/kfd"),
    ],
)
def test_permissions_come_with_their_fix(rig, owner, mode, fix):
    nodes = "/dev/kfd /dev/dri/renderD128"
    script = (
        f"mount -t tmpfs tmpfs /dev; mkdir /dev/dri /dev/shm; mknod /dev/null c 1 3; touch {nodes};"
        f'chown {owner} {nodes}; chmod {mode} {nodes}; exec "$@"'
    )
    powerless = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", "--clear-groups"]
    prefix = [*rig.machine.mount_command(), "sh", "-ec", script, "sh", *powerless]
    # Without the nodes, a real runtime sees no card.
    blind = {"EMULATED_GPU_SOCKET": str(rig.folder / "absent")} if fix else {}
    document = doctor(rig, prefix=prefix, env=blind)
    assert document["cards"][0]["backend"] == "rocm-smi"
    if fix:
        assert fix in found(document, "permissions", "failure")
        assert "renderD128 cannot be opened" in found(document, "permissions", "failure")
    else:
        assert "you may open /dev/kfd" in found(document, "permissions", "ok")
        assert WENT_ON in found(document, "self-test", "ok")
