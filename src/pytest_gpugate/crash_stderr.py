"""Keeps a running test's stderr in a named file, where the controller finds it after a crash."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator

import pytest

from . import pytest_private

_STDERR = 2
_CHUNK_BYTES = 1 << 16


class _Redirect:
    """Sends descriptor 2 to the file during a test, and copies the file to stderr afterwards.

    This serves --capture=sys, under which pytest does not capture the descriptor.
    """

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)

    def _pass_on(self) -> None:
        offset = 0
        with contextlib.suppress(OSError):
            while chunk := os.pread(self._fd, _CHUNK_BYTES, offset):
                offset += os.write(_STDERR, chunk)
        os.ftruncate(self._fd, 0)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, None, None]:
        real = os.dup(_STDERR)
        os.dup2(self._fd, _STDERR)
        yield
        os.dup2(real, _STDERR)
        os.close(real)
        self._pass_on()

    def pytest_unconfigure(self) -> None:
        """Copies the file once more, because a fixture's child may write after the last test."""
        self._pass_on()


def keep_in(config: pytest.Config, path: str) -> None:
    if config.getoption("capture", None) == "sys":
        config.pluginmanager.register(_Redirect(path), "gpugate-stderr")
    else:
        pytest_private.capture_stderr_in(config, path)
