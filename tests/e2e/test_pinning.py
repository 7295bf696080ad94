"""The variables by which a task is put on an AMD GPU, and a suite that sets them itself."""

import pytest
from libraries import run_check, write_check, write_installed
from machine import Card
from real_rocm import ROCM, both_hips
from rig import wait_for
from suite import assert_passed, notes, run_bare, run_gated, write_suite

VARIABLES = [f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA")]
# For the tests that start three workers, which would be slow to run on both HIPs.
on_real_hip = pytest.mark.parametrize("vendor", [ROCM])
each_variable = pytest.mark.parametrize("variable", VARIABLES)

# Of the first GPU. The stand-in torch would load the stand-in HIP.
ADDRESS = """
import ctypes, subprocess, sys

def address():
    text = ctypes.create_string_buffer(32)
    assert ctypes.CDLL("libamdhip64.so").hipDeviceGetPCIBusId(text, 32, 0) == 0
    return text.value.decode()
"""


@pytest.fixture
def rig(make_rig, vendor):
    return make_rig(Card(), Card(), Card(), vendor=vendor).start_daemon()


def write_on_each_worker(rig, body, head=""):
    """Three workers, one on each card, run the test once each."""
    source = f"""{ADDRESS}
{head}
@pytest.mark.parametrize("case", range(3))
def test_it(case, monkeypatch):
    meet("begun", 3)
    {body}
"""
    path = write_suite(rig, source)
    path.write_text(path.read_text().replace(", torch\n", "\n"))


def run_on_each_worker(rig):
    assert_passed(rig, run_gated(rig, "-n", "3"), 3)
    return [line for line in notes(rig) if line != "begun"]


@both_hips
def test_rocrs_variable_is_never_set_alone(rig):
    """Ray refuses that, and PyTorch a longer list in HIP's than in ROCr's."""
    body = f"note([address(), *(len(os.environ[n].split(',')) for n in {VARIABLES[:2]})])"
    write_on_each_worker(rig, body)
    assert sorted(run_on_each_worker(rig)) == [str([c.address, 3, 3]) for c in rig.machine.cards]
    command = rig.gated(["printenv", *VARIABLES[:2]], "--vram", "20G")
    rig.holder(20)
    assert rig.run(command).stdout.split() in (["1", "0"], ["2", "0"])


@on_real_hip
@each_variable
@pytest.mark.parametrize("setting", ["os.environ[{!r}] = '1'", "os.environ.setdefault({!r}, '1')"])
def test_a_module_that_names_a_card_and_starts_the_runtime_gets_it(rig, variable, setting):
    head = setting.format(variable) + "\nFIRST = address()"
    write_on_each_worker(rig, f"note([FIRST, *filter(os.environ.get, {VARIABLES})])", head)
    assert run_on_each_worker(rig) == [str([rig.machine.cards[1].address, variable])] * 3


@on_real_hip
@each_variable
def test_a_test_that_names_a_card_gets_it(rig, variable):
    noting = f"note([address(), *filter(os.environ.get, {VARIABLES})])"
    write_on_each_worker(rig, f"monkeypatch.setenv('{variable}', '2'); {noting}")
    assert run_on_each_worker(rig) == [str([rig.machine.cards[2].address, variable])] * 3


@on_real_hip
@pytest.mark.parametrize(
    ("steps", "card"),
    [
        ("os.environ.setdefault(HIP, '1')", 1),
        ("os.environ[HIP] = '0,1,2'", 0),
        ("os.environ[HIP] = '0'; os.environ[ROCR] = '1,0,2'", 1),
        ("mock.patch.dict(os.environ)(lambda: 0)(); os.environ[HIP] = '1'", 1),
    ],
    ids=["a default", "gpugate's own value", "two variables", "after a restore"],
)
def test_other_ways_of_naming_a_card(rig, steps, card):
    head = f"from unittest import mock\nROCR, HIP, _ = {VARIABLES}"
    write_on_each_worker(rig, f"{steps}; note(address())", head)
    assert run_on_each_worker(rig) == [rig.machine.cards[card].address] * 3


@on_real_hip
@each_variable
def test_a_choice_that_is_undone_leaves_the_worker_on_its_card(rig, variable):
    write_on_each_worker(
        rig, f"monkeypatch.setenv('{variable}', '2'); monkeypatch.undo(); note(address())"
    )
    assert sorted(run_on_each_worker(rig)) == [card.address for card in rig.machine.cards]


@on_real_hip
@each_variable
def test_a_tests_child_that_names_a_card_gets_it(rig, variable):
    script = f"env | grep _VISIBLE_DEVICES; {rig.program()[0]} address"
    run = f"subprocess.check_output({script!r}, shell=True, env=os.environ | {{'{variable}': '1'}})"
    write_on_each_worker(rig, f"address(); note({run}.decode().split())")
    expected = str([f"{variable}=1", "0", rig.machine.cards[1].address])
    assert run_on_each_worker(rig) == [expected] * 3


@on_real_hip
def test_a_suites_numbers_count_within_the_callers_set_as_they_do_bare(rig):
    rig.env["ROCR_VISIBLE_DEVICES"] = "2,1"
    write_on_each_worker(rig, "monkeypatch.setenv('HIP_VISIBLE_DEVICES', '0'); note(address())")
    assert "3 passed" in run_bare(rig, "-n", "3").stdout
    assert run_on_each_worker(rig) == [rig.machine.cards[2].address] * 3


@pytest.mark.native
@both_hips
def test_an_empty_cuda_variable_still_hides_every_gpu(rig):
    rig.env["CUDA_VISIBLE_DEVICES"] = ""
    count = rig.program("count")
    assert rig.run(count).stdout == rig.run(rig.gated(count, "--vram", "1G")).stdout == "0 0\n"


@pytest.mark.parametrize("vendor", ["amd"])
def test_placed_workers_still_share_their_imports(rig):
    write_installed(rig, shared="os.environ.get('HOME')")
    write_check(rig, "assert differs(os.environ['ROCR_VISIBLE_DEVICES'])", "import shared")
    assert run_check(rig).imports["shared"] == 1


def address_in(rig, assignment, *options):
    command = rig.gated(["env", assignment, *rig.program("address")], *options)
    return rig.run(command).stdout.split()[-1]


@pytest.mark.native
@both_hips
@each_variable
def test_a_placed_command_that_names_another_card_gets_it(rig, variable):
    assert address_in(rig, f"{variable}=2", "--vram", "1G") == rig.machine.cards[2].address


@pytest.mark.native
@both_hips
@pytest.mark.parametrize("variable", VARIABLES[1:])
def test_a_task_with_gpus_of_its_own_numbers_them_from_0(rig, variable):
    holder = rig.actor("--vram", "20G", env={"ROCR_VISIBLE_DEVICES": "0"})
    assert holder.do("linear 1") == 0
    for number in 0, 1:
        found = address_in(rig, f"{variable}={number}", "--gpus", "2", "--vram", "20G")
        assert found == rig.machine.cards[1 + number].address


@pytest.mark.native
@both_hips
def test_a_placement_inside_another_stays_in_it(rig):
    holder = rig.actor("--vram", "20G", env={"ROCR_VISIBLE_DEVICES": "0"})
    assert holder.do("linear 1") == 0
    inner = rig.gated(
        ["sh", "-c", "echo $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES"], "--vram", "1G"
    )
    result = rig.run(rig.gated(inner, "--gpus", "2", "--vram", "20G"))
    assert result.stdout.split() in (["1,2", "0,1"], ["1", "0"], ["2", "0"])


@pytest.mark.rocm
@pytest.mark.parametrize("has_unique_id", [True, False])
def test_with_no_probe_a_card_that_the_container_lacks_is_not_counted(make_rig, has_unique_id):
    cards = [Card(has_unique_id=has_unique_id, has_render_node=n != 0) for n in range(3)]
    rig = make_rig(*cards, vendor="rocm").start_daemon()
    no_probe = {"ROCM_PATH": str(rig.work)}
    rig.write("empty.c", "")
    assert rig.run(["cc", "-shared", "empty.c", "-o", "libamdhip64.so"]).returncode == 0
    (rig.work / "lib").symlink_to(".")
    actors = [rig.actor("--vram", "14G", env=no_probe) for _ in range(2)]
    for actor in actors:
        assert actor.do("linear 14000") == 0
    reserved = [m["gpu"] for lane in rig.status()["lanes"] for m in lane["memory"]]
    assert sorted(reserved) == [card.address for card in cards[1:]]
    third = rig.actor("--vram", "14G", env=no_probe)
    wait_for(lambda: rig.waiting() == 1)
    actors[0].finish()
    assert third.do("linear 14000") == 0
