"""Compile workers, with the real Triton. SUITE_PYTHON has it; see `make test-triton`."""

import json
import shutil
import subprocess
import textwrap

import pytest
from rig import ROOT, is_alive, wait_for
from suite import PYTHON, assert_passed, figure, notes, pytest_command, run_bare, write_suite

VERSION = subprocess.check_output(
    [PYTHON, "-c", "import importlib.metadata as m; print(m.version('triton'))"], text=True
).strip()

PRELUDE = """
import triton, triton.language as tl, triton_driver
from triton_driver import Pointer, logged

def launch(kernel, *arguments):
    return kernel[(1,)](Pointer(), *arguments).asm["ttir"]

def await_workers():
    '''Keeps the test from compiling for itself what the workers are expected to.'''
    until(lambda: len(logged("worker")) >= int(os.environ.get("AHEAD", 0)))

def await_cache():
    cache = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
    until(lambda: len(list(cache.glob("*/__grp__*"))) >= int(os.environ.get("AHEAD", 0)))

@triton.jit
def plain(X, VALUE: tl.constexpr):
    tl.store(X, VALUE)
"""

THREE_KERNELS = """
@pytest.mark.parametrize("value", [3.5, float("inf"), 7])
def test_plain(value):
    await_cache()
    assert "tt.store" in launch(plain, value)
"""

TUNING = """
def tuned(kernel):
    return triton.autotune([triton.Config({"VALUE": n}) for n in range(4)], [])(kernel)

def slow_in_tests(who, source):
    if who == "test":
        await_workers()

triton_driver.before_compile = slow_in_tests
"""


class Suite:
    def __init__(self, rig):
        self.rig = rig
        self.cache = rig.work / "triton-cache"
        self.log = rig.work / "compiles"
        rig.env |= {"TRITON_CACHE_DIR": str(self.cache), "COMPILES": str(self.log)}
        shutil.copy(ROOT / "tests/emulator/triton_driver.py", rig.work)

    def write(self, *parts):
        write_suite(self.rig, PRELUDE + "".join(map(textwrap.dedent, parts)))

    def run(self, *arguments, passes, ahead=0, options=(), keeps_cache=False, **variables):
        if not keeps_cache:
            shutil.rmtree(self.cache, ignore_errors=True)
        self.log.write_text("")
        command = self.rig.gated(pytest_command(*arguments), *options)
        result = self.rig.run(command, env={"AHEAD": str(ahead), **variables})
        assert_passed(self.rig, result, passes)
        assert "a fork called the driver" not in self.compiles()
        return result

    def compiles(self, who=""):
        return [line for line in self.log.read_text().splitlines() if line.startswith(who)]

    def records(self):
        exported = self.rig.gpugate("history", "export").stdout
        return [json.loads(line) for line in exported.splitlines()]

    def recipes(self):
        return [kernel[2] for record in self.records() for kernel in record.get("kernels", [])]

    def replace_history(self, records):
        assert self.rig.gpugate("history", "forget").returncode == 0
        self.rig.write("history.jsonl", "".join(json.dumps(record) + "\n" for record in records))
        assert self.rig.gpugate("history", "import", "history.jsonl").returncode == 0


@pytest.fixture
def suite(make_rig):
    return Suite(make_rig(cpu_slots=6).start_daemon())


@pytest.mark.parametrize(("target", "workers"), [("sm_90", "0"), ("gfx942", "2")])
def test_history_has_kernels_compiled_ahead_from_todays_source(suite, target, workers):
    suite.write(THREE_KERNELS)
    suite.run("-n", workers, passes=3, TARGET=target)
    assert (len(suite.compiles("test")), suite.compiles("worker")) == (3, [])
    assert all(target.removeprefix("sm_") in recipe for recipe in suite.recipes())
    suite.replace_history(suite.records())

    source = suite.rig.work / "test_suite.py"
    source.write_text(source.read_text().replace("VALUE)\n", "tl.abs(tl.load(X)) + VALUE)\n"))
    result = suite.run("-n", workers, passes=3, ahead=3, TARGET=target)
    assert (suite.compiles("test"), len(suite.compiles("worker"))) == ([], 3)
    # A worker reports a kernel a moment after it is in the cache.
    assert figure(result, r"kernels? compiled ahead in .*, and (\d+) used") >= 1
    assert "compiled ahead" in suite.rig.gpugate("report").stdout

    result = suite.run("-n", workers, passes=3, keeps_cache=True, TARGET=target)
    assert suite.compiles() == []
    assert len(suite.recipes()) == 3
    assert all(kernel[1] > 0 for record in suite.records() for kernel in record["kernels"])


