"""gpugate's pytest plugin, which `gpugate run` loads. PYTEST_DONT_REWRITE

The plugin marks where tests begin and end, empties framework caches, reruns the attempts that the
daemon discards, and carries the daemon's orders to xdist. All of this goes through libgpugate.
Outside `gpugate run`, the plugin offers only its marker, --gpugate and the options for shards.

The daemon chooses the schedule and the verdicts. The plugin overrules the daemon in two cases, each
on a fact that only pytest's process knows:

- An attempt whose error was hidden from pytest is rerun even if the daemon then says that the
  attempt counts, because no true report of it is left (Attempts._end).
- A group that has begun stays with its worker when one of its tests skips and is to be tried on a
  larger GPU, because the group's fixtures are there (WorkerLoop._run_group).
"""

from __future__ import annotations

import functools
import os
import sys
import traceback

import pytest

from . import assignments, imports, pytest_private
from .attempts import Attempts
from .benchmarks import Benchmarks
from .compiles.plugin import Compiles
from .libgpugate import GateError, Library
from .marks import Marks
from .placement import place_worker
from .replay import Replay
from .retry_process import Starter
from .summary import Summary
from .timeouts import Timeouts

pytest_plugins = [
    "pytest_gpugate.coverage",
    "pytest_gpugate.relaunch",
    "pytest_gpugate.retry_process",
    "pytest_gpugate.shards",
]

# A process has one lane. A second session, as under pytester, is part of the first session's task.
_lane_holder: pytest.Config | None = None
_LIBRARY = pytest.StashKey[Library]()
_ASSIGNMENTS_PATH = pytest.StashKey[str]()
_STARTER = pytest.StashKey[Starter]()
_FORKING = "gpugate-forking"


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def _may_fork() -> bool:
    return not _is_set("GPUGATE_NO_FORK")


def _is_xdist_worker() -> bool:
    """xdist tells its worker's config only once the conftests have been loaded."""
    namespaces = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(n.get("__name__") == "__channelexec__" and "workerinput" in n for n in namespaces)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """This is the first hook that pytest calls, and the one before it loads the next plugin."""
    is_first_gated = os.environ.get("GPUGATE_LIBRARY") and _lane_holder is None
    if is_first_gated and _may_fork() and not _is_xdist_worker():
        from .warm.controller import Forking

        pluginmanager.register(Forking(), _FORKING)


def _open_lane(config: pytest.Config) -> None:
    global _lane_holder
    path = os.environ.get("GPUGATE_LIBRARY")
    if not path or _lane_holder is not None:
        return
    _lane_holder = config
    config.add_cleanup(_release_lane)
    # The variable is removed, so that a pytest inside a test does not take itself for a worker.
    assignments_path = os.environ.pop(assignments.VARIABLE, None)
    try:
        library = Library(path)
        if not assignments_path:
            os.environ["GPUGATE_RUN"] = str(library.begin_run())
        lane = library.join(worker=bool(assignments_path))
    except (OSError, GateError) as error:
        raise pytest.UsageError(f"gpugate: {error}") from None
    if lane is None:
        return
    os.environ["GPUGATE_LANE"] = str(lane)
    config.stash[_LIBRARY] = library
    if assignments_path:
        config.stash[_ASSIGNMENTS_PATH] = assignments_path
        place_worker(library)
        if _may_fork():
            from .warm.worker import StartUp

            config.pluginmanager.register(StartUp(config), "gpugate-start-up")
        imports.check_during_start_up(config, functools.partial(imports.exit_if_retired, library))
    if _is_set("GPUGATE_RETRY_ALONE"):
        config.stash[_STARTER] = Starter()


def _release_lane() -> None:
    global _lane_holder
    _lane_holder = None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The lane is opened before any conftest is imported, because a conftest may use the GPU."""
    _open_lane(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gpugate(vram=None, gpus=1, exclusive=False, rerun=True, compile_ahead=True): start the "
        "test only once `vram`, such as '4G', is reserved on its first `gpus` GPUs; with "
        "`exclusive`, no other runs on them; without `rerun`, it never runs twice; without "
        "`compile_ahead`, it compiles its own kernels",
    )
    _open_lane(config)  # the hook above is not called if a conftest loaded this plugin
    library = config.stash.get(_LIBRARY, None)
    if library is None:
        return
    plugins = config.pluginmanager
    summary = Summary(library)
    if incompatibility := pytest_private.incompatibility():
        summary.notes.append(f"no test could be rerun, because {incompatibility}")
    marks = Marks()
    attempts = Attempts(
        library,
        marks,
        config.stash.get(_STARTER, None),
        may_rerun=not (os.environ.get("GPUGATE_NO_RERUN") or incompatibility),
        stops_early=bool(config.getoption("maxfail", 0)),
    )
    plugins.register(attempts, "gpugate-attempts")
    plugins.register(attempts.fixtures, "gpugate-shared-fixtures")
    plugins.register(attempts.interruption, "gpugate-interruption")
    plugins.register(summary, "gpugate-summary")
    summary.sources.append(attempts.other_runners.notes)
    if replay := Replay.if_asked(summary):
        plugins.register(replay, "gpugate-replay")
    if Benchmarks.are_needed(config):
        plugins.register(Benchmarks(config, marks, summary), "gpugate-benchmarks")
    timeouts = Timeouts.for_config(config, attempts)
    if timeouts is not None:
        plugins.register(timeouts, "gpugate-timeouts")
    if not _is_set("GPUGATE_NO_COMPILE_AHEAD"):
        board = config.stash.get(_ASSIGNMENTS_PATH, None)
        compiles = Compiles(config, library, board and os.path.dirname(board))
        summary.sources.append(compiles.notes)
        plugins.register(compiles, "gpugate-compiles")
    if hasattr(config.hook, "pytest_xdist_make_scheduler"):
        _register_with_xdist(config, library, attempts, summary)


def _register_with_xdist(
    config: pytest.Config, library: Library, attempts: Attempts, summary: Summary
) -> None:
    plugins = config.pluginmanager
    if not hasattr(config, "workerinput"):
        from .xdist_bridge.controller import Controller

        forking = plugins.get_plugin(_FORKING)
        if forking:
            summary.sources.append(forking.notes)
        plugins.register(Controller(config, library, summary, forking), "gpugate-controller")
    elif assignments_path := config.stash.get(_ASSIGNMENTS_PATH, None):
        from .xdist_bridge.worker import Worker

        shared = assignments.Assignments(assignments_path)
        plugins.register(Worker(config, library, attempts, shared), "gpugate-worker")
