"""`gpugate run --replay`: the tests that shared a process share a new one, in the same order."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from .libgpugate import encode
from .summary import Summary

_NAME_KEPT_BYTES = 1000  # a run's record has only the start of a long name, and then a hash


def _key(name: str) -> bytes:
    return encode(name)[:_NAME_KEPT_BYTES]


class Replay:
    def __init__(self, path: str, summary: Summary) -> None:
        with open(path, encoding="utf-8") as file:
            self._workers: list[list[str]] = json.load(file)
        self._summary = summary

    @classmethod
    def if_asked(cls, summary: Summary) -> Replay | None:
        path = os.environ.get("GPUGATE_REPLAY")
        return cls(path, summary) if path else None

    def _split(self, items: Sequence[pytest.Item]) -> tuple[list[list[int]], list[int]]:
        """Returns the indices of each process's tests, and of those that the run did not have."""
        unplaced: dict[bytes, collections.deque[int]] = collections.defaultdict(collections.deque)
        for index, item in enumerate(items):
            unplaced[_key(item.nodeid)].append(index)
        found = [
            [indices.popleft() for name in names if (indices := unplaced[_key(name)])]
            for names in self._workers
        ]
        rest = sorted(index for indices in unplaced.values() for index in indices)
        if rest:
            self._summary.findings.add(
                f"{len(rest)} of the {len(items)} tests were not in the replayed run, and came last"
            )
        return [sequence for sequence in found if sequence], rest

    def groups(self, items: Sequence[pytest.Item]) -> list[list[int]]:
        """Each group is for a new worker."""
        sequences, rest = self._split(items)
        if rest and not sequences:
            raise pytest.UsageError("gpugate: --replay: that run had none of these tests")
        return [*sequences, rest] if rest else sequences

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        """This wrapper is the outermost, so that it overrules any plugin that orders tests."""
        yield
        if config.pluginmanager.has_plugin("gpugate-worker"):
            return
        if len(self._split(items)[0]) > 1:
            raise pytest.UsageError("gpugate: --replay: that run had several workers; give -n")
        items[:] = [items[index] for group in self.groups(items) for index in group]