def test_a_shard_gets_the_kernels_with_its_history_file(suite):
    suite.write("""
    @pytest.mark.parametrize("value", range(2))
    def test_plain(value):
        await_workers()
        launch(plain, value)
    """)
    suite.run(passes=2, options=["--trace", "history.jsonl"])
    suite.rig.gpugate("history", "forget")
    suite.run(passes=1, ahead=1, options=["--shard", "1/2", "--shard-history", "history.jsonl"])
    assert len(suite.compiles()) == len(suite.compiles("worker")) == 1


@pytest.mark.parametrize("place", ["module", "test"])
def test_a_tunings_configurations_are_compiled_side_by_side_before_any_is_timed(suite, place):
    in_test = """
    def test_tunes():
        @triton.jit
        def inner(X, VALUE: tl.constexpr):
            tl.store(X, VALUE)
        launch(tuned(triton.heuristics({})(inner)))
        with pytest.raises(ChildProcessError):
            os.wait()
    """
    suite.write(TUNING, in_test if place == "test" else "def test_tunes(): launch(tuned(plain))")
    suite.run(passes=1, ahead=3)
    lines = suite.compiles()
    assert sorted(line[-1] for line in lines[:4]) == list("0123")
    assert len(suite.compiles("worker")) >= 3
    assert lines[4:] == ["timing"] * 4


def test_workers_that_want_one_kernel_compile_it_once(suite):
    suite.write("""
    triton_driver.before_compile = lambda *_: (note("begun"), until(others_have_come))

    def others_have_come():
        if os.environ.get("GPUGATE_LIBRARY"):
            status = os.stat(os.environ["COMPILES"])
            return notes().count("launching") == 2 and time.time() - status.st_mtime > 0.3
        return notes().count("begun") == 2

    @pytest.mark.parametrize("n", range(2))
    def test_same(n):
        meet("launching", 2)
        launch(plain, 1)
    """)
    suite.log.write_text("")
    run_bare(suite.rig, "-n", "2")
    assert suite.compiles() == ["test plain 1"] * 2
    suite.run("-n", "2", passes=2)
    assert suite.compiles() == ["test plain 1"]


def test_a_kernel_that_takes_a_jit_function_is_compiled_ahead(suite):
    suite.write("""
    @triton.jit
    def double(x):
        return x * 2

    @triton.jit
    def apply(X, FUNCTION: tl.constexpr, TYPE: tl.constexpr):
        tl.store(X, FUNCTION(tl.load(X)).to(TYPE))

    def test_function():
        await_workers()
        assert "arith.mulf" in launch(apply, double, tl.float16)
    """)
    suite.run(passes=1)
    suite.run(passes=1, ahead=1)
    assert suite.compiles() == ["worker apply double fp16"]


# Each kernel stores 1 unless its test patches it to store 2, which Triton's key does not show.
PATCHED = """
import settings
from settings import get_value

@triton.jit
def by_module(X): tl.store(X, settings.VALUE)

@triton.jit
def by_class(X): tl.store(X, settings.Settings.VALUE)

@triton.jit
def by_callee(X): tl.store(X, get_value())

@triton.jit
def by_argument(X, FUNCTION: tl.constexpr): tl.store(X, FUNCTION())

@pytest.mark.parametrize("name", ["module", "class", "callee", "argument"])
def test_patched(name, monkeypatch):
    await_workers()
    if not os.environ.get("UNPATCHED"):
        monkeypatch.setattr(settings, "VALUE", tl.constexpr(2))
        monkeypatch.setattr(settings.Settings, "VALUE", tl.constexpr(2))
    arguments = [get_value] if name == "argument" else []
    assert "2.000000e+00" in launch(globals()[f"by_{name}"], *arguments)

def test_plain():
    launch(plain, 1)
"""

SETTINGS = """
import sys, triton, triton.language as tl
settings = sys.modules[__name__]
VALUE = tl.constexpr(1)

class Settings:
    VALUE = tl.constexpr(1)

@triton.jit
def get_value():
    return settings.VALUE
"""


