"""The chaos test's load: the same tests as a pytest suite, a job file and a ctest tree."""

import json
import os
import re
import sys
from xml.etree import ElementTree

from rig import GPUGATE

MARK = "CHAOS_SUITE"  # in the environment of every process of a suite

# (MiB of inputs, MiB more at the peak). No two peaks fit on a card, and inputs can deadlock.
TESTS = {f"t[{i}]": (1024 * (1 + i % 3), 1024 * (5 + i % 2)) for i in range(10)}
HOLD_MS = 150

PYTEST_SUITE = f"""
import pathlib, time, pytest, torch

@pytest.mark.parametrize("sizes", {list(TESTS.values())}, ids=range({len(TESTS)}))
def t(sizes):
    pathlib.Path("begun").touch()
    held = []
    for mib in sizes:
        held.append(torch.empty(mib / 1024))
        time.sleep({HOLD_MS / 1000})
"""

OUT_OF_MEMORY = re.compile("out of memory|OutOfMemory|crowded out|too large")


class Suite:
    """results() gives a (name, what went wrong or None) for each result that was reported."""

    def __init__(self, rig, folder, user, env):
        self.rig, self.folder, self.user = rig, folder, user
        self.kills = 0  # each may fail one test
        self.process = None
        self._env = env | {
            MARK: str(folder),
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "GPUGATE_STATE_DIR": str(folder / "state"),
            "ACTOR_EXPLAINS": "1",
        }
        folder.mkdir(parents=True)
        if user:
            os.chown(folder, user["user"], user["group"])

    def gpugate(self, *arguments):
        """Its output goes to a file, since nobody reads a pipe while it runs."""
        with (self.folder / "output").open("ab") as output:
            options = {"cwd": self.folder, "stdout": output, "stderr": output, "stdin": output}
            return self.rig.start([GPUGATE, *arguments], self._env, **options, **self.user)

    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def has_ended(self):
        return self.process.poll() is not None

    def command(self, name):
        inputs, peak = TESTS[name]
        hold = f"sleep {HOLD_MS}"
        return list(map(str, self.rig.program(f"linear {inputs}", hold, f"linear {peak}", hold)))

    def junit_results(self):
        for case in ElementTree.parse(self.folder / "report.xml").iter("testcase"):
            troubles = [child for child in case if child.tag in ("failure", "error", "skipped")]
            text = ElementTree.tostring(case, encoding="unicode")
            yield from ((case.get("name"), text) for _ in troubles)
            if not troubles:
                yield case.get("name"), None


class PytestSuite(Suite):
    KILLED = re.compile(r"worker .* crashed")

    def start(self):
        (self.folder / "test_load.py").write_text(PYTEST_SUITE)
        options = "-n3 -opython_functions=t --max-worker-restart=99 --junitxml=report.xml"
        self.process = self.gpugate("run", "--", sys.executable, "-m", "pytest", *options.split())

    def has_begun(self):
        return (self.folder / "begun").exists()

    def results(self):
        return list(self.junit_results())


class CtestSuite(Suite):
    KILLED = re.compile("Subprocess killed")

    def start(self):
        lines = [
            "add_test({})\n".format(" ".join(map(json.dumps, [name, *self.command(name)])))
            for name in TESTS
        ]
        (self.folder / "CTestTestfile.cmake").write_text("".join(lines))
        self.process = self.gpugate("ctest", "-j4", "--output-on-failure")

    def has_begun(self):
        return "Start" in self.output()

    def results(self):
        # The JUnit report does not say which signal ended a test.
        found = re.findall(r"Test +#\d+: (\S+) \.+(.*)\n((?:\d+\n|actor: .*\n)*)", self.output())
        return [(name, None if "Passed" in end else end + text) for name, end, text in found]


class JobSuite(Suite):
    KILLED = re.compile(r'"signal": ?9\b|its supervisor ended with signal 9')

    def start(self):
        jobs = [{"name": name, "compile": "true", "run": self.command(name)} for name in TESTS]
        for job in jobs[::3]:
            job["vram"] = f"{sum(TESTS[job['name']])}M"
        (self.folder / "jobs.json").write_text(json.dumps(jobs))
        self._submit("jobs.json")

    def resume(self):
        self.process.wait()
        self._submit("--resume", "1")

    def _submit(self, *arguments):
        assert self.gpugate("submit", *arguments).wait() == 0, self.output()
        self.process = self.gpugate("wait", "1")

    def has_begun(self):
        return True

    def results(self):
        """From the journal, where a job that ran again after its end would show twice."""
        lines = (self.folder / "state/submissions/1/journal.jsonl").read_text().splitlines()
        ends = [entry for entry in map(json.loads, filter(None, lines)) if "verdict" in entry]
        names = list(TESTS)
        return [
            (names[end["job"] - 1], None if end["state"] == "passed" else json.dumps(end))
            for end in ends
        ]
