"""gpugate's pytest plugin, which `gpugate run` loads.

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

import os

import pytest

from . import assignments
from .attempts import Attempts
from .imports import Imports
from .libgpugate import GateError, Library
from .placement import Placement
from .summary import Summary
from .timeouts import Timeouts

pytest_plugins = ["pytest_gpugate.coverage", "pytest_gpugate.relaunch", "pytest_gpugate.shards"]

# A process has one lane. A second session, as under pytester, is part of the first session's task.
_lane_holder: pytest.Config | None = None
_LIBRARY = pytest.StashKey[Library]()
_ASSIGNMENTS_PATH = pytest.StashKey[str]()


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
        config.pluginmanager.register(Placement(library), "gpugate-placement")
        imports = Imports(library)
        config.pluginmanager.register(imports, "gpugate-imports")
        # After an error in a conftest, pytest calls no hook and runs only the cleanups.
        config.add_cleanup(imports.exit_if_retired)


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
        "gpugate(vram=None, gpus=1, exclusive=False, rerun=True): start the test only once "
        "`vram`, such as '4G', is reserved on its first `gpus` GPUs; with `exclusive`, no other "
        "runs on them; without `rerun`, it never runs twice",
    )
    _open_lane(config)  # the hook above is not called if a conftest loaded this plugin
    library = config.stash.get(_LIBRARY, None)
    if library is None:
        return
    plugins = config.pluginmanager
    attempts = Attempts(
        library,
        may_rerun=not os.environ.get("GPUGATE_NO_RERUN"),
        stops_early=bool(config.getoption("maxfail", 0)),
    )
    summary = Summary(library)
    plugins.register(attempts, "gpugate-attempts")
    plugins.register(summary, "gpugate-summary")
    timeouts = Timeouts.for_config(config, attempts)
    if timeouts is not None:
        plugins.register(timeouts, "gpugate-timeouts")
    if hasattr(config.hook, "pytest_xdist_make_scheduler"):
        from . import xdist_bridge

        assignments_path = config.stash.get(_ASSIGNMENTS_PATH, None)
        if not hasattr(config, "workerinput"):
            plugins.register(
                xdist_bridge.Controller(config, library, summary), "gpugate-controller"
            )
        elif assignments_path:
            shared = assignments.Assignments(assignments_path)
            worker = xdist_bridge.Worker(config, library, attempts, shared)
            plugins.register(worker, "gpugate-worker")