def test_a_kernel_that_reads_what_the_key_omits_is_never_compiled_ahead(suite):
    suite.rig.write("settings.py", SETTINGS)
    suite.write(PATCHED)
    suite.log.write_text("")
    run_bare(suite.rig, env={"UNPATCHED": "1"})
    assert "4 failed, 1 passed" in run_bare(suite.rig).stdout
    suite.run(passes=5)
    suite.run(passes=5, ahead=1)
    assert suite.compiles("worker") == ["worker plain 1"]


CHANGED = """
import functools, sys
from triton.backends.nvidia.compiler import CUDABackend
from triton.language.extra import libdevice
this, pick, library = sys.modules[__name__], tl.minimum, tl.math
WAY = os.environ.get("WAY")

@triton.jit
def kernel(X):
    tl.store(X, library.exp(pick(tl.load(X), 2.0)).to(tl.float16))

@pytest.mark.gpugate(compile_ahead=WAY != "marker")
def test_changes(monkeypatch):
    await_cache()
    changes = {
        "function's alias": (this, "pick", tl.maximum),
        "wrapped alias": (this, "pick", functools.wraps(pick)(lambda *a, **k: tl.maximum(*a, **k))),
        "module's alias": (this, "library", libdevice),
        "type": (tl, "float16", tl.float64),
        "compiler": (CUDABackend, "make_cubin", functools.partialmethod(CUDABackend.make_cubin)),
        "knob": (triton.knobs.compilation, "front_end_debugging", True),
        "listener": (triton.knobs.compilation, "listener", lambda **_: None),
    }
    if WAY in changes:
        monkeypatch.setattr(*changes[WAY])
    launch(kernel)

def test_same():
    kernel.device_caches.clear()
    launch(kernel)
"""
WAYS = ["function's alias", "wrapped alias", "module's alias", "type", "compiler", "knob"]


def test_a_test_that_has_changed_anything_does_not_take_a_workers_kernel(suite):
    suite.write(CHANGED)
    suite.run(passes=2)
    records = suite.records()
    suite.run(passes=2, ahead=1)
    assert suite.compiles() == ["worker kernel"]
    for way in *WAYS, "listener", "marker":
        suite.replace_history(records)
        suite.run(passes=2, ahead=1, WAY=way)
        assert suite.compiles() == ["worker kernel", "test kernel"], way


def test_a_tuning_leaves_the_tests_alarm_hooks_and_mocks_alone(suite):
    suite.write(
        TUNING,
        """
        def test_alarm(monkeypatch):
            def ring(who, source):
                if who == "test" and not notes():
                    note("rung")
                    raise ZeroDivisionError

            monkeypatch.setattr(triton_driver, "before_compile", ring)
            with pytest.raises(ZeroDivisionError):
                launch(tuned(plain))

        def test_pre_hook():
            chosen = {"value": 0}
            configs = [
                triton.Config({}, num_warps=n, pre_hook=lambda _: chosen.update(value=9))
                for n in (1, 2)
            ]
            inner = triton.heuristics({"VALUE": lambda _: note(chosen["value"]) or 9})(plain)
            launch(triton.autotune(configs, [])(inner))
            assert "0" not in notes()

        def test_mocks(monkeypatch):
            @triton.jit
            def inner(X, VALUE: tl.constexpr):
                tl.store(X, VALUE)

            monkeypatch.setattr(os, "_exit", lambda status: None)
            launch(tuned(inner))
        """,
    )
    suite.rig.configure(cpu_slots=1)
    suite.rig.stop_daemon()
    suite.rig.start_daemon()
    suite.run(passes=3)


