"""Several cards: which one a task gets, and which one it is charged for."""

import collections
import json
import re

import pytest
from jobs import results, run_jobs, states, submit
from machine import GIB, MIB, Card
from rig import GPUGATE, wait_for
from suite import assert_passed, notes, pytest_command, reruns, run_bare, run_gated, write_suite

native = pytest.mark.native


def addresses(rig):
    return [card.address for card in rig.machine.cards]


def held_by_card(rig):
    held = collections.Counter()
    for lane in rig.status()["lanes"]:
        for share in lane["memory"]:
            held[addresses(rig).index(share["gpu"])] += share["held_bytes"] >> 30
    return +held


def where(rig, actor):
    """The place in the machine of its first card, and how many it sees."""
    return addresses(rig).index(actor.do("address")[1].lower()), actor.do("count")[1]


def without_runtime(rig):
    """The probe then finds no runtime that sees a card, as where only a framework has one."""
    libraries = rig.env.pop("LD_LIBRARY_PATH")
    return ["env", f"LD_LIBRARY_PATH={libraries}"]


@native
@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_d1_cards_that_the_runtime_numbers_backwards(make_rig, vendor):
    rig = make_rig(Card(total=8 * GIB, ordinal=1), Card(ordinal=0), vendor=vendor).start_daemon()
    plain = rig.actor()
    assert plain.do("linear 10240") == 0
    wait_for(lambda: held_by_card(rig) == {1: 10})
    small = rig.actor("--vram", "6G")
    assert where(rig, small) == (0, 1)
    assert small.do("linear 5120") == 0
    wait_for(lambda: held_by_card(rig) == {0: 5, 1: 10})
    plain.finish()
    assert where(rig, rig.actor("--vram", "10G")) == (1, 1)


@native
@pytest.mark.parametrize("has_unique_id", [True, False])
def test_the_numbering_is_inferred_where_no_probe_can_run(make_rig, has_unique_id):
    cards = [
        Card(total=size * GIB, ordinal=2 - i, has_unique_id=has_unique_id)
        for i, size in enumerate((24, 8, 8))
    ]
    rig = make_rig(*cards).start_daemon()
    command = [
        *without_runtime(rig),
        "sh",
        "-c",
        'echo $ROCR_VISIBLE_DEVICES $DRI_PRIME; exec "$0" address',
        *rig.program(),
    ]
    pinned = cards[0].uuid if has_unique_id else "2"
    assert (
        rig.run(rig.gated(command, "--vram", "20G")).stdout
        == f"{pinned} pci-0000_03_00_0\n0 {cards[0].address}\n"
    )


@native
@pytest.mark.parametrize(
    "env",
    [
        {"ROCR_VISIBLE_DEVICES": "3,1"},
        {"HIP_VISIBLE_DEVICES": "3,1"},
        {"CUDA_VISIBLE_DEVICES": "1,3"},
        {"ROCR_VISIBLE_DEVICES": "3,2,1", "HIP_VISIBLE_DEVICES": "0,2"},
    ],
    ids=str,
)
def test_d2_it_stays_inside_the_callers_set(make_rig, env):
    rig = make_rig(*(Card() for _ in range(4))).start_daemon()
    first = rig.actor("--vram", "14G", env=env)
    places = [where(rig, first), where(rig, rig.actor("--vram", "14G", env=env))]
    assert sorted(places) == [(1, 1), (3, 1)]
    third = rig.actor("--vram", "14G", env=env)
    wait_for(lambda: rig.waiting() == 1)
    first.finish()
    assert where(rig, third) == places[0]


def test_d2_a_conftest_that_picks_its_own_card_gets_it(make_rig):
    rig = make_rig(Card(), Card(), Card()).start_daemon()
    rig.write(
        "conftest.py",
        "import os\nif 'PYTEST_XDIST_WORKER' in os.environ:\n"
        "    os.environ['HIP_VISIBLE_DEVICES'] = '2'",
    )
    source = """
        @pytest.mark.parametrize("case", range(6))
        def test_it(case):
            memory = torch.empty(10)
            note(torch.cuda.pci_address())
            time.sleep(0.2)
    """
    write_suite(rig, source)
    assert_passed(rig, run_gated(rig, "-n", "3"), 6)
    assert set(notes(rig)) == {addresses(rig)[2]}


