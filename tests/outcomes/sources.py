"""Writes generated tests out as the files of a pytest suite or of a ctest tree."""

import textwrap
from pathlib import Path

WORKLOAD = Path(__file__).with_name("workload.py").read_text()

CONFTEST = """\
import pytest
import torch
import workload as gpu

def pytest_runtest_setup():
    gpu.mark_begun()

@pytest.fixture(scope="session")
def weights():
    return torch.empty({draw.session_fixture})

@pytest.fixture(scope="module")
def batch():
    return torch.empty({draw.module_fixture})

@pytest.fixture(scope="{saving_scope}")
def saved_model():
    model = torch.empty({draw.saving_fixture})
    yield model
    gpu.grow([{draw.teardown}], 0.05)

@pytest.fixture
def broken_cleanup():
    yield
    raise ValueError("a bug in the cleanup")
"""

PROBE = """\
import functools
import workload as gpu

@functools.lru_cache
def has_room():
    return gpu.fits([{draw.probe}])
"""

MODULE_START = """\
import time
import pytest
import torch
import workload as gpu
from probe import has_room
from pytest import skip
"""

SCRIPTS = {
    "py": """\
import time
import torch
import workload as gpu
from workload import exit_as_skipped as skip

{source}
gpu.mark_begun()
{name}()
""",
    "sh": ": >begun\n{source}",
}
INTERPRETERS = {"py": '"$ENV{SUITE_PYTHON}" -S', "sh": "/bin/sh"}


def source_of(case):
    code = textwrap.dedent(case.body.code).strip() + "\n"
    if case.body.language == "sh":
        return code
    return f"def {case.name}({case.body.fixture}):\n{textwrap.indent(code, '    ')}"


def marked(case):
    marker = "" if case.body.xfail is None else f"@pytest.mark.xfail({case.body.xfail})\n"
    return marker + case.source


def pytest_files(cases, draw):
    """There are two modules, so that a module's fixture can end in mid-run."""
    half = len(cases) // 2
    saving_scope = draw.one_of(["module", "session"])
    return {
        "pytest.ini": "[pytest]\n",
        "workload.py": WORKLOAD,
        "probe.py": PROBE.format(draw=draw),
        "conftest.py": CONFTEST.format(draw=draw, saving_scope=saving_scope),
        "test_first.py": "\n".join([MODULE_START, *map(marked, cases[:half])]),
        "test_second.py": "\n".join([MODULE_START, *map(marked, cases[half:])]),
    }


def ctest_files(cases):
    files = {"workload.py": WORKLOAD, "CTestTestfile.cmake": ""}
    for case in cases:
        language = case.body.language
        script = f"{case.name}.{language}"
        properties = "SKIP_RETURN_CODE 77" if case.body.xfail is None else "WILL_FAIL TRUE"
        files[script] = SCRIPTS[language].format(name=case.name, source=case.source)
        files["CTestTestfile.cmake"] += (
            f"add_test({case.name} {INTERPRETERS[language]} {script})\n"
            f"set_tests_properties({case.name} PROPERTIES {properties})\n"
        )
    return files