def test_a_program_that_calls_pytest_gets_triton_back_as_it_was(suite):
    suite.write("def test_nothing(): pass")
    program = """if True:
        import pytest, triton
        def hooks(): return triton.JITFunction._do_compile, triton.runtime.cache.triton_key
        before = hooks()
        assert pytest.main(["-p", "no:cacheprovider"]) == 0 and hooks() == before
    """
    result = suite.rig.run(suite.rig.gated([PYTHON, "-c", program]))
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_test_meets_its_own_errors_warnings_and_output(suite):
    suite.write("""
    import signal, warnings

    def misbehave(who, source):
        value = list(source.constants.values())[0]
        if value == 1 and who == "worker":
            os.kill(os.getpid(), signal.SIGSEGV)
        if value == 2:
            warnings.warn("a deprecated kernel")
        if value == 3:
            print("a remark")
        if value == 4 and who == "worker":
            note("too large" if not can_take(8 << 30) else "unbounded")

    def can_take(size):
        import mmap
        try:
            return bool(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
        except OSError:
            return False

    triton_driver.before_compile = misbehave

    @triton.jit
    def wrong(X, VALUE: tl.constexpr):
        tl.static_assert(VALUE == 0, "not this value")

    @triton.jit
    def calls_python(X):
        tl.store(X, launch(1))

    def test_crashes_workers():
        await_workers()
        launch(plain, 1)

    def test_warns():
        with pytest.warns(UserWarning, match="deprecated"):
            launch(plain, 2)

    def test_prints(capfd):
        launch(plain, 3)
        assert "a remark" in capfd.readouterr().out

    def test_large():
        launch(plain, 4)

    def test_fails():
        with pytest.raises(triton.CompilationError, match="not this value"):
            launch(wrong, 5)
        with pytest.raises(RuntimeError, match="Unsupported function"):
            launch(calls_python)
    """)
    suite.run(passes=5)
    suite.run(passes=5, ahead=5)
    assert suite.compiles("worker").count("worker plain 1") == 2
    assert suite.compiles("test") == [f"test plain {n}" for n in (1, 2, 3)] + ["test wrong 5"]
    assert notes(suite.rig) == ["too large"]


def test_stale_and_damaged_records_are_skipped(suite):
    suite.rig.write("unimported.py", "open('was-imported', 'w')")
    suite.write("def test_plain(): await_workers(); launch(plain, 1)")
    suite.run(passes=1)
    [record] = suite.records()
    [[_, _, recipe]] = record["kernels"]
    bad = [
        recipe[:50],
        recipe.replace("'plain'", "'gone'"),
        recipe.replace("'test_suite'", "'unimported'"),
        recipe.replace("'*fp32', ", ""),
        recipe.replace("triton 1", "triton 99"),
        "__import__('unimported')",
        "[" * 5000,
    ]
    assert recipe not in bad
    record["kernels"] = [[0, 0, text] for text in bad] + [None, [1], [0, 0, 5], [0, 0, recipe]]
    suite.replace_history([record])
    suite.run(passes=1, ahead=1)
    assert suite.compiles() == ["worker plain 1"]
    assert not (suite.rig.work / "was-imported").exists()


@pytest.mark.parametrize("way", ["option", "marker", "listener", "own cache"])
def test_a_suite_can_keep_its_compiles_to_itself(suite, way):
    suite.write(
        """
        WAY = os.environ.get("WAY")

        @pytest.mark.gpugate(compile_ahead=WAY != "marker")
        def test_counts(monkeypatch, tmp_path):
            await_workers()
            if WAY == "listener":
                monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **_: None)
            if WAY == "own cache":
                monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
            launch(plain, 1)

        def test_other():
            launch(plain, 2)
        """
    )
    options = ["--no-compile-ahead"] if way == "option" else []
    # The option and the marker hold even against a history that has the kernel.
    suite.run(passes=2, WAY=way if way in ("listener", "own cache") else "")
    suite.run(passes=2, ahead=0 if options else 1, options=options, WAY=way)
    assert "test plain 1" in suite.compiles()
    assert suite.compiles("worker") == ([] if options else ["worker plain 2"])


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_triton_without_the_hooks_is_named_in_the_summary(suite, workers):
    suite.write("""
    vars(triton.runtime.cache).pop("get_cache_key", None)

    def test_plain():
        launch(plain, 1)
    """)
    result = suite.run("-n", workers, passes=1)
    assert f"no kernel was compiled ahead, because Triton {VERSION} lacks" in result.stdout
    assert suite.recipes() == []


def test_a_compile_worker_ends_with_its_suite(suite):
    suite.write("""
    def hang(who, source):
        if who == "worker":
            note(os.getpid())
            time.sleep(600)

    triton_driver.before_compile = hang

    def test_plain():
        if os.environ["AHEAD"] == "0":
            launch(plain, 1)
        else:
            until(notes)
    """)
    suite.run(passes=1)
    suite.run(passes=1, ahead=1)
    wait_for(lambda: not is_alive(int(notes(suite.rig)[0])), "the worker's end")