@native
def test_d3_a_tool_that_names_its_card_runs_unchanged(make_rig):
    rig = make_rig(*(Card() for _ in range(8))).start_daemon()
    env = {"ROCR_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}
    tool = rig.actor(env=env)
    assert (tool.do("device 4"), tool.do("linear 2048")) == (0, 0)
    wait_for(lambda: held_by_card(rig) == {4: 2})
    tool.finish()
    steps = rig.program("device 4", "linear 1", "address")
    run_jobs(
        rig, {"name": "own", "run": steps, "env": env}, {"name": "all", "run": steps, "gpus": "all"}
    )
    assert rig.gpugate("logs").stdout.count(addresses(rig)[4]) == 2


@native
def test_d4_an_integrated_gpu_gets_no_work(make_rig):
    rig = make_rig(Card(total=512 * MIB, context=64 * MIB), Card(), cpu_slots=8).start_daemon()
    job = {"run": rig.program("linear 100", "sleep 100")}
    declared = ({"name": f"declared {i}", "vram": "200M", **job} for i in range(4))
    assert run_jobs(rig, *declared, *({"name": f"j{i}", **job} for i in range(8))).returncode == 0
    assert rig.machine.cards[0].peak_processes == 0


@native
def test_d5_a_card_that_cannot_be_read_is_refused_or_budgeted(make_rig):
    rig = make_rig(Card(readable=False)).start_daemon()
    refused = rig.run(rig.gated(rig.program("linear 1")))
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "budgets" in refused.stderr
    rig.stop_daemon()
    rig.configure(budgets={rig.card.address: "10G"})
    holder = rig.start_daemon().holder(6)
    waiter = rig.actor()
    waiter.queue("linear 6144")
    holder.finish()
    assert waiter.answer() == 0


@native
def test_the_only_usable_card_is_pinned_beside_a_refused_one(make_rig):
    rig = make_rig(Card(readable=False), Card()).start_daemon()
    assert where(rig, rig.actor("--vram", "2G")) == (1, 1)


@native
def test_an_inner_placement_replaces_gpugates_own_vulkan_pin_but_not_the_users(make_rig):
    rig = make_rig(Card(total=8 * GIB), Card(), Card(total=4 * GIB)).start_daemon()
    inner = rig.gated(["printenv", "DRI_PRIME"], "--vram", "14G")
    command = rig.gated(inner, "--gpus", "2")
    assert rig.run(command).stdout == "pci-0000_13_00_0\n"
    assert rig.run(command, env={"DRI_PRIME": "1"}).stdout == "1\n"
    assert rig.run(rig.gated(["printenv", "DRI_PRIME"], "--gpus", "all")).stdout == ""


def test_work_leaves_a_card_that_stays_full_for_one_with_room(make_rig):
    rig = make_rig(Card(), Card(), cpu_slots=4).start_daemon()
    full = rig.machine.cards[where(rig, rig.holder(21))[0]]
    source = """
        @pytest.mark.parametrize("case", range(3))
        def test_it(case):
            meet("begun", 3)
            memory = torch.empty(4)
    """
    write_suite(rig, source)
    assert_passed(rig, rig.run(rig.gated(pytest_command("-n", "3"), "--max-wait=10s")), 3)
    assert full.peak_processes > 1


@native
def test_a_job_that_has_left_a_card_keeps_no_other_from_it(make_rig):
    rig = make_rig(Card(), Card(), cpu_slots=4).start_daemon()
    for index, gib in enumerate((6, 1, 1)):  # so that the fuller card has fewer tasks
        rig.actor("--vram", f"{gib}G", env={"ROCR_VISIBLE_DEVICES": str(min(index, 1))}).do("count")
    run_jobs(rig, {"name": "large", "run": rig.program("linear 19000"), "max_wait": "6s"})
    assert (results(rig)["large"]["state"], results(rig)["large"]["reruns"]) == ("passed", 1)
    run_jobs(rig, {"name": "small", "run": rig.program("address")})
    assert rig.card.address in rig.gpugate("logs").stdout


@native
def test_d6_two_cards_are_granted_together_and_not_starved(make_rig):
    rig = make_rig(Card(), Card(), Card(total=8 * GIB)).start_daemon()
    holder = rig.holder(14)
    pair = rig.actor("--gpus", "2", "--vram", "14G")
    wait_for(lambda: any(lane["waited_ms"] > 5100 for lane in rig.status()["lanes"]))
    assert sum(gpu["heaps"][0]["granted_bytes"] for gpu in rig.status()["gpus"]) < 16 * GIB
    later = rig.actor("--vram", "12G")
    wait_for(lambda: rig.waiting() == 2)
    holder.finish()
    assert pair.do("count") == (0, 2)
    assert rig.waiting() == 1
    pair.finish()
    assert later.do("count") == (0, 1)
    refused = rig.gpugate("run", "--gpus", "4", "true")
    assert (refused.returncode, refused.stderr) == (
        125,
        "gpugate: 4 GPUs are wanted, but only 3 are visible\n",
    )


TWO_GPU_SUITE = """
    @pytest.mark.parametrize("case", range(12))
    def test_one(case):
        memory = torch.empty(10)
        note(torch.cuda.pci_address())
        time.sleep(0.2)

    def use_both():
        if torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        memory = [torch.empty(14, device=device) for device in (0, 1)]

    def test_unmarked():
        use_both()

    @pytest.mark.gpugate(gpus=2, vram="15G")
    def test_marked():
        use_both()
"""


@pytest.mark.slow
def test_d6_workers_spread_and_still_see_both_cards(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    write_suite(rig, TWO_GPU_SUITE)
    assert "HIP out of memory" in run_bare(rig, "-n", "4").stdout
    assert_passed(rig, run_gated(rig, "-n", "4"), 14)
    assert set(notes(rig)) == set(addresses(rig))


def test_tests_that_need_the_larger_card_get_it(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).start_daemon()
    source = """
        @pytest.fixture(scope="session", autouse=True)
        def both_cards_have_workers():
            note(f"worker {torch.cuda.pci_address()}")
            until(lambda: len({line for line in notes() if line.startswith("worker")}) == 2)

        @pytest.mark.parametrize("case", range(3))
        def test_large(case):
            torch.empty(20)

        @pytest.mark.parametrize("case", range(3))
        def test_skips_if_small(case):
            if torch.cuda.mem_get_info()[1] < 20 << 30:
                pytest.skip("too small")
    """
    write_suite(rig, source)
    # Only large tests at first, so that the worker on the small card is sure to get one.
    first = run_gated(rig, "-n", "2", "-k", "large")
    assert_passed(rig, first, 3)
    assert reruns(first) > 0
    learned = run_gated(rig, "-n", "2")
    assert_passed(rig, learned, 6)
    assert reruns(learned) == 0


@pytest.mark.slow
def test_a_test_that_gets_no_second_try_begins_on_the_larger_card(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).start_daemon()
    source = """
        meet("collected", 2)

        @pytest.mark.gpugate(rerun=False)
        @pytest.mark.parametrize("case", range(4))
        def test_large(case):
            memory = torch.empty(20)
            time.sleep(0.2)
    """
    write_suite(rig, source)
    assert_passed(rig, run_gated(rig, "-n", "2"), 4)

    rig.gpugate("history", "forget", "test_suite")
    run_gated(rig, "--setup-plan")
    assert {record["peak_bytes"] for record in rig.history().values()} == {0}
    (rig.work / "notes").unlink()
    assert_passed(rig, run_gated(rig, "-n", "2"), 4)


def test_a_skip_on_the_smaller_card_whose_teardown_fails_is_reported(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).start_daemon()
    source = """
        @pytest.fixture
        def broken():
            yield
            raise ValueError("in teardown")

        @pytest.mark.parametrize("case", range(2))
        def test_it(broken, case):
            meet("begun", 2)
            pytest.skip("never")
    """
    write_suite(rig, source)
    assert "2 skipped, 2 errors" in run_gated(rig, "-n", "2").stdout


def test_a_group_whose_first_test_skips_on_the_smaller_card_moves_whole(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).start_daemon()
    source = """
        built = []

        def test_{0}_builds():
            meet("begun", 2)
            if torch.cuda.mem_get_info()[1] < 20 << 30:
                pytest.skip("too small")
            built.append(True)

        def test_{0}_runs():
            assert built
    """
    for name in "ab":
        write_suite(rig, source.format(name), f"test_{name}.py")
    assert_passed(rig, run_gated(rig, "-n", "2", "--dist=loadfile"), 4)


def test_a_skip_on_the_smaller_card_does_not_split_its_group(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).start_daemon()
    source = """
        built = []

        def test_{0}_builds():
            meet("begun", 2)
            built.append(torch.empty(0.01))

        def test_{0}_skips():
            pytest.skip("never")

        def test_{0}_runs():
            assert built
    """
    for name in "ab":
        write_suite(rig, source.format(name), f"test_{name}.py")
    result = run_gated(rig, "-n", "2", "--dist=loadfile")
    assert ("4 passed, 2 skipped" in result.stdout, reruns(result)) == (True, 1), result.stdout


@native
def test_jobs_spread_by_size_and_move_to_a_card_that_holds_them(make_rig):
    rig = make_rig(Card(total=12 * GIB), Card(), cpu_slots=6).start_daemon()
    jobs = [{"name": f"j{i}", "run": rig.program("sleep 300", "linear 16384")} for i in range(6)]
    for expected_reruns in (True, False):
        assert run_jobs(rig, *jobs).returncode == 0
        assert any(job["reruns"] for job in results(rig).values()) or not expected_reruns
        assert (rig.machine.cards[0].peak_processes > 0) == expected_reruns
        rig.machine.cards[0].peak_processes = 0


@native
def test_d7_an_orphan_is_still_charged_and_named(rig):
    script = f"exec 3<&0; {rig.program()[0]} <&3 & echo $!; read line <go; kill -9 $$"
    rig.run(["mkfifo", "go"])
    process = rig.start(rig.gated(["sh", "-c", script], "--vram", "13G"))
    orphan = int(process.stdout.readline())
    process.stdin.write(b"linear 12288\n")
    assert process.stdout.readline() == b"0\n"
    rig.write("go", "\n")
    process.wait()
    result = rig.gpugate("run", "--vram", "14G", "--max-wait", "500ms", "true")
    assert result.returncode == 125
    assert re.search(rf"pid {orphan} has outlived its task and holds 1[23]\.", result.stderr)


@native
def test_d8_two_containers_with_the_same_pid_have_separate_accounts(rig):
    container = ["unshare", "-Urpf", "--mount-proc"]
    if rig.run([*container, "true"]).returncode:
        pytest.skip("namespaces are not allowed here")
    first, second = (
        rig.actor_from([*container, *rig.gated(rig.program(), "--vram", "1G")]) for _ in range(2)
    )
    assert first.do("linear 14336") == 0
    second.queue("linear 14336")
    assert len(rig.status()["lanes"]) == 2
    first.finish()
    assert second.answer() == 0


@pytest.mark.slow
def test_the_cap_on_processes_holds_for_workers_and_jobs(make_rig):
    rig = make_rig(max_processes_per_gpu=2, cpu_slots=6).start_daemon()
    source = """
        @pytest.mark.parametrize("case", range(8))
        def test_it(case):
            memory = torch.empty(1)
            if os.environ.get("BARE"):
                meet("on the card", 4)
            time.sleep(0.1)
    """
    write_suite(rig, source)
    run_bare(rig, "-n", "4", env={"BARE": "1"})
    assert rig.card.peak_processes == 4
    rig.card.peak_processes = 0
    submit(
        rig, *({"name": f"j{i}", "run": rig.program("linear 64", "sleep 300")} for i in range(8))
    )
    assert_passed(rig, run_gated(rig, "-n", "4"), 8)
    assert set(states(rig).values()) == {"passed"}
    assert rig.card.peak_processes <= 3  # one that has just left may still be in the driver


def test_a_suites_only_worker_has_a_test_before_it_gives_up_its_one_place(make_rig):
    rig = make_rig(max_processes_per_gpu=1).start_daemon()
    write_suite(rig, "note('collected')\ntorch.cuda.mem_get_info()\ndef test_it(): pass")
    holder = rig.holder(1)
    suites = [rig.start(rig.gated(pytest_command("-n", "1"))) for _ in range(2)]
    wait_for(lambda: [lane["state"] for lane in rig.status()["lanes"]].count("waiting") == 2)
    holder.finish()
    assert ["1 passed" in rig.finish(suite).stdout for suite in suites] == [True, True]
    assert notes(rig) == ["collected"] * 2


def test_a_controller_that_fills_the_cap_does_not_keep_its_worker_out(make_rig):
    rig = make_rig(max_processes_per_gpu=1).set_timers(stall_idle=1).start_daemon()
    rig.write("conftest.py", "import torch\ntorch.cuda.mem_get_info()")
    write_suite(rig, "def test_it(): torch.empty(1)")
    assert_passed(rig, run_gated(rig, "-n", "1"), 1)


@native
def test_ctest_tests_are_spread_and_pinned(make_rig):
    rig = make_rig(Card(), Card(), Card()).start_daemon()
    actor = json.dumps(str(rig.program()[0]))
    rig.write(
        "CTestTestfile.cmake",
        f"""
        add_test(plain {actor} count)
        add_test(pair {actor} count)
        add_test(alone {actor} count)
        set_tests_properties(plain PROPERTIES PASS_REGULAR_EXPRESSION "^0 3")
        set_tests_properties(pair PROPERTIES PASS_REGULAR_EXPRESSION "^0 2" GPUGATE_GPUS 2)
        set_tests_properties(alone PROPERTIES PASS_REGULAR_EXPRESSION "^0 1" GPUGATE_EXCLUSIVE ON)
        """,
    )
    result = rig.run([GPUGATE, "ctest", "-j3", "--output-on-failure"])
    assert "0 tests failed out of 3" in result.stdout, result.stdout + result.stderr


def test_a_test_that_skips_on_the_only_card_that_its_suite_allows_ends(make_rig):
    rig = make_rig(Card(total=16 * GIB), Card()).start_daemon()
    rig.write(
        "conftest.py",
        "import os\nif os.environ.get('PYTEST_XDIST_WORKER'):\n"
        "    os.environ['HIP_VISIBLE_DEVICES'] = '0'",
    )
    write_suite(rig, "TABLE = torch.empty(0.01)\ndef test_it(): pytest.skip('not today')")
    assert "1 skipped" in run_gated(rig, "-n", "1").stdout


@native
def test_a_ctest_test_does_not_skip_for_having_got_the_smaller_card(make_rig):
    rig = make_rig(Card(), Card(total=16 * GIB)).start_daemon()
    rig.write(
        "test.sh",
        f"""
        {rig.program()[0]} address >>notes
        until test $(wc -l <notes) -ge 2; do sleep 0.02; done
        {rig.program()[0]} address | grep -q {rig.card.address} || exit 77
    """,
    )
    tests = "add_test(a sh test.sh)\nadd_test(b sh test.sh)\n"
    rig.write(
        "CTestTestfile.cmake", f"{tests}set_tests_properties(a b PROPERTIES SKIP_RETURN_CODE 77)"
    )
    assert rig.gpugate("ctest", "-j2").stdout.count(" Passed ") == 2
    assert len(notes(rig)) == 3
