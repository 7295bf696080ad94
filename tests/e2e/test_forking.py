"""Workers come from a parent that has imported their libraries, and behave as under xdist."""

import json
import os
import re
import signal
import sys

import pytest
from libraries import (
    WORKERS,
    run_check,
    write_check,
    write_conftest,
    write_installed,
    write_libraries,
)
from rig import is_alive, wait_for
from suite import PYTHON, assert_passed, notes, pytest_command, retired, run_gated, write_suite

FORKED = f"{WORKERS} workers forked after one import of"


def test_a_library_is_imported_once_wherever_the_suite_imports_it(rig):
    names = ["in_conftest", "in_helper", "in_module", "optional", "by_name", "in_folder"]
    write_libraries(rig, **dict.fromkeys(names, ""), pkg="", pkg__part="")
    write_conftest(rig, "import in_conftest, helper\nfrom pkg import part")
    rig.write("helper.py", "import in_helper, os\nPID = os.getpid()")
    rig.write("sub/test_empty.py", "from in_folder import PID")
    head = """
        import pytest, helper, in_module
        try:
            import optional, missing, never_reached
        except ImportError:
            pass
        by_name = pytest.importorskip("by_name")
    """
    write_check(rig, "assert helper.PID == os.getpid()", head)
    result = run_check(rig)
    assert result.imports == dict.fromkeys([*names, "pkg", "pkg.part"], 1)
    assert FORKED in result.stdout
    spawned = run_check(rig, options=["--no-fork"])
    assert (spawned.imports["in_conftest"], spawned.imports["in_module"]) == (WORKERS + 1, WORKERS)
    assert "forked" not in spawned.stdout


def test_a_replacement_imports_nothing_again(make_rig):
    rig = make_rig().start_daemon()
    write_libraries(rig, heavy="")
    write_conftest(rig, "import heavy")
    write_suite(rig, "@pytest.mark.parametrize('c', range(9))\ndef test_it(c):\n    torch.leak(1)")
    result = run_gated(rig, "-n", "1")
    assert_passed(rig, result, 9)
    assert retired(result) >= 1
    assert "a worker's successor was ready after" in result.stdout
    assert (rig.work / "imports").read_text() == "heavy\n"


def test_a_suite_that_opens_the_driver_first_shares_from_its_second_run(rig):
    write_libraries(rig, heavy="")
    write_conftest(rig, "import torch\nif torch.cuda.device_count():\n    import heavy")
    write_check(rig, "import torch; torch.empty(1)")
    assert run_check(rig).imports["heavy"] == WORKERS + 1
    assert run_check(rig).imports["heavy"] == 1


def test_each_library_has_the_environment_that_it_would_have_had(rig):
    names = ["early", "constant", "computed", "own", "in_module"]
    write_libraries(rig, **{name: f"SEEN = os.environ.get('{name.upper()}')" for name in names})
    write_conftest(
        rig,
        """
        import os, early, per_worker
        os.environ["CONSTANT"] = "1"
        import constant
        os.environ["COMPUTED"] = str(1 + 1)
        import computed
        """,
    )
    rig.write(
        "per_worker.py", "import os\nos.environ['OWN'] = os.getenv('PYTEST_XDIST_WORKER', '')"
    )
    write_check(
        rig,
        """
        assert (early.SEEN, constant.SEEN, computed.SEEN) == (None, "1", "2")
        assert (own.SEEN, in_module.SEEN) == (worker_id, "3")
        """,
        "import os, early, constant, computed, own\n"
        "os.environ['IN_MODULE'] = '3'\nimport in_module",
    )
    result = run_check(rig)
    assert FORKED in result.stdout
    assert [result.imports[name] for name in ("early", "constant", "in_module")] == [1, 1, 1]
    assert result.imports["computed"] == 2  # the controller could not wait for the parent
    assert "site/own.py:6 reads OWN, which differs between workers" in result.stdout


def test_what_the_controller_sets_for_its_workers_reaches_their_libraries_and_interpreters(rig):
    write_libraries(rig, lib="SEEN = os.environ.get('LATER')")
    write_check(rig, "assert lib.SEEN == '1'", "import lib")
    write_conftest(rig, "import os, lib\nos.environ['LATER'] = '1'")
    assert FORKED in run_check(rig).stdout
    write_check(rig, "import sys; assert not sys.flags.hash_randomization")
    write_conftest(rig, "import os, lib\nos.environ['PYTHONHASHSEED'] = '0'")
    assert FORKED in run_check(rig).stdout


