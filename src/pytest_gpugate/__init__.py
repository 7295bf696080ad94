"""gpugate's pytest plugin. `gpugate run` offers it; anywhere else it only declares its marker.

It marks where tests begin and end, empties framework caches, reruns attempts that gpugate gave up,
and relays the daemon's orders to xdist. It decides nothing itself, and reaches the daemon only
through libgpugate.
"""

from __future__ import annotations

import os

import pytest

from . import board
from .attempts import Attempts
from .imports import Imports
from .library import GateError, Library
from .placement import Placement
from .summary import Summary
from .timeouts import Timeouts

pytest_plugins = ["pytest_gpugate.coverage", "pytest_gpugate.relaunch", "pytest_gpugate.shards"]

# A process has one lane. A second session in it, as under pytester, runs within the first's task.
_lane_holder: pytest.Config | None = None
_LIBRARY = pytest.StashKey[Library]()
_BOARD_PATH = pytest.StashKey[str]()


def _open_lane(config: pytest.Config) -> None:
    global _lane_holder
    path = os.environ.get("GPUGATE_LIBRARY")
    if not path or _lane_holder is not None:
        return
    _lane_holder = config
    config.add_cleanup(_release_lane)
    # Taken out of the environment, so that a pytest inside a test does not think itself a worker.
    board_path = os.environ.pop(board.VARIABLE, None)
    try:
        library = Library(path)
        if not board_path:
            os.environ["GPUGATE_RUN"] = str(library.begin_run())
        lane = library.join(worker=bool(board_path))
    except (OSError, GateError) as error:
        raise pytest.UsageError(f"gpugate: {error}") from None
    if lane is None:
        return
    os.environ["GPUGATE_LANE"] = str(lane)
    config.stash[_LIBRARY] = library
    if board_path:
        config.stash[_BOARD_PATH] = board_path
        config.pluginmanager.register(Placement(library), "gpugate-placement")
        imports = Imports(library)
        config.pluginmanager.register(imports, "gpugate-imports")
        config.add_cleanup(imports.leave_if_retired)  # which is all that follows a conftest's error


def _release_lane() -> None:
    global _lane_holder
    _lane_holder = None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest may use the GPU, so the lane has to exist before any is imported."""
    _open_lane(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gpugate(vram=None, gpus=1, exclusive=False, rerun=True): start the test only once "
        "`vram`, such as '4G', is reserved on its first `gpus` GPUs; with `exclusive`, no other "
        "runs on them; without `rerun`, it never runs twice",
    )
    _open_lane(config)  # if a conftest is what named this plugin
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

        board_path = config.stash.get(_BOARD_PATH, None)
        if not hasattr(config, "workerinput"):
            plugins.register(
                xdist_bridge.Controller(config, library, summary), "gpugate-controller"
            )
        elif board_path:
            worker = xdist_bridge.Worker(config, library, attempts, board.Board(board_path))
            plugins.register(worker, "gpugate-worker")
