"""A state folder inside the project changes nothing for the tools that walk the project."""

import os
import shutil
from xml.etree import ElementTree

import pytest
from jobs import noting, release, states, submit, until
from rig import ROOT, wait_for
from suite import PYTHON, notes, pytest_command, write_suite


@pytest.fixture
def rig(make_rig):
    rig = make_rig()
    rig.env |= {"GPUGATE_STATE_DIR": str(rig.work / "state"), "TMPDIR": str(rig.work / "tmp")}
    (rig.work / "tmp").mkdir()
    return rig.start_daemon()


def links(rig):
    return [path for path in rig.work.rglob("*") if path.is_symlink()]


def store_as_0_1_0(rig):
    folder = rig.work / "state/submissions/7"
    shutil.copytree(ROOT / "tests/fixtures/0.1.0/submission", folder, copy_function=shutil.copy)
    os.mkfifo(folder / "control")
    (folder / "cwd").symlink_to(rig.work)
    (folder / "junit").symlink_to(rig.write("old.xml", "the earlier report"))


@pytest.mark.native
def test_a_submission_holds_no_link_while_it_runs_or_afterwards(rig):
    job = {"name": "a", "run": f"echo output; {noting('on')}; {until('go')}"}
    submit(rig, job, options=["--junit=report.xml"])
    wait_for(lambda: notes(rig))
    assert links(rig) == []
    release(rig, "go")
    assert (states(rig), links(rig)) == ({"a": "passed"}, [])


@pytest.mark.slow
def test_pytest_collects_each_test_once(rig):
    write_suite(rig, "def test_one(): torch.empty(1)")
    assert rig.gpugate("submit", "--wait", "--", *pytest_command("-n2")).returncode == 0
    listing = rig.run([PYTHON, "-m", "pytest", "-q", "--collect-only", "--doctest-modules"]).stdout
    assert listing.startswith("test_suite.py::test_one\n\n1 test collected"), listing


@pytest.mark.native
@pytest.mark.parametrize("name", [b"two\nlines\n", b"not utf-8 \xff"])
def test_any_folders_path_is_kept_exactly(rig, name):
    folder = rig.work / os.fsdecode(name)
    folder.mkdir()
    assert rig.gpugate("submit", "--", "touch", "made", cwd=folder).returncode == 0
    assert rig.gpugate("wait", cwd=folder).returncode == 0
    assert (folder / "made").exists()


@pytest.mark.native
def test_the_links_of_0_1_0_go_and_its_submission_still_resumes(rig):
    store_as_0_1_0(rig)
    assert rig.gpugate("submit", "--wait", "--", "true").returncode == 0
    assert (links(rig), (rig.work / "old.xml").read_text()) == ([], "the earlier report")
    release(rig, "go")
    rig.gpugate("submit", "--wait", "--resume=7", cwd=rig.folder)
    assert notes(rig) == ["cut", "last"]
    assert len(list(ElementTree.parse(rig.work / "old.xml").iter("testcase"))) == 6


@pytest.mark.native
def test_a_new_junit_path_is_not_written_through_the_link_of_0_1_0(rig):
    store_as_0_1_0(rig)
    release(rig, "go")
    rig.gpugate("submit", "--wait", "--resume=7", "--junit=new.xml")
    assert (rig.work / "old.xml").read_text() == "the earlier report"
    assert len(list(ElementTree.parse(rig.work / "new.xml").iter("testcase"))) == 6