def test_a_library_takes_effect_only_when_the_suite_imports_it(rig):
    write_libraries(
        rig,
        pkg="",
        pkg__part="""
            import logging, sys, warnings
            os.environ["SET_BY_LIBRARY"] = "1"
            sys.path.append("/added")
            sys.path.insert(0, "/first")
            warnings.warn("imported late", FutureWarning, stacklevel=2)
            warnings.filterwarnings("ignore", "imported late")
            handler = logging.StreamHandler()
            """,
    )
    head = """
        import os, sys, pkg
        assert "pkg.part" not in sys.modules and not hasattr(pkg, "part")
        assert "SET_BY_LIBRARY" not in os.environ and "/added" not in sys.path
        from pkg import part
        assert sys.modules["pkg.part"] is part and os.environ["SET_BY_LIBRARY"]
        assert (sys.path[0], sys.path[-1]) == ("/first", "/added")
        assert part.handler.stream.fileno() == sys.stderr.fileno()
    """
    write_check(rig, "pass", head)
    result = run_check(rig)
    assert result.imports == {"pkg": 1, "pkg.part": 1}
    assert "test_suite.py:5: FutureWarning: imported late" in result.stdout


def test_what_a_library_keeps_is_as_good_as_the_workers_own(rig):
    write_installed(
        rig, source="import random\nseeded, restored = random.Random(), random.Random()"
    )
    seeder = """
        import random, source
        from os import urandom
        assert os.stat in os.supports_dir_fd
        KEPT = [urandom]

        class Own(random.Random):
            def seed(self, a):
                super().seed(a)

        own = Own()
        source.seeded.seed(a=1)
        source.restored.setstate(source.seeded.getstate())
    """
    lazy = """
        def __getattr__(name):
            if name != "single":
                raise AttributeError(name)
            from .part import Kind
            return globals().setdefault(name, Kind())
    """
    write_libraries(rig, seeder=seeder, user="from lazy import single")
    write_installed(rig, lazy=lazy, lazy__part="class Kind: pass")
    body = """
        assert source.seeded.random() == source.restored.random() == random.Random(1).random()
        assert pickle.loads(pickle.dumps(seeder.KEPT))[0] is seeder.urandom is os.urandom
        assert user.single is single
    """
    write_check(
        rig, body, "import pickle, random, source, seeder\nfrom lazy import single\nimport user"
    )
    assert set(run_check(rig).imports.values()) == {1}


def test_an_import_error_reads_as_it_does_without_forks(rig):
    write_libraries(rig, heavy="", broken="import heavy\nraise ValueError('no good')")
    rig.write("test_a.py", "import heavy\nimport broken")
    rig.write("test_b.py", "import heavy\nimport missing")
    texts = [
        rig.run(rig.gated(pytest_command("-n", "1"), *options)).stdout
        for options in ([], ["--no-fork"])
    ]
    assert "1 workers forked" in texts[0]
    forked, spawned = (re.search("= ERRORS =(.*?)generated xml", text, re.S)[1] for text in texts)
    assert "no good" in forked == spawned


def test_a_library_cannot_read_the_runs_input_which_may_be_closed(rig):
    write_libraries(rig, lib="INPUT = os.read(0, 9)")
    write_conftest(rig, "import lib\nassert not lib.INPUT")
    write_check(rig, "pass")
    for script in ('echo typed | "$@"', 'exec "$@" <&-'):
        result = run_check(rig, command=["sh", "-c", script, "sh", *pytest_command("-n", WORKERS)])
        assert FORKED in result.stdout


def test_a_worker_that_xdist_fails_in_is_ended_at_once(rig):
    conftest = """
        import atexit, os

        def note(word):
            with open("notes", "a") as file:
                print(word, file=file)

        if "PYTEST_XDIST_WORKER" in os.environ:
            atexit.register(note, "exit")
            raise SystemError

        def pytest_testnodedown():
            note("down")
    """
    write_conftest(rig, conftest)
    write_suite(rig, "def test_it(): pass")
    run_gated(rig, "-n", "1", "--max-worker-restart", "0")
    assert notes(rig) == ["exit", "down"]


def test_a_parent_that_is_stuck_in_an_import_ends_with_the_controller(rig):
    write_libraries(rig, stuck="import time\nprint(PID, file=open('notes', 'a'))\ntime.sleep(600)")
    write_conftest(rig, "import os\nprint(os.getpid(), file=open('notes', 'a'))")
    write_check(rig, "pass", "import stuck")
    rig.start(rig.gated(pytest_command("-n", "1")))
    wait_for(lambda: len(notes(rig)) == 2)
    controller, parent = map(int, notes(rig))
    os.kill(controller, signal.SIGKILL)
    wait_for(lambda: not is_alive(parent), "the parent to end")


