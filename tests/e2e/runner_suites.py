"""One suite for each test runner, made of the cases of tests/programs/gtest_cases.cc."""

import json
import os
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

# make points this at an environment that has some version of lit and meson.
TOOLS = Path(os.environ.get("RUNNER_TOOLS", Path(sys.executable).parent))
LOAD = {f"hold{i}": f"take:{(i * 5 % 12 + 1) * 1024} sleep:500" for i in range(48)}

LIT_CONFIG = """
import os, lit.formats
config.name = "gpu"
config.suffixes = [".t"]
config.test_format = lit.formats.ShTest()
config.environment.update({k: v for k, v in os.environ.items() if k.startswith("EMULATED_")})
"""


class Suite:
    """`run` takes a command line and returns the ended process. All files go into `folder`."""

    def __init__(self, folder, program, gpugate, run):
        self.folder, self.program, self.gpugate, self.run = folder, program, gpugate, run
        self.junit = folder / "report.xml"
        self.timeout = 0

    def write(self, tests, timeout=0):
        self.timeout = timeout
        lines = (f"Gpu.{name} {steps}\n" for name, steps in tests.items())
        (self.folder / "cases.txt").write_text("".join(lines))
        self.configure({name: f"--gtest_filter=Gpu.{name}" for name in tests})
        return self

    def command(self, *options, jobs=16):
        return [self.gpugate, "run", *options, "--", *self.bare_command(jobs)]

    def gated(self, *options, **keywords):
        return self.run(self.command(*options, **keywords))

    def bare(self, jobs=16):
        return self.run(self.bare_command(jobs))

    def cases(self):
        found = ElementTree.parse(self.junit).iter("testcase")
        return {re.search(r"(\w+)(\.t)?$", case.get("name"))[1]: case for case in found}

    def failed(self):
        marks = ("failure", "error")
        return {name for name, case in self.cases().items() if any(c.tag in marks for c in case)}

    def properties(self, name):
        return {p.get("name"): p.get("value") for p in self.cases()[name].iter("property")}

    def report(self):
        return json.loads(self.run([self.gpugate, "report", "--json"]).stdout)


class Ctest(Suite):
    def configure(self, filters):
        lines = (f"add_test({name} {self.program} {flag})\n" for name, flag in filters.items())
        (self.folder / "CTestTestfile.cmake").write_text("".join(lines))

    def bare_command(self, jobs):
        options = [f"-j{jobs}", f"--timeout={self.timeout}", "--output-junit", self.junit]
        return ["ctest", "--output-on-failure", *options]

    def command(self, *options, jobs=16):
        own = (re.sub("^--", "--gpugate-", option) for option in options)
        return [self.gpugate, *self.bare_command(jobs), *own]

    def task(self, name):
        return name


class Lit(Suite):
    def configure(self, filters):
        self.write_scripts(
            {
                name: f"RUN: cd {self.folder} && {self.program} {flag}"
                for name, flag in filters.items()
            }
        )

    def write_scripts(self, scripts, config=""):
        (self.folder / "test").mkdir(exist_ok=True)
        (self.folder / "test/lit.cfg.py").write_text(LIT_CONFIG + config)
        for name, script in scripts.items():
            (self.folder / f"test/{name}.t").write_text(f"{script}\n")
        return self

    def bare_command(self, jobs):
        options = [f"-j{jobs}", f"--timeout={self.timeout}", f"--xunit-xml-output={self.junit}"]
        return [TOOLS / "lit", "-v", *options, "test"]

    def task(self, name):
        return f"gpu :: {name}.t"


class Meson(Suite):
    def configure(self, filters):
        where = f"workdir: '{self.folder}', timeout: {self.timeout}"
        self.write_tests(
            "".join(
                f"test('{name}', find_program('{self.program}'), args: '{flag}', {where})\n"
                for name, flag in filters.items()
            )
        )

    def write_tests(self, text):
        self.junit = self.folder / "build/meson-logs/testlog.junit.xml"
        (self.folder / "meson.build").write_text(f"project('gpu')\nsh = find_program('sh')\n{text}")
        result = self.run([TOOLS / "meson", "setup", "build"])
        assert result.returncode == 0, result.stdout + result.stderr
        return self

    def bare_command(self, jobs):
        options = ["--print-errorlogs", f"--num-processes={jobs}"]
        return [TOOLS / "meson", "test", "-C", "build", *options]

    def results(self):
        log = (self.folder / "build/meson-logs/testlog.json").read_text().splitlines()
        return {test["name"]: test["result"] for test in map(json.loads, log)}

    def failed(self):
        """The JUnit file of an older meson does not show a timeout."""
        return {name.split(":")[-1] for name, result in self.results().items() if result != "OK"}

    def task(self, name):
        """The name that this version of meson prints."""
        return next(each for each in self.results() if each.endswith(name))


class Gtest(Suite):
    def configure(self, filters):
        pass

    def bare_command(self, jobs):
        """gtest itself runs side by side only in shards."""
        shard = f"GTEST_TOTAL_SHARDS={jobs} GTEST_SHARD_INDEX={{}} {self.program}"
        return ["sh", "-c", f"seq 0 {jobs - 1} | xargs -P {jobs} -I {{}} env {shard}"]

    def command(self, *options, jobs=16, arguments=()):
        timeout = [f"--timeout={self.timeout}"] if self.timeout else []
        program = [self.program, f"--gtest_output=xml:{self.junit}", *arguments]
        return [self.gpugate, "gtest", f"-j{jobs}", *timeout, *options, *program]

    def task(self, name):
        return f"{Path(self.program).name}::Gpu.{name}"


RUNNERS = {"ctest": Ctest, "lit": Lit, "meson": Meson, "gtest": Gtest}
