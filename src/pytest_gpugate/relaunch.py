"""`pytest --gpugate`: the process replaces itself by `gpugate run -- <its own command line>`.

The gate has to be loaded before any GPU library, so it cannot be added to a running process.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpugate").addoption(
        "--gpugate",
        action="store_true",
        help="queue the tests' GPU allocations, as under `gpugate run`",
    )


def _needs_relaunch(options: object) -> bool:
    """`gpugate run` sets GPUGATE_RUN even where it finds no GPU, so this is true only once."""
    disabled = os.environ.get("GPUGATE_DISABLE", "") not in ("", "0")
    only_asking = getattr(options, "help", False) or getattr(options, "version", False)
    asked = getattr(options, "gpugate", False)
    return asked and not (disabled or only_asking or os.environ.get("GPUGATE_RUN"))


def _installed_programs() -> Iterator[Path]:
    """Yields where the program installed with this plugin may be, which need not be on PATH."""
    from importlib import metadata

    site = Path(__file__).parents[1]
    for distribution in metadata.distributions(name="gpugate", path=[str(site)]):
        yield from (site / file for file in distribution.files or () if file.name == "gpugate")
    yield site / "../../../bin/gpugate"  # from lib/gpugate/python


def find_program() -> str:
    for candidate in (*_installed_programs(), "gpugate"):
        if program := shutil.which(str(candidate)):
            return program
    raise pytest.UsageError("gpugate: --gpugate finds no `gpugate` program; put it on PATH")


def _pytest_is_main() -> bool:
    module = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "")
    return module == "pytest.__main__" or Path(sys.argv[0]).name in ("pytest", "py.test")


def _pytest_is_the_program(config: pytest.Config) -> bool:
    """Only pytest itself is relaunched: another program would repeat its work before main()."""
    return _pytest_is_main() and list(config.invocation_params.args) == sys.argv[1:]


def command_line() -> list[str]:
    """Reads the command line from /proc, because sys.argv lacks the interpreter's own options."""
    arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
    return [sys.executable, *map(os.fsdecode, arguments)]


def was_started_plainly() -> bool:
    """True of `pytest ...` and `python -m pytest ...`, with no option for the interpreter."""
    plain = (sys.argv, ["-m", "pytest", *sys.argv[1:]])
    return _pytest_is_main() and command_line()[1:] in plain


def _relaunch() -> None:
    program = find_program()
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        os.execv(program, [program, "run", "--", *command_line()])
    except OSError as error:
        raise pytest.UsageError(f"gpugate: cannot run {program}: {error.strerror}") from None


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    """This wrapper is the outermost, so that no conftest has run and no stream is captured yet."""
    if _needs_relaunch(early_config.known_args_namespace) and _pytest_is_the_program(early_config):
        _relaunch()
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if _needs_relaunch(config.option):
        raise pytest.UsageError(
            "gpugate: --gpugate cannot start this process again, since another program called "
            "pytest or a conftest loaded the plugin; put `gpugate run --` before the command, or "
            "set GPUGATE_DISABLE=1 to run ungated"
        )
