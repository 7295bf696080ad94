"""Libraries that a fork would not carry over, and suites that a shared library would not suit."""

import sys
import textwrap

import pytest
from libraries import (
    WORKERS,
    run_check,
    write_check,
    write_conftest,
    write_installed,
    write_libraries,
)
from suite import pytest_command

pytestmark = pytest.mark.slow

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
    "own_number": ("import random\nNUMBER = random.Random().random()", " draws a random number"),
    "unique": ("import uuid\nNAME = uuid.uuid4()", ":7 draws a random number"),
    "seeder": ("import random\nrandom.seed(1)", " seeds"),
    "mapping": ("import mmap\nKEPT = mmap.mmap(-1, 8)", " maps shared memory"),
    "stream": ("import sys\nsys.stdout = sys.stderr", " changes a standard stream"),
    "umask": ("os.umask(0o27)", " changes the umask"),
    "logger": ("import logging\nlogging.basicConfig()", " changes the root logger"),
    "method": (
        "import multiprocessing\nmultiprocessing.set_start_method('spawn')",
        " changes multiprocessing's start method",
    ),
    "handler": ("import signal\nsignal.signal(signal.SIGUSR1, print)", " changes a signal handler"),
    "shower": ("import logging\nlogging.captureWarnings(True)", " changes how warnings are shown"),
    "scratch": ("import tempfile\ntempfile.tempdir = '.'", " changes the temporary folder"),
    "pid_name": ("NAMES = [f'/dev/shm/{PID}']", " has its process's id in NAMES"),
    "finalized": (
        "class Owner:\n    def __del__(self): pass\nKEPT = Owner()",
        " has an object with __del__ in KEPT",
    ),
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
    "entry": (
        "import base; base.TABLE['modes'].append('prepared')",
        "import base\nSEEN = base.TABLE['modes'][-1]",
        "base.TABLE is changed",
    ),
    "attribute": (
        "import base; base.options.mode = 'prepared'",
        "import base\nSEEN = base.options.mode",
        "base.options is changed",
    ),
    "installed entry": (
        "import installed; installed.TABLE['mode'] = 'prepared'",
        "import installed\nSEEN = installed.TABLE.get('mode')",
        "installed.TABLE is changed",
    ),
    "flag": (
        "sys._called_from_test = 'prepared'",
        "import sys\nSEEN = getattr(sys, '_called_from_test', None)",
        "sys._called_from_test is set",
    ),
    "stand-in": (
        "sys.modules['base'] = type(sys)('base')",
        "import base\nSEEN = hasattr(base, '_mode') or 'prepared'",
        "sys.modules already has another base",
    ),
    "standard stand-in": (
        "sys.modules['wave'] = type(sys)('wave')",
        "import wave\nSEEN = hasattr(wave, 'open') or 'prepared'",
        "sys.modules['wave'] is changed",
    ),
    "lookup": (
        "sys.path.append('extra')",
        "from importlib.util import find_spec\nSEEN = find_spec('optional') and 'prepared'",
        "sys.path leads to another optional",
    ),
    "new file": (
        "open('extra/new', 'w').close()",
        "SEEN = os.path.exists('extra/new') and 'prepared'",
        "extra/new is changed before lib is imported",
    ),
    "missing file": (
        "open('extra/new', 'w').close()",
        "try:\n    SEEN = open('extra/new') and 'prepared'\nexcept OSError:\n    SEEN = None",
        "extra/new is changed before lib is imported",
    ),
    "listing": (
        "open('extra/new', 'w').close()",
        "import glob\nSEEN = glob.glob('extra/n*') and 'prepared'",
        "extra is changed before lib is imported",
    ),
    "path": (
        "sys.path.append('extra')",
        "try:\n    from optional import SEEN\nexcept ImportError:\n    SEEN = None",
        "sys.path leads to another optional",
    ),
    "file": (
        "os.replace(tempfile.mkstemp(dir='.')[1], 'settings')",
        "with open('settings') as file:\n    SEEN = file.read() or 'prepared'",
        "settings is changed before lib is imported",
    ),
    "removed folder": (
        "import shutil; shutil.rmtree('cache', ignore_errors=True)",
        "os.makedirs('cache', exist_ok=True)\nSEEN = 'prepared'",
        "cache is changed before lib is imported",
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


BASE = """
class Options:
    mode = None

_mode, options, TABLE = None, Options(), {"modes": [None]}

def configure():
    global _mode
    _mode = "prepared"
"""


def write_prepared(rig, kind):
    preparation, source, _ = PREPARATIONS[kind]
    write_libraries(rig, lib=source, base=BASE, heavy="")
    write_installed(rig, installed="TABLE = {}")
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


def test_a_library_fills_anothers_registry_only_once_the_suite_imports_it(rig):
    write_libraries(rig, registry="NAMES = []", member="import registry\nregistry.NAMES.append(1)")
    head = "import registry\nBEFORE = list(registry.NAMES)\nimport member"
    write_check(rig, "assert (BEFORE, registry.NAMES) == ([], [1])", head)
    result = run_check(rig)
    assert "site/member.py changes registry.NAMES" in result.stdout
    assert result.imports["registry"] == 1


def test_a_change_that_an_import_takes_back_leaves_no_trace(rig):
    lib = """
        import sys, warnings
        folder = os.getcwd()
        sys.path.insert(0, f"{folder}/vendored")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            os.chdir("vendored")
            import inner
            os.chdir(folder)
        del sys.path[0]
    """
    write_libraries(rig, lib=lib)
    rig.write("vendored/inner.py", "")
    head = "import sys, warnings, lib\nwarnings.warn('harmless')"
    write_check(rig, "assert not any('vendored' in path for path in sys.path)", head)
    assert run_check(rig).imports == {"lib": 1}


@pytest.mark.parametrize(
    "setting", ["os.environ.update(NEW)", "patch.dict(os.environ, NEW).start()"]
)
def test_no_library_is_imported_before_variables_that_the_source_does_not_show(rig, setting):
    write_libraries(rig, lib="open('seen', 'a').write(os.environ.get('MODE', 'none') + ' ')")
    head = "import os\nfrom unittest.mock import patch\nNEW = {'MODE': 'set'}"
    write_conftest(rig, f"{head}\n{setting}\nimport lib")
    write_check(rig, "pass")
    run_check(rig)
    assert set((rig.work / "seen").read_text().split()) == {"set"}


def test_a_library_that_needs_an_unsafe_one_does_not_have_it_tried_again(rig):
    users = {f"user{number}": "import unsafe" for number in range(3)}
    write_libraries(rig, unsafe=UNSAFE["listener"][0], **users)
    write_check(rig, "pass", f"import {', '.join(users)}")
    assert run_check(rig).imports["unsafe"] == WORKERS + 1


def test_one_run_learns_of_every_library_that_a_patch_is_in_the_way_of(rig):
    write_libraries(rig, one="from shutil import which", two="from shutil import *")
    write_libraries(rig, heavy="from shutil import copy")
    write_check(rig, "pass", "import shutil\nshutil.which = print\nimport one\nimport two, heavy")
    assert "not forked" in run_check(rig).stdout
    assert run_check(rig).imports == {"heavy": 1, "one": WORKERS, "two": WORKERS}


def test_a_build_folder_counts_as_installed_and_the_standard_library_is_no_fault(rig):
    write_libraries(rig, built=UNSAFE["unique"][0], built__part="", plain="import multiprocessing")
    rig.write("site/built/lib/_native.so", "")
    write_check(rig, "pass", "import plain, built")
    assert run_check(rig).imports == {"built": 1, "plain": 1}


def test_an_editable_install_with_an_import_hook_is_shared(rig):
    hook = """
        import importlib.machinery, sys

        class Finder:
            def find_spec(name, path, target=None):
                return importlib.machinery.PathFinder.find_spec(name, ["checkout"])

        sys.meta_path.append(Finder)
    """
    write_libraries(rig, "checkout", built=UNSAFE["unique"][0], built__part="")
    rig.write("checkout/built/_native.so", "")
    rig.write("start/sitecustomize.py", textwrap.dedent(hook))
    rig.env["PYTHONPATH"] = str(rig.work / "start")
    write_check(rig, "pass", "import built")
    assert run_check(rig).imports == {"built": 1}


def test_libraries_may_change_their_own_state_between_imports(rig):
    base = """
        import _counter, functools
        from sys import modules
        started = False

        def seed(): pass

        def start():
            global started, seed
            started, seed = True, functools.wraps(seed)(lambda: None)
            _counter.count += 1
    """
    local = """
        import functools

        class Card:
            name = functools.cached_property(lambda self: "card")

        class Proxy:
            __dict__ = property(lambda self: 1 / 0)

        card, proxy = Card(), Proxy()
    """
    lib = "import _counter, local\nfrom base import modules, seed\n_counter.count += 1"
    write_installed(rig, _counter="count = 0", base=base, lib=lib)
    write_libraries(rig, local=local)
    head = "import base, copy, local\nbase.start(), copy.copy(local.card), local.card.name"
    write_check(rig, "pass", f"{head}\nimport lib")
    assert set(run_check(rig).imports.values()) == {1}


def test_a_package_may_be_replaced_by_a_later_import(rig):
    part = (
        "import sys, pkg\nnew = sys.modules['pkg'] = type(sys)('pkg')\nvars(new).update(vars(pkg))"
    )
    write_installed(rig, pkg="", pkg__part=part, user="import pkg")
    write_check(rig, "assert user.pkg is sys.modules['pkg']", "import sys, pkg.part, user")
    assert set(run_check(rig).imports.values()) == {1}


def test_a_file_that_was_there_before_is_never_taken_for_a_temporary_one(rig):
    write_libraries(rig, lib="os.system(f'touch kept-{PID}')\nopen(f'kept-{PID}', 'a').close()")
    write_check(rig, "assert os.path.exists(f'kept-{lib.PID}')", "import lib")
    imports = run_check(rig).imports["lib"]
    assert len(list(rig.work.glob("kept-*"))) == imports


def test_a_library_that_sets_a_default_of_a_framework_does_so_in_its_turn(rig):
    write_installed(rig, jax="class config:\n    jax_enable_x64 = False")
    write_installed(rig, lib="import jax\njax.config.jax_enable_x64 = True")
    head = "import jax\nBEFORE = jax.config.jax_enable_x64\nimport lib"
    write_check(rig, "assert jax.config.jax_enable_x64 and not BEFORE", head)
    assert "lib.py changes a default of jax" in run_check(rig).stdout


@pytest.mark.parametrize(("call", "imports"), [("seed(0)", WORKERS + 1), ("rand(5)", 1)])
def test_the_first_library_to_use_numpys_generator_may_draw_but_not_seed(rig, call, imports):
    write_installed(rig, lib=f"import numpy.random\nnumpy.random.{call}")
    write_check(rig, f"assert differs(numpy.random.rand()) == {imports == 1}", "import lib, numpy")
    command = [sys.executable, *pytest_command("-n", WORKERS)[1:]]
    assert run_check(rig, command=command).imports == {"lib": imports}
