"""Retries a test in a new pytest, for a session or a group that has to keep its own process.

The new pytest has the session's arguments, and is a part of the test's task. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

_TEST = "GPUGATE_RETRY_TEST"
_FOLDER = "GPUGATE_RETRY_FOLDER"
_OUTPUT_SHOWN_CHARACTERS = 4000
_MAIN = "import sys; sys.path[:] = {!r}; import pytest; sys.exit(pytest.main())"
# Options by which the new pytest would start workers, or overwrite the files of the session.
_OVERRIDDEN = {
    **{"numprocesses": 0, "dist": "no", "tx": [], "usepdb": False, "log_file": os.devnull},
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log")),
    **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave")),
}


class Starter:
    """Keeps the environment and the path from before any conftest or test has changed them."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._main = _MAIN.format(sys.path)

    def run(self, item: pytest.Item) -> tuple[list[pytest.TestReport], str]:
        """Returns the test's reports, if it came to its end, and the end of pytest's output."""
        config = item.config
        with tempfile.TemporaryDirectory(prefix="gpugate-retry-") as folder:
            environment = {**self._environment, _TEST: item.nodeid, _FOLDER: folder}
            if hasattr(config.option, "no_cov"):  # pytest-cov would erase the session's data
                environment["PYTEST_ADDOPTS"] = f"{environment.get('PYTEST_ADDOPTS', '')} --no-cov"
            ended = subprocess.run(
                [sys.executable, "-c", self._main, *config.invocation_params.args],
                cwd=config.invocation_params.dir,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            path = Path(folder, "reports")
            reports = pickle.loads(path.read_bytes()) if path.exists() else []
        read = config.hook.pytest_report_from_serializable
        return (
            [read(config=config, data=data | {"nodeid": item.nodeid}) for data in reports],
            ended.stdout.decode(errors="replace")[-_OUTPUT_SHOWN_CHARACTERS:],
        )


class _Retry:
    """The plugin of the new pytest."""

    def __init__(self, config: pytest.Config, test: str, folder: Path) -> None:
        self._config = config
        self._test = test
        self._folder = folder
        self._reports: list[Any] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Under --dist loadgroup, a worker has added "@group" to the name."""
        names = (self._test, self._test.rpartition("@")[0])
        items[:] = [item for item in items if item.nodeid in names][:1]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        write = self._config.hook.pytest_report_to_serializable
        self._reports.append(write(config=self._config, report=report))

    def pytest_runtest_logfinish(self) -> None:
        (self._folder / "reports").write_bytes(pickle.dumps(self._reports))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Any:
    """The variables are removed, so that a pytest inside the test runs whole."""
    if test := os.environ.pop(_TEST, None):
        folder = Path(os.environ.pop(_FOLDER))
        vars(config.option).update(_OVERRIDDEN, basetemp=str(folder / "temporary"))
        config.pluginmanager.register(_Retry(config, test, folder), "gpugate-retry")
    yield