OWN_STATE = """
import atexit, gzip, os, random, socket, tempfile, lib, pytest

WORKER = os.environ.get("PYTEST_XDIST_WORKER", "controller")
FOLDER = tempfile.TemporaryDirectory(dir=".", prefix="left-")
FILE = tempfile.NamedTemporaryFile(dir=".", prefix="left-")
SERVER = socket.create_server(("127.0.0.1", 0))
VALUES = [WORKER, FOLDER.name, SERVER.getsockname(), random.random(), lib.generator.random()]
plain, packed = open(f"{WORKER}.txt", "w"), gzip.open(f"{WORKER}.gz", "wt")
plain.write("not flushed"), packed.write("not flushed")
atexit.register(lambda: open(f"{WORKER}.exit", "w").close())

def pytest_sessionfinish(session):
    getattr(session.config, "workeroutput", {})["values"] = list(map(str, VALUES))

@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    with open("values", "a") as file:
        print(*node.workeroutput["values"], sep="\\n", file=file)
"""


def test_each_worker_has_its_own_id_numbers_files_and_exit(rig):
    import gzip

    write_libraries(
        rig,
        lib="""
            import atexit, random
            generator = random.Random()
            atexit.register(lambda: open(f"lib-{os.getpid()}.exit", "w").close())
            """,
    )
    write_conftest(rig, OWN_STATE)
    write_check(rig, "import sys; assert sys.argv == ['-c']")
    assert run_check(rig).imports == {"lib": 1}
    values = (rig.work / "values").read_text().splitlines()
    assert len(set(values)) == len(values) == 5 * WORKERS
    for worker in ("gw0", "gw1"):
        assert worker in values
        assert (rig.work / f"{worker}.exit").exists()
        assert (rig.work / f"{worker}.txt").read_text() == "not flushed"
        assert gzip.decompress((rig.work / f"{worker}.gz").read_bytes()) == b"not flushed"
    assert len(list(rig.work.glob("lib-*.exit"))) == WORKERS + 1
    assert not list(rig.work.glob("left-*"))


def test_a_worker_waits_for_its_threads_and_runs_the_exit_handlers_of_c(rig):
    write_libraries(rig, lib="")
    write_check(
        rig,
        """
        import ctypes, threading
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"buffered", ctypes.c_void_p(libc.fopen(f"{worker_id}.c".encode(), b"w")))
        def late():
            threading.main_thread().join()
            pathlib.Path(f"{worker_id}.thread").touch()
        threading.Thread(target=late, daemon=False).start()
        """,
        "import lib",
    )
    run_check(rig)
    assert (rig.work / "gw0.c").read_text() == "buffered"
    assert (rig.work / "gw1.thread").exists()


@pytest.mark.slow
def test_a_forked_workers_stack_is_no_deeper(rig):
    write_libraries(rig, lib="")
    body = """
        assert sys.exc_info()[1] is None and not hasattr(sys, "last_value")
        pathlib.Path("depth").write_text(str(len(inspect.stack(0))))
    """
    write_check(rig, body, "import inspect, sys, lib")
    depths = []
    for options in ([], ["--no-fork"]):
        run_check(rig, options=options)
        depths.append((rig.work / "depth").read_text())
    assert depths[0] == depths[1]


@pytest.mark.parametrize("start", ["-p", "pytest.main", "-O"])
def test_a_controller_that_is_not_fit_to_be_forked_gets_a_parent_of_its_own(rig, start):
    write_libraries(rig, heavy="", plugin="WORKER = os.environ.get('PYTEST_XDIST_WORKER')")
    write_conftest(rig, "import heavy")
    body = "assert plugin.WORKER == worker_id\nif not __debug__: raise SystemError"
    write_check(rig, body, "import plugin")
    arguments = pytest_command("-n", str(WORKERS))[3:]
    main = "import sys, plugin, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    command = {
        "-p": [PYTHON, "-m", "pytest", "-p", "plugin", *arguments],
        "pytest.main": [PYTHON, "-c", main, *arguments],
        "-O": [PYTHON, "-O", "-m", "pytest", *arguments],
    }[start]
    result = run_check(rig, command=command)
    assert result.imports["heavy"] == 2
    assert FORKED in result.stdout


def test_an_installed_plugin_that_reads_the_workers_id_is_imported_by_each(rig):
    write_libraries(rig, heavy="", plugin="WORKER = os.environ.get('PYTEST_XDIST_WORKER')")
    rig.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    rig.write("site/plugin-1.dist-info/entry_points.txt", "[pytest11]\nplugin = plugin\n")
    write_check(rig, "import plugin; assert plugin.WORKER == worker_id", "import heavy")
    assert run_check(rig).imports == {"heavy": 1, "plugin": WORKERS + 1}


