"""Each of xdist's options works as it does without gpugate, or the summary says otherwise."""

import re

import pytest
from rig import wait_for
from suite import PYTHON, assert_passed, notes, pytest_command, run_gated, write_suite

pytestmark = pytest.mark.slow

NOT_ORDERED = "tests were gated, but not ordered and no worker was retired, because "
FOUR_TESTS = "@pytest.mark.parametrize('c', range(4))\ndef test_it(c):\n    torch.empty(14)"

# The options that the plugin has been checked against. A newer xdist's must be added here.
OPTIONS = """
--numprocesses --maxprocesses --max-worker-restart --ramp --dist --loadscope-reorder
--no-loadscope-reorder --tx --px --rsyncdir --rsyncignore --testrunuid --maxschedchunk --looponfail
"""


def options_of_xdist(rig):
    text = rig.run([PYTHON, "-m", "pytest", "--help"]).stdout
    section = re.split(r"\n\n\S", text.partition("distributed and subprocess testing:\n")[2])[0]
    return set(re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w-]+)", section, re.M))


def needs(rig, option):
    if option not in options_of_xdist(rig):
        pytest.skip(f"not applicable: this xdist has no {option}")


def test_every_option_is_known(rig):
    assert "--dist" in options_of_xdist(rig) <= set(OPTIONS.split())


def test_loadscope_tells_modules_apart_whatever_their_folder_is_called(rig):
    test = """
        @pytest.mark.parametrize("case", ["a::b", "c[d]"])
        def test_{name}(case, worker_id):
            note("{name} " + worker_id)
            until(lambda: len({{line[0] for line in notes()}}) == 2)
    """
    for name in "ab":
        write_suite(rig, test.format(name=name), f"k[fp16]/test_{name}.py")
    assert_passed(rig, run_gated(rig, "-n", "2", "--dist", "loadscope"), 4)
    assert len(set(notes(rig))) == len({line.split()[1] for line in notes(rig)}) == 2


def test_groups_keep_the_suites_order_if_asked_to(rig):
    needs(rig, "--no-loadscope-reorder")
    for number in range(8):
        test = f"""
            def test_{number}():
                note({number})
                if {number} == 0:
                    until(lambda: len(notes()) == 8)
        """
        write_suite(rig, test, f"test_{number}.py")
    result = run_gated(rig, "-n", "2", "--dist", "loadscope", "--no-loadscope-reorder")
    assert_passed(rig, result, 8)
    assert [note for note in notes(rig) if note != "0"] == list("1234567")


def test_a_ramp_holds_later_workers_back_but_not_the_end_of_the_run(rig):
    needs(rig, "--ramp")
    test = """
        @pytest.mark.parametrize("case", range(4))
        def test_it(case, worker_id):
            until(lambda: notes().count("collected") == 2)
            time.sleep(0.05)
            assert worker_id == "gw0"
        note("collected")
    """
    write_suite(rig, test)
    assert_passed(rig, run_gated(rig, "-n", "2", "--ramp", "1h"), 4)


def test_the_number_of_workers_their_variables_and_the_runs_id_are_the_users(rig):
    test = """
        def test_it(testrun_uid):
            assert testrun_uid == os.environ["PYTEST_XDIST_TESTRUNUID"] == "mine"
            assert os.environ["PYTEST_XDIST_WORKER_COUNT"] == "2"
            assert os.environ.get("GIVEN") == os.environ["EXPECTED"] or "GIVEN" not in os.environ
            note(os.environ.get("GIVEN"))
    """
    write_suite(rig, test)
    rig.env["EXPECTED"] = "1"
    for arguments in (
        ["-n", "5", "--maxprocesses", "2"],
        ["-d", "--tx", "2*env:GIVEN=1//popen"],
    ):
        result = run_gated(rig, *arguments, "--testrunuid", "mine")
        assert_passed(rig, result, 1)
        assert "2 workers forked" in result.stdout
    assert notes(rig) == ["None", "1"]


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        (["--tx", f"2*popen//python={PYTHON}"], "not forked, because --tx sets their interpreter"),
        (
            ["--px", "id=p//popen//execmodel=thread", "--tx", "2*popen//via=p"],
            f"{NOT_ORDERED}some workers are remote",
        ),
    ],
    ids=["python", "via"],
)
def test_other_kinds_of_worker_are_still_gated(rig, arguments, note):
    needs(rig, arguments[0])
    write_suite(rig, FOUR_TESTS)
    result = run_gated(rig, "-d", *arguments)
    assert_passed(rig, result, 4)
    assert note in result.stdout


def test_looponfail_runs_the_edited_library_and_is_gated(rig):
    library = rig.write("lib/values.py", "VALUE = 1")
    test = """
        import values
        def test_it():
            torch.empty(1)
            note(f"{values.VALUE} {'GPUGATE_RUN' in os.environ}")
            assert values.VALUE == 22
    """
    write_suite(rig, test)
    rig.env["PYTHONPATH"] += f":{library.parent}"
    rig.start(rig.gated(pytest_command("-n", "1", "--looponfail")))
    wait_for(lambda: notes(rig))
    library.write_text("VALUE = 22")
    wait_for(lambda: "22 True" in notes(rig), "the second run")
    assert notes(rig)[0] == "1 True"


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ("xdist.__version__ = '3.99.0'; pytest.__version__ = '9.99.0'", "2 workers forked"),
        ("del xdist.report.report_collection_diff", "lacks xdist.report.report_collection_diff"),
        ("xdist.scheduler.Scheduling = type('New', (), {'novel': 1})", "a scheduler with novel"),
        ("del _pytest.capture.CaptureManager.item_capture", "CaptureManager.item_capture"),
    ],
    ids=["newer", "xdist", "scheduler", "pytest"],
)
def test_a_newer_version_is_judged_by_its_names(rig, change, note):
    head = "import os, pytest, _pytest.capture, xdist.report, xdist.scheduler, xdist.dsession"
    rig.write("conftest.py", f"{head}\nif 'PYTEST_XDIST_WORKER' not in os.environ: {change}")
    write_suite(rig, FOUR_TESTS)
    result = run_gated(rig, "-n", "2")
    assert_passed(rig, result, 4)
    assert note in result.stdout
    assert (NOT_ORDERED in result.stdout) == ("forked" not in note)
