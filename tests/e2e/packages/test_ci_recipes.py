"""The recipes of docs/ci.md, with the real wheel, each run on a fresh emulated machine."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from machine import GIB
from rig import ROOT
from services import GitHub, GitLab
from suite import notes, write_suite

pytestmark = pytest.mark.slow

SUITE = """
import json, subprocess

def test_large():
    listing = subprocess.check_output(["gpugate", "history", "--json", "list", "test_large"])
    note([record["peak_bytes"] for record in json.loads(listing)["tests"]])
    torch.empty(3)

def test_other():
    torch.empty(1)
    assert not (HERE / "broken").exists()
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """gpugate's wheel, and those that the project requires, so that the runs need no index."""
    build = tmp_path_factory.mktemp("build")
    make = ["make", "-s", "wheel", f"BUILD={build}", f"PYTHON={sys.executable}", "CFLAGS=-O0"]
    subprocess.run(make, cwd=ROOT, check=True)
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", build / "required"]
    pins = ["--constraint", ROOT / "tests/requirements.txt"]
    subprocess.run([*download, *pins, "pytest", "pytest-xdist"], check=True)
    return build


@pytest.fixture
def make_runner(make_rig, packages):
    """A machine that has only the project's checkout."""

    def make():
        rig = make_rig().start_on_demand()
        rig.env |= {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(packages / "required"),
            "PYTEST_XDIST_AUTO_NUM_WORKERS": "2",
        }
        shutil.copytree(packages / "packages", rig.work / "wheels")
        rig.write("requirements.txt", "pytest\npytest-xdist\n")
        write_suite(rig, SUITE)
        return rig

    return make


def failures(service):
    cases = ElementTree.fromstring(service.artifacts["junit.xml"]).iter("testcase")
    return {case.get("name"): case.find("failure") is not None for case in cases}


@pytest.mark.parametrize("kind", [GitHub, GitLab])
def test_a_run_has_the_history_of_a_failed_one_before_it(make_runner, kind):
    service, first, second = kind(), make_runner(), make_runner()
    first.write("broken", "")
    assert not service.run(first)
    assert service.artifacts.keys() == {"junit.xml", "report.html", "trace.jsonl"}, service.log
    assert failures(service) == {"test_large": False, "test_other": True}
    assert "test_large" in service.artifacts["report.html"]
    trace = [json.loads(line)["test"] for line in service.artifacts["trace.jsonl"].splitlines()]
    assert "test_suite.py::test_large" in trace

    assert service.run(second), service.log
    assert (notes(first), notes(second)) == (["[]"], [f"[{3 * GIB}]"])
    assert failures(service) == {"test_large": False, "test_other": False}
