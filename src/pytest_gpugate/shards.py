"""Deselects the tests of other shards. `gpugate split` says which those are.

Splitting works without the gate or a GPU, or shards on different machines could overlap.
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

from . import groups, pytest_private, relaunch
from .libgpugate import encode

_VARIABLES = tuple(f"GPUGATE_SHARD{end}" for end in ("", "_HISTORY", "_FOLDER", "_COLLECTS"))
_TAKEN = "GPUGATE_SHARD_TAKEN"
_OFFER = pytest.StashKey[dict[str, str]]()
_SPLIT_INPUT = "gpugate_shard"
_SPLIT_OUTPUT = "gpugate_share"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpugate")
    group.addoption("--gpugate-shard", metavar="I/N", help="run only the Ith of N even parts")
    group.addoption(
        "--gpugate-shard-history",
        metavar="FILE",
        help="the exported history that balances the parts",
    )


def _take_offer(config: pytest.Config) -> dict[str, str]:
    """Removes the shard's variables for the session, so that a test's own pytest is not split."""
    if _OFFER not in config.stash:
        offer = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
        config.stash[_OFFER] = offer
        config.add_cleanup(lambda: os.environ.update(offer))
    return config.stash[_OFFER]


def _junit_path(options: object) -> str:
    """Returns the report's path as the JUnit plugin resolves it, or "" for none."""
    wanted = getattr(options, "xmlpath", None)
    return os.path.abspath(os.path.expanduser(os.path.expandvars(wanted))) if wanted else ""


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Removes an old report, which would pass for this shard's if the shard crashed."""
    options = early_config.known_args_namespace
    is_shard = _take_offer(early_config) or getattr(options, "gpugate_shard", None)
    report = _junit_path(options)
    if is_shard and "PYTEST_XDIST_WORKER" not in os.environ:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.lstat(report).st_mode):
                os.unlink(report)


def _sign_receipt(config: pytest.Config, folder: Path, collects: bool) -> None:
    stem = f"{len(list(folder.glob('*.taken'))):04}-{os.getpid()}"
    (folder / f"{stem}.taken").write_bytes(os.fsencode(_junit_path(config.option)))
    if collects:
        config.option.xmlpath = str(folder / f"{stem}.xml")


def _unset_taken() -> None:
    os.environ.pop(_TAKEN, None)


def _read_split_input(config: pytest.Config) -> dict[str, Any] | None:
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
    _split(command, [])  # reports a bad value before the collection
    if "GPUGATE_SHARD_FOLDER" in offer:
        folder = Path(offer["GPUGATE_SHARD_FOLDER"])
        _sign_receipt(config, folder, "GPUGATE_SHARD_COLLECTS" in offer)
    if _TAKEN not in os.environ:
        os.environ[_TAKEN] = "1"
        config.add_cleanup(_unset_taken)
    # --dist is read as typed, because xdist clears it in a shard that happens to have no workers.
    mode = getattr(config.known_args_namespace, "dist", "no")
    return {"command": command, "mode": mode}


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """This hook runs first, to change the report's path before the JUnit plugin reads it."""
    worker = getattr(config, "workerinput", None)
    split_input = _read_split_input(config) if worker is None else worker.get(_SPLIT_INPUT)
    if split_input:
        config.pluginmanager.register(Shard(config, split_input), "gpugate-shard")


def _split(command: list[str], tests: Sequence[Sequence[str]]) -> dict[str, Any]:
    listing = json.dumps(tests).encode()
    try:
        result = subprocess.run(command, input=listing, capture_output=True, check=False)
    except OSError as error:
        raise pytest.UsageError(f"gpugate: cannot run {command[0]}: {error.strerror}") from None
    if result.returncode:
        raise pytest.UsageError(result.stderr.decode(errors="replace").strip())
    part: dict[str, Any] = json.loads(result.stdout)
    return part


def _describe(item: pytest.Item, mode: str) -> list[str]:
    names = (groups.GROUPINGS[key](item) for key in {mode, "loadgroup"} & set(groups.GROUPINGS))
    return [encode(text).decode() for text in (item.nodeid, *filter(None, names))]


class Shard:
    def __init__(self, config: pytest.Config, split_input: dict[str, Any]) -> None:
        self._config = config
        self._split_input = split_input
        self._part: dict[str, Any] = {}
        self._finished: set[str] = set()

    def pytest_sessionstart(self) -> None:
        pytest_private.collect_despite_last_failed(self._config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SPLIT_INPUT] = self._split_input

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Iterator[None]:
        """Splits after -k, -m and the suite's hooks, but before --lf, which differs by machine."""
        yield
        tests = [_describe(item, self._split_input["mode"]) for item in items]
        part = _split(self._split_input["command"], tests)
        own = set(part.pop("tests"))
        self._config.hook.pytest_deselected(items=[t for i, t in enumerate(items) if i not in own])
        items[:] = [item for index, item in enumerate(items) if index in own]
        # Tests share an id when a file is named twice.
        twins = len(items) - len({item.nodeid for item in items})
        self._part = {**part, "is_empty": bool(tests) and not own, "twins": twins}
        getattr(self._config, "workeroutput", {})[_SPLIT_OUTPUT] = self._part

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._part = self._part or getattr(node, "workeroutput", {}).get(_SPLIT_OUTPUT, {})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" or report.failed:
            self._finished.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._part:
            return
        unfinished = max(0, session.testscollected - self._part["twins"] - len(self._finished))
        for name, value in (("shard", self._part["label"]), ("unfinished", unfinished)):
            pytest_private.add_junit_suite_property(self._config, f"gpugate_{name}", str(value))
        # With more shards than tests, some have nothing to do. That is no failure.
        if self._part["is_empty"] and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._part:
            terminalreporter.write_line(f"gpugate: {self._part['line']}")
