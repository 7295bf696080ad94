"""Libraries that a fork would not carry over, and suites that a shared library would not suit."""

import pytest
from libraries import WORKERS, run_check, write_check, write_conftest, write_libraries

GETENV = "import ctypes\nctypes.CDLL(None).getenv(b'PYTEST_XDIST_WORKER')"
PORT = """
import socket
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    PORT = probe.getsockname()[1]
"""

# By name: the source, and what the summary says of it.
UNSAFE = {
    "driver": ("import torch\ntorch.cuda.device_count()", " leaves a socket open"),
    "thread": (
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()",
        ":7 starts a thread",
    ),
    "which_worker": ("os.environ.get('PYTEST_XDIST_WORKER')", ":6 reads PYTEST_XDIST_WORKER"),
    "native_read": (GETENV, " reads PYTEST_XDIST_WORKER"),
    "all_variables": ("COPY = dict(os.environ)", ":6 reads all variables"),
    "listener": ("import socket\nKEPT = socket.socket()", ":7 leaves a socket open"),
    "log": ("KEPT = open('/dev/null', 'a')", ":6 leaves /dev/null open"),
    "folder": (
        "import tempfile\nKEPT = tempfile.mkdtemp('', 'made-', '.')",
        ":7 makes a temporary",
    ),
    "pid_folder": ("os.mkdir(f'made-{PID}')", ":6 makes a temporary"),
    "port": (PORT, ":10 chooses a port"),
    "number": ("import random\nNUMBER = random.random()", " draws a random number"),
    "own_number": ("import random\nNUMBER = random.Random().random()", ":7 draws a random number"),
    "unique": ("import uuid\nNAME = uuid.uuid4()", ":7 draws a random number"),
    "seeder": ("import random\nrandom.seed(1)", " seeds"),
    "mapping": ("import mmap\nKEPT = mmap.mmap(-1, 8)", " maps shared memory"),
    "stream": ("import sys\nsys.stdout = sys.stderr", " replaces a standard stream"),
}
BATCHES = [list(UNSAFE)[at : at + 3] for at in range(0, len(UNSAFE), 3)]


@pytest.mark.parametrize("names", BATCHES, ids="+".join)
def test_each_worker_imports_an_unsafe_library_and_the_summary_says_why(rig, names):
    write_libraries(rig, **{name: UNSAFE[name][0] for name in names}, before="", after="")
    head = f"import before, {', '.join(names)}, after"
    write_check(rig, "\n".join(f"assert {name}.PID == os.getpid()" for name in names), head)
    result = run_check(rig)
    assert (result.imports["before"], result.imports["after"]) == (1, 1)
    for name in names:
        reason = f"site/{name}.py{UNSAFE[name][1]}"
        assert f"each worker imports {name} itself (test_suite.py:1): {reason}" in result.stdout
    made = sum("folder" in name for name in names)
    assert len(list(rig.work.glob("made-*"))) == made * WORKERS


def test_what_an_unsafe_library_imports_is_still_shared_and_it_is_tried_only_once(rig):
    write_libraries(
        rig,
        heavy="",
        later="",
        pkg="",
        pkg__safe="",
        pkg__outer="import heavy\nfrom . import safe, inner",
        pkg__inner=UNSAFE["driver"][0],
    )
    write_conftest(rig, "import pkg.outer, later")
    write_check(rig, "import torch; torch.empty(1)")
    first, second = run_check(rig), run_check(rig)
    assert "(conftest.py:1): site/pkg/inner.py leaves a socket open" in first.stdout
    assert max(first.imports[name] for name in ("heavy", "later", "pkg.safe")) == 2
    shared = dict.fromkeys(("heavy", "later", "pkg", "pkg.safe"), 1)
    assert second.imports == shared | dict.fromkeys(("pkg.outer", "pkg.inner"), WORKERS + 1)


FAILURES = {
    "error": "raise RuntimeError",
    "_exit": "os._exit(3)",
    "exit": "import ctypes; ctypes.CDLL(None).exit(3)",
    "abort": "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()",
    "wait": "import time; time.sleep(600)",
}


