"""Deselects the tests of other shards. `gpugate split` says which those are.

It needs neither the gate nor a GPU: shards that ran everything on some machines would overlap.
src/shard/shard.h describes the variables and the receipt.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from . import internals, relaunch, units
from .library import encode

_VARIABLES = tuple(f"GPUGATE_SHARD{end}" for end in ("", "_HISTORY", "_FOLDER", "_COLLECTS"))
_TAKEN = "GPUGATE_SHARD_TAKEN"
_OFFER = pytest.StashKey[dict[str, str]]()
_ORDERS = "gpugate_shard"
_SHARE = "gpugate_share"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpugate")
    group.addoption("--gpugate-shard", metavar="I/N", help="run only the Ith of N even parts")
    group.addoption(
        "--gpugate-shard-history",
        metavar="FILE",
        help="the exported history that balances the parts",
    )


def _take_offer(config: pytest.Config) -> dict[str, str]:
    """Out of the environment for the session's length, so that a test's own pytest is not split."""
    if _OFFER not in config.stash:
        offer = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
        config.stash[_OFFER] = offer
        config.add_cleanup(lambda: os.environ.update(offer))
    return config.stash[_OFFER]


def _junit_path(options: object) -> str:
    """As the JUnit plugin resolves it, or "" for none."""
    wanted = getattr(options, "xmlpath", None)
    return os.path.abspath(os.path.expanduser(os.path.expandvars(wanted))) if wanted else ""


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A shard that crashes writes no report, and an earlier run's must not pass for its own."""
    options = early_config.known_args_namespace
    is_shard = _take_offer(early_config) or getattr(options, "gpugate_shard", None)
    report = _junit_path(options)
    if is_shard and "PYTEST_XDIST_WORKER" not in os.environ:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.lstat(report).st_mode):
                os.unlink(report)


def _sign(config: pytest.Config, folder: Path, collects: bool) -> None:
    stem = f"{len(list(folder.glob('*.taken'))):04}-{os.getpid()}"
    (folder / f"{stem}.taken").write_bytes(os.fsencode(_junit_path(config.option)))
    if collects:
        config.option.xmlpath = str(folder / f"{stem}.xml")


def _end_taking() -> None:
    os.environ.pop(_TAKEN, None)


def _read_orders(config: pytest.Config) -> dict[str, Any] | None:
    offer = _take_offer(config)
    shard, history = config.option.gpugate_shard, config.option.gpugate_shard_history
    typed = any(str(word).startswith("--gpugate-shard") for word in config.invocation_params.args)
    if _TAKEN in os.environ and not typed:  # inherited from PYTEST_ADDOPTS or an ini file
        shard = history = None
    if shard and offer:
        raise pytest.UsageError("gpugate: this is a shard of `gpugate run` already")
    if offer:
        shard, history = offer.get("GPUGATE_SHARD"), offer.get("GPUGATE_SHARD_HISTORY")
    if not shard and not history:
        return None
    command = [os.environ.get("GPUGATE_PROGRAM") or relaunch.find_program(), "split"]
    command += [f"--shard={shard}"] if shard else []
    command += [f"--shard-history={os.path.abspath(history)}"] if history else []
    _split(command, [])  # a bad value should not have to wait for the collection
    if "GPUGATE_SHARD_FOLDER" in offer:
        _sign(config, Path(offer["GPUGATE_SHARD_FOLDER"]), "GPUGATE_SHARD_COLLECTS" in offer)
    if _TAKEN not in os.environ:
        os.environ[_TAKEN] = "1"
        config.add_cleanup(_end_taking)
    # As it was given: xdist drops it where there are no workers, which may hold for one shard only.
    mode = getattr(config.known_args_namespace, "dist", "no")
    return {"command": command, "mode": mode}


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Before the JUnit plugin looks at its path."""
    worker = getattr(config, "workerinput", None)
    orders = _read_orders(config) if worker is None else worker.get(_ORDERS)
    if orders:
        config.pluginmanager.register(Shard(config, orders), "gpugate-shard")


def _split(command: list[str], tests: Sequence[Sequence[str]]) -> dict[str, Any]:
    listing = json.dumps(tests).encode()
    try:
        result = subprocess.run(command, input=listing, capture_output=True, check=False)
    except OSError as error:
        raise pytest.UsageError(f"gpugate: cannot run {command[0]}: {error.strerror}") from None
    if result.returncode:
        raise pytest.UsageError(result.stderr.decode(errors="replace").strip())
    share: dict[str, Any] = json.loads(result.stdout)
    return share


def _describe(item: pytest.Item, mode: str) -> list[str]:
    groups = (units.GROUPINGS[key](item) for key in {mode, "loadgroup"} & set(units.GROUPINGS))
    return [encode(text).decode() for text in (item.nodeid, *filter(None, groups))]


def _twins(items: Sequence[pytest.Item]) -> int:
    """How many tests have another's id, as when a file is named twice."""
    return len(items) - len({item.nodeid for item in items})


class Shard:
    def __init__(self, config: pytest.Config, orders: dict[str, Any]) -> None:
        self._config = config
        self._orders = orders
        self._share: dict[str, Any] = {}
        self._finished: set[str] = set()

    def pytest_sessionstart(self) -> None:
        internals.collect_despite_last_failed(self._config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_ORDERS] = self._orders

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Iterator[None]:
        """After -k, -m and the suite's own hooks; before --lf, whose cache differs by machine."""
        yield
        tests = [_describe(item, self._orders["mode"]) for item in items]
        share = _split(self._orders["command"], tests)
        own = set(share.pop("tests"))
        self._config.hook.pytest_deselected(items=[t for i, t in enumerate(items) if i not in own])
        items[:] = [item for index, item in enumerate(items) if index in own]
        self._share = {**share, "is_empty": bool(tests) and not own, "twins": _twins(items)}
        getattr(self._config, "workeroutput", {})[_SHARE] = self._share

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._share = self._share or getattr(node, "workeroutput", {}).get(_SHARE, {})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" or report.failed:
            self._finished.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._share:
            return
        unfinished = max(0, session.testscollected - self._share["twins"] - len(self._finished))
        for name, value in (("shard", self._share["label"]), ("unfinished", unfinished)):
            internals.add_junit_suite_property(self._config, f"gpugate_{name}", str(value))
        # With more shards than tests, some have nothing to do. That is no failure.
        if self._share["is_empty"] and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._share:
            terminalreporter.write_line(f"gpugate: {self._share['line']}")
