"""The man pages have every command, option, setting, field and public name."""

import json
import re
import subprocess

import pytest
from rig import GPUGATE, ROOT


def names_after(*words):
    """From the program's own tables, as the shells get them."""
    lines = subprocess.check_output([GPUGATE, "complete", *words], text=True).splitlines()
    return [line.partition(":")[0] for line in lines[1:]]


def manual(name):
    return (ROOT / "man" / name).read_text()


def section(text, heading):
    match = re.search(rf"^\.S[hs] {heading}\n(.*?)^\.S[hs] ", text, re.M | re.S)
    assert match, f"no section on {heading}"
    return match[1]


def options_in(text):
    return {f"-{name}" for name in re.findall(r"\bFl (-[a-z][a-z-]*)", text)}


def keys_in(text):
    return set(re.findall(r"\bIc (\w+)", "\n".join(re.findall(r"^\.It .*", text, re.M))))


def source_table(path, pattern):
    names = set(re.findall(pattern, (ROOT / path).read_text()))
    assert names
    return names


def task_options():
    return source_table("src/supervise/task_options.c", r'\[TASK_OPTION_\w+\] =\s+\{"([\w-]+)"')


def test_every_command_has_a_section_with_its_options():
    page = manual("gpugate.1")
    commands = names_after("")
    assert "run" in commands
    for command in commands:
        own = section(page, command)
        shared = (section(page, name) for name in ("TASK OPTIONS", "SHARDS") if f"Sx {name}" in own)
        described = options_in(own + "".join(shared))
        assert set(names_after(command, "--")) - {"--help"} <= described, command
    assert options_in(section(page, "TASK OPTIONS")) == {f"--{name}" for name in task_options()}


def test_every_variable_that_users_set_is_described():
    users = (ROOT / "src/util/environment.h").read_text().split("/* Set by ")[1]
    described = re.findall(r"^\.It Ev (GPUGATE_\w+)", manual("gpugate.1"), re.M)
    assert sorted(described) == sorted(re.findall(r'"(GPUGATE_\w+)"', users))


def test_every_setting_is_described_with_its_default():
    settings = json.loads((ROOT / "config/gpugate.json").read_text())
    defaults = {key: str(value) for key, value in settings.items() if not key.startswith("//")}
    assert set(defaults) == source_table("src/config/config.c", r'\{"(\w+)",\s+OPTION_')
    assert dict(re.findall(r"^\.It Ic (\w+) Li (.*)", manual("gpugate.json.5"), re.M)) == defaults


def test_every_field_of_a_job_is_described():
    fields = source_table("src/jobs/job.c", r'\{"(\w+)", read_')
    assert keys_in(manual("gpugate-jobs.5")) == fields | {
        t.replace("-", "_") for t in task_options()
    }


def test_every_public_name_is_described():
    header = "include/gpugate.h"
    names = source_table(header, r"\b(gpugate_\w+)\(")
    names |= source_table(header, r"\b(GPUGATE_(?:HEAP|OUTCOME|VERDICT|TASK)_\w+)")
    names |= {f"GPUGATE_{name}" for name in source_table(header, r"X\((E[A-Z]+),")}
    assert names <= set(re.findall(r"\w+", manual("libgpugate.3")))


@pytest.mark.parametrize(
    ("page", "command"),
    [("gpugate.json.5", ["daemon", "--check", "--config"]), ("gpugate-jobs.5", ["submit"])],
)
def test_the_example_files_are_accepted(rig, page, command):
    example = re.search(r"^\.Bd -literal\n(.*?)^\.Ed", manual(page), re.M | re.S)[1]
    rig.on_close(lambda: rig.gpugate("cancel", "1"))
    result = rig.gpugate(*command, rig.write("example.json", example))
    assert (result.returncode, result.stderr) == (0, "")


def test_every_commands_help_has_an_example():
    for command in names_after(""):
        text = subprocess.check_output([GPUGATE, command, "--help"], text=True)
        assert f"\n    gpugate {command}" in text