@pytest.mark.parametrize(
    ("failure", "importer"),
    [(kind, "conftest.py") for kind in FAILURES] + [("error", "test_a.py"), ("abort", "test_a.py")],
)
def test_an_import_may_fail_without_the_suites_preparation(rig, failure, importer):
    failure = FAILURES[failure]
    if "sleep" in failure:
        rig.set_timers(**{"import": 0.5})
    write_libraries(rig, heavy="", lib=f"import sys\nif not hasattr(sys, 'ready'): {failure}")
    rig.write(importer, "import sys\nsys.ready = True\nimport lib")
    write_check(rig, "pass", "import heavy")
    assert "forked after" in run_check(rig).stdout


# By name: what the suite does before it imports lib, lib's source, and the summary's words.
PREPARATIONS = {
    "variable": (
        "name = 'HIDDEN'; os.environ[name] = 'prepared'",
        "SEEN = os.environ.get('HIDDEN')",
        "lib reads HIDDEN",
    ),
    "native variable": (
        "name = 'HIDDEN'; os.environ[name] = 'prepared'",
        "import ctypes\nSEEN = ctypes.CDLL(None).getenv(b'HIDDEN') and 'prepared'",
        "lib reads HIDDEN",
    ),
    "setting": (
        "import base; base.configure()",
        "import base\nSEEN = base._mode",
        "base._mode is changed",
    ),
    "patch": (
        "import shutil; shutil.which = lambda name: 'prepared'",
        "from shutil import which\nSEEN = which('nothing')",
        "shutil.which is changed",
    ),
    "stand-in": (
        "sys.modules['base'] = type(sys)('base'); sys.modules['base']._mode = 'prepared'",
        "import base\nSEEN = base._mode",
        "base._mode is changed",
    ),
    "path": (
        "sys.path.append('extra')",
        "try:\n    from optional import SEEN\nexcept ImportError:\n    SEEN = None",
        "sys.path leads to another optional",
    ),
    "file": (
        "os.replace(tempfile.mkstemp(dir='.')[1], 'settings')",
        "with open('settings') as file:\n    SEEN = file.read() or 'prepared'",
        "settings is written before lib reads it",
    ),
    "rewriting": (
        "pytest.register_assert_rewrite('lib')",
        "SEEN = '@pytest_ar' in globals() and 'prepared'",
        "an import hook claims lib",
    ),
    "warning": (
        "warnings.simplefilter('error', FutureWarning)",
        "import warnings\ntry:\n    SEEN = warnings.warn('old', FutureWarning)\n"
        "except FutureWarning:\n    SEEN = 'prepared'",
        "a warning of lib may be an error",
    ),
}


def write_prepared(rig, kind):
    preparation, source, _ = PREPARATIONS[kind]
    base = "_mode = None\ndef configure():\n    global _mode\n    _mode = 'prepared'"
    write_libraries(rig, lib=source, base=base, heavy="")
    rig.write("extra/optional.py", "SEEN = 'prepared'")
    rig.write("settings", "old")
    return f"import os, sys, tempfile, warnings, pytest, heavy\n{preparation}\nimport lib\n"


@pytest.mark.parametrize("kind", PREPARATIONS)
def test_a_worker_whose_own_import_would_differ_starts_again(rig, kind):
    write_check(rig, "assert lib.SEEN == 'prepared'", write_prepared(rig, kind))
    because = f"not forked, because test_suite.py:3 imports lib, and {PREPARATIONS[kind][2]}"
    assert because in run_check(rig).stdout


def test_a_controller_whose_own_import_would_differ_starts_again_and_later_runs_know(rig):
    write_conftest(rig, write_prepared(rig, "setting") + "assert lib.SEEN == 'prepared'")
    write_check(rig, "import lib; assert lib.SEEN == 'prepared'")
    first, second = run_check(rig), run_check(rig)
    assert first.stdout.count("test session starts") == 1
    assert "each worker imports lib itself (conftest.py:3)" in second.stdout
    assert second.imports == {"heavy": 2, "base": 2, "lib": WORKERS + 1}


def test_a_library_that_the_suite_never_imports_has_no_effect(rig):
    write_libraries(rig, heavy="", patcher="import json\njson.patched = True")
    rig.write("test_left_out.py", "import pytest\ngive_up = pytest.skip\n")
    rig.write("sub/test_left_out_too.py", "import patcher")
    write_conftest(rig, "globals()['collect' + '_ignore'] = ['sub']")
    write_check(rig, "import json; assert not hasattr(json, 'patched')", "import heavy")
    assert "sub/test_left_out_too.py:1 did not import patcher" in run_check(rig).stdout
    assert run_check(rig).imports == {"heavy": 1}
