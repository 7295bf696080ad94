"""The controller's plugin, which puts gpugate's scheduler and source in xdist's place."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from typing import Any

import execnet
import pytest

from .. import assignments, groups, pytest_private
from ..crashes import Crashes
from ..libgpugate import GateError, Library
from ..summary import Summary
from . import MODE, SERIAL, names
from .scheduler import Scheduler
from .source import Launcher, Source


def _is_local(text: str) -> bool:
    count, _, rest = text.partition("*")
    spec = execnet.XSpec(rest if count.isdigit() else text)
    return bool(spec.popen) and not spec.via


def _reason_not_to_schedule(config: pytest.Config) -> str | None:
    """Returns why xdist has to keep its own scheduler, or None."""
    makers = config.hook.pytest_xdist_make_scheduler.get_hookimpls()
    if reason := names.incompatibility(Scheduler) or pytest_private.incompatibility():
        return reason
    if config.getoption("dist") not in groups.GROUPINGS:
        return f"of --dist {config.getoption('dist')}"
    if not all(map(_is_local, config.getoption("tx"))):
        return "some workers are remote"
    if any(maker.plugin_name not in ("dsession", "gpugate-controller") for maker in makers):
        return "another plugin has its own scheduler"
    return None


class Controller:
    def __init__(
        self, config: pytest.Config, library: Library, summary: Summary, launcher: Launcher | None
    ) -> None:
        self._library = library
        self._crashes = Crashes(config, library)
        self._summary = summary
        self._launcher = launcher
        self._assignments: assignments.Assignments | None = None
        self._source: Source | None = None
        self._serials = itertools.count(1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if not config.pluginmanager.has_plugin("dsession"):
            return
        if reason := _reason_not_to_schedule(config):
            if config.pluginmanager.has_plugin("gpugate-replay"):
                raise pytest.UsageError(
                    f"gpugate: --replay cannot order the tests, because {reason}"
                )
            self._summary.notes.append(
                f"tests were gated, but not ordered and no worker was retired, because {reason}"
            )
            if self._launcher:
                self._launcher.decline(reason)
            return
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpugate-board-"))
        os.environ[assignments.VARIABLE] = os.path.join(folder, "board")
        stack.callback(os.environ.pop, assignments.VARIABLE, None)
        self._assignments = assignments.Assignments(os.environ[assignments.VARIABLE])
        stack.callback(self._assignments.close)
        with contextlib.suppress(GateError):  # on an error, each worker probes for itself
            os.environ.update(self._library.list_gpus())
        config.pluginmanager.register(self._crashes, "gpugate-crashes")
        self._source = Source(config)
        if self._launcher:
            stack.enter_context(self._source.launching_with(self._launcher))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._source:
            self._source.await_released()

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[SERIAL] = next(self._serials)
        node.workerinput[MODE] = node.config.getoption("dist")

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> Scheduler | None:
        if not self._assignments or not self._source:
            return None
        scheduler = Scheduler(config, self._source, self._assignments, self._crashes)
        self._summary.sources.append(scheduler.notes)
        return scheduler
