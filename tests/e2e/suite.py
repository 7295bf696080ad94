"""Writing and running small pytest suites on the emulated card."""

import collections
import os
import re
import sys
import textwrap
from xml.etree import ElementTree

from rig import wait_for

# make points this at an environment that has only pytest, in some version, and its common plugins.
PYTHON = os.environ.get("SUITE_PYTHON", sys.executable)

PRELUDE = '''
import os, time, pathlib, pytest, torch

HERE = pathlib.Path(os.environ["HOME"], "work")

def note(text):
    """Leaves a line that outlasts a discarded attempt."""
    with open(HERE / "notes", "a") as file:
        file.write(f"{text}\\n")

def notes():
    return (HERE / "notes").read_text().splitlines() if (HERE / "notes").exists() else []

def until(condition):
    deadline = time.monotonic() + 80
    while not condition():
        assert time.monotonic() < deadline, "the other test never came"
        time.sleep(0.01)

def meet(name, count):
    note(name)
    until(lambda: notes().count(name) >= count)
'''

# Passes alone. Beside the rival of run_into_deadlock() it is the victim. A large first allocation
# would be taken for the start of a larger test, which is let in only after a stall.
GROW = """
def grow():
    first = torch.empty(0.01), torch.empty(8)
    note("holding")
    return first, torch.empty(8)
"""

# Two tests that each ask for more memory while the other holds its own.
TWO_THAT_COLLIDE = """
@pytest.mark.parametrize("case", range(2))
def test_it(case):
    memory = torch.empty(8)
    meet("holding", 2)
    try:
        torch.empty(12)
    finally:
        meet("tried", 2)
"""


def write_suite(rig, source, name="test_suite.py"):
    return rig.write(name, PRELUDE + textwrap.dedent(source))


def pytest_command(*arguments):
    return [PYTHON, "-m", "pytest", "-p", "no:cacheprovider", "--junitxml=report.xml", *arguments]


def notes(rig):
    path = rig.work / "notes"
    return path.read_text().splitlines() if path.exists() else []


def outcomes(rig):
    """Each test's outcomes in the JUnit report. More than one means that it was reported twice."""
    found = collections.defaultdict(list)
    for case in ElementTree.parse(rig.work / "report.xml").iter("testcase"):
        tags = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        found[case.get("name")].append("+".join(tags) or "passed")
    return {name: " and ".join(results) for name, results in found.items()}


def junit_properties(rig):
    cases = ElementTree.parse(rig.work / "report.xml").iter("testcase")
    return {
        c.get("name"): {p.get("name"): p.get("value") for p in c.iter("property")} for c in cases
    }


def figure(result, pattern):
    """The number in the summary that `pattern` captures."""
    match = re.search(pattern, result.stdout)
    assert match, result.stdout + result.stderr
    return int(match[1])


def reruns(result):
    return figure(result, r"gpugate: .*; (\d+) rerun")


def retired(result):
    return figure(result, r"gpugate: .*; (\d+) retired")


def run_bare(rig, *arguments, **options):
    result = rig.run(pytest_command(*arguments), **options)
    (rig.work / "notes").unlink(missing_ok=True)
    return result


def run_gated(rig, *arguments, **options):
    return rig.run(rig.gated(pytest_command(*arguments)), **options)


def run_into_deadlock(rig, command):
    rival = rig.holder(10)
    process = rig.start(command)
    wait_for(lambda: (notes(rig) and rig.waiting() == 1) or process.poll() is not None)
    assert rival.do("linear 10240") == 0
    rival.finish()
    return rig.finish(process)


def assert_passed(rig, result, count):
    assert result.returncode == 0, result.stdout + result.stderr
    assert list(outcomes(rig).values()) == ["passed"] * count
