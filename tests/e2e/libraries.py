"""Libraries for the suites that test forked workers. Each notes that it was imported."""

import collections
import textwrap

from suite import assert_passed, pytest_command

WORKERS = 2

_HEAD = """
import os
PID = os.getpid()
with open("imports", "a") as _file:
    print(__name__, file=_file)
"""


def write_libraries(rig, folder="site", /, **sources):
    """`a__b` is the module b in the package a."""
    for name, source in sources.items():
        path = name.replace("__", "/") + ("/__init__" if f"{name}__" in " ".join(sources) else "")
        rig.write(f"{folder}/{path}.py", _HEAD + textwrap.dedent(source))
    rig.env["PYTHONPATH"] += f":{rig.work / folder}"


def write_installed(rig, **sources):
    write_libraries(rig, "site-packages", **sources)


def write_conftest(rig, source):
    rig.write("conftest.py", textwrap.dedent(source))


def write_check(rig, body, head=""):
    """Writes a test that each worker runs once, as it ends only when all have begun it."""
    meeting = f"""
        import os, pathlib, time, pytest

        def meet(text):
            with open("met", "a") as file:
                print(text, file=file)
            deadline = time.monotonic() + 80
            while len(lines := pathlib.Path("met").read_text().splitlines()) < {WORKERS}:
                assert time.monotonic() < deadline, "the other worker never came"
                time.sleep(0.005)
            return lines

        @pytest.mark.parametrize("case", range({WORKERS}))
        def test_it(case, worker_id):
            try:
                check(worker_id)
            finally:
                if "told" not in globals():
                    meet("")

        def differs(value):
            globals()["told"] = True
            return len(set(meet(value))) == {WORKERS}

        def check(worker_id):
    """
    body = textwrap.indent(textwrap.dedent(body), "    ")
    rig.write("test_suite.py", textwrap.dedent(head) + textwrap.dedent(meeting) + body)


def run_check(rig, *arguments, options=(), gated=True, command=None):
    """Returns the result, with the number of imports of each library as `imports`."""
    for name in ("imports", "met"):
        (rig.work / name).unlink(missing_ok=True)
    command = command or pytest_command("-n", WORKERS, *arguments)
    result = rig.run(rig.gated(command, *options) if gated else command)
    assert_passed(rig, result, WORKERS)
    result.imports = collections.Counter((rig.work / "imports").read_text().split())
    return result
