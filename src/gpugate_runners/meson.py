"""Follows `meson test`, which runs all tests in one event loop. It is tested from 1.0 on."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from typing import Any
from xml.etree import ElementTree

from . import has_all
from .shim import Outcome, Shim

_RECHECK_SECONDS = 0.05
_ADDED_ASAN_OPTION = "verify_asan_link_order=0"
_OUTCOMES = {"OK": Outcome.PASSED, "UNEXPECTEDPASS": Outcome.PASSED, "SKIP": Outcome.SKIPPED}

_shim: contextvars.ContextVar[Shim] = contextvars.ContextVar("shim")


async def _next_attempt(shim: Shim) -> dict[str, str] | None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(shim.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(shim.fileno())
    return shim.next_attempt()


def _public(state: dict[str, Any]) -> dict[str, Any]:
    """Copies what an attempt changes. The private number is given once, when it is first shown."""
    return {
        name: list(value) if isinstance(value, list) else value
        for name, value in state.items()
        if not name.startswith("_")
    }


async def _attempts(run_command: Any, runner: Any, shim: Shim, *arguments: Any) -> None:
    run = runner.runobj
    fresh = _public(vars(run))
    while environment := await _next_attempt(shim):
        vars(run).update(_public(fresh), env=environment)
        await run_command(runner, *arguments)
        run.env = fresh["env"]
        if run.res.name == "INTERRUPT":
            return
        shim.end_attempt(
            _OUTCOMES.get(run.res.name, Outcome.FAILED),
            f"{run.stdo or ''}\n{run.stde or ''}",
            is_failure=run.res.is_bad(),
            timed_out=run.res.name == "TIMEOUT",
        )
    if not shim.result.counts:
        _end_as(run, "ERROR")
    if run.res.is_bad():
        run.stde = (run.stde or "") + shim.result.note
    run.gpugate_properties = shim.result.properties


def _end_as(run: Any, result: str) -> None:
    has_run = run.duration is not None
    run.res = type(run.res)[result]
    if not has_run:
        run.returncode = 0
        run.complete()


def _gated(run_command: Any) -> Any:
    async def run_gated(runner: Any, *arguments: Any) -> None:
        run = runner.runobj
        with contextlib.closing(Shim(run.name, run.env, runner.cmd)) as shim:
            _shim.set(shim)
            try:
                await _attempts(run_command, runner, shim, *arguments)
            except asyncio.CancelledError:
                _end_as(run, "INTERRUPT")

    return run_gated


def _on_test_clock(complete_all: Any) -> Any:
    async def complete_in_time(futures: Any, timeout: float | None = None) -> None:
        shim = _shim.get(None)
        if timeout is None or shim is None:
            return await complete_all(futures, timeout)  # type: ignore[no-any-return]
        deadline = shim.clock() + timeout
        while (left := deadline - shim.clock()) > 0:
            with contextlib.suppress(asyncio.TimeoutError):
                return await complete_all(futures, max(left, _RECHECK_SECONDS))  # type: ignore[no-any-return]
        await complete_all(futures, 0)

    return complete_in_time


def _with_properties(log: Any) -> Any:
    """A test is a case of its project's suite, or has suites whose cases all get them."""

    def log_with_properties(junit: Any, harness: Any, run: Any) -> None:
        parents = [junit.root, *junit.suites.values()]
        sizes = dict(zip(parents, map(len, parents)))
        log(junit, harness, run)
        for parent in (junit.root, *junit.suites.values()):
            for added in parent[sizes.get(parent, 0) :]:
                for case in added.iter("testcase"):
                    _add_properties(case, getattr(run, "gpugate_properties", {}))

    return log_with_properties


def _add_properties(case: ElementTree.Element, properties: dict[str, str]) -> None:
    if properties and case.find("properties") is None:
        case.insert(0, ElementTree.Element("properties"))
    for holder in case.findall("properties")[:1]:
        for name, value in properties.items():
            ElementTree.SubElement(holder, "property", name=name, value=value)


def follow(mtest: Any) -> None:
    if not has_all("meson", mtest, "SingleTestRunner._run_cmd", "complete_all"):
        return
    mtest.SingleTestRunner._run_cmd = _gated(mtest.SingleTestRunner._run_cmd)
    mtest.complete_all = _on_test_clock(mtest.complete_all)
    with contextlib.suppress(AttributeError):
        mtest.JunitBuilder.log = _with_properties(mtest.JunitBuilder.log)
    mtest.SingleTestRunner.__init__ = _with_asan_defaults(mtest.SingleTestRunner.__init__)


def _with_asan_defaults(initialize: Any) -> Any:
    """meson gives a test its own ASAN_OPTIONS only if there are none. The shim adds gpugate's."""

    def initialize_without_option(runner: Any, test: Any, env: Any, *arguments: Any) -> None:
        if env.get("ASAN_OPTIONS") == _ADDED_ASAN_OPTION:
            del env["ASAN_OPTIONS"]
        initialize(runner, test, env, *arguments)

    return initialize_without_option