@pytest.mark.slow
def test_edited_code_is_never_stale_and_a_damaged_history_costs_nothing(rig):
    write_libraries(rig, lib="import socket\nKEPT = socket.socket()\nVALUE = 1")
    write_check(rig, "assert lib.VALUE == 1", "import lib")
    assert run_check(rig).imports["lib"] == WORKERS + 1
    write_libraries(rig, lib="VALUE = 22")
    write_check(rig, "assert lib.VALUE == 22", "import lib")
    assert run_check(rig).imports["lib"] == 1
    (history,) = (rig.folder / "state/imports").iterdir()
    wrong = {"files": {}, "entries": [["Unshared", "lib", None, []], ["Made", "lib", 1e999, []]]}
    for damaged in (history.read_text()[:-9], json.dumps(wrong)):
        history.write_text(damaged)
        assert run_check(rig).imports["lib"] == 1


def test_the_run_goes_on_without_its_parent(rig):
    write_suite(
        rig,
        """
        @pytest.mark.parametrize("case", range(9))
        def test_it(case):
            if case == 0:
                os.kill(os.getppid(), 9)
            torch.leak(1)
        """,
    )
    result = run_gated(rig, "-n", "1")
    assert_passed(rig, result, 9)
    assert "workers were started anew, not forked, because the parent has ended" in result.stdout


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_nothing_stays_resident(rig, ending):
    write_suite(
        rig,
        """
        def test_it():
            note(f"{os.environ['CONTROLLER']} {os.getppid()} {os.getpid()}")
            until(lambda: "go" in notes())
        """,
    )
    write_conftest(rig, "import os\nos.environ.setdefault('CONTROLLER', str(os.getpid()))")
    process = rig.start(rig.gated(pytest_command("-n", "1")))
    pids = [int(pid) for pid in wait_for(lambda: notes(rig))[0].split()]
    for pid in {None: [], signal.SIGINT: pids, signal.SIGKILL: pids[:1]}[ending]:
        os.kill(pid, ending)
    rig.write("notes", "go\n")
    assert rig.finish(process).returncode in {None: [0], signal.SIGINT: [2]}.get(ending, [137, -9])
    wait_for(lambda: not any(map(is_alive, pids)), "the parent and the worker to end")


@pytest.mark.slow
def test_numpy_is_shared_with_its_threads_on_and_draws_differently_in_each_worker(rig):
    assert "OMP_NUM_THREADS" not in rig.env
    write_libraries(rig, lib="import numpy, numpy.random\nnumpy.ones((300, 300)) @ numpy.ones(300)")
    write_conftest(rig, "import lib")
    body = """
        assert (numpy.ones((300, 300)) @ numpy.ones((300, 300)))[0, 0] == 300
        assert differs(numpy.random.rand())
    """
    write_check(rig, body, "import numpy")
    result = run_check(rig, command=[sys.executable, *pytest_command("-n", WORKERS)[1:]])
    assert result.imports == {"lib": 1}


@pytest.mark.slow
@pytest.mark.parametrize("measures", ["--cov=measured", "--cov-config=settings", "a conftest"])
def test_lines_that_run_at_import_are_covered(rig, measures):
    source = "if PID:\n    A = 1\nelse:\n    A = 2"
    write_libraries(rig, measured=source, heavy="")
    write_check(rig, "pass", "import heavy, measured")
    rig.write("settings", "[run]\nsource_pkgs = measured\n")
    arguments = ["--cov", "--cov-branch", measures, "--cov-report="]
    if measures == "a conftest":
        arguments = []
        start = "cov = coverage.Coverage(source=['measured'], branch=True, data_suffix=True)"
        write_conftest(
            rig, f"import atexit, coverage\n{start}\ncov.start()\natexit.register(cov.save)"
        )
    elif measures == "--cov=measured":
        arguments = arguments[1:]
    rig.env["PYTEST_ADDOPTS"] = ""
    reports = []
    for gated in (False, True):
        command = [sys.executable, *pytest_command("-n", WORKERS, *arguments)[1:]]
        result = run_check(rig, command=command, gated=gated)
        rig.run([sys.executable, "-m", "coverage", "combine"])
        reports.append(rig.run([sys.executable, "-m", "coverage", "report", "-m"]).stdout)
        (rig.work / ".coverage").unlink()
    assert "measured.py" in reports[0]
    assert reports[0] == reports[1]
    assert result.imports["heavy"] == 1 or not arguments


def test_watching_imports_draws_no_random_number(rig):
    rig.write("start/sitecustomize.py", "import random\nrandom.seed(7)")
    rig.env["PYTHONPATH"] = str(rig.work / "start")
    test = "def test_it():\n    assert random.random() == random.Random(7).random()"
    rig.write("test_suite.py", f"import random\n{test}")
    assert_passed(rig, run_gated(rig), 1)
