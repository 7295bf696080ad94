"""Splits a collection into the groups that the user's --dist mode keeps on one worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import pytest


def _marked_group(item: pytest.Item) -> str | None:
    marks = item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return "_".join(sorted(names)) or None


def _scope(item: pytest.Item) -> str:
    """The test's class or module. A folder's name and a parameter may both have any character."""
    path, _, name = item.nodeid.partition("::")
    return f"{path}::{name.partition('[')[0].rpartition('::')[0]}"


GROUPINGS: dict[str, Callable[[pytest.Item], str | None]] = {
    "load": lambda item: None,
    "worksteal": lambda item: None,
    "loadfile": lambda item: item.nodeid.split("::", 1)[0],
    "loadscope": _scope,
    "loadgroup": _marked_group,
}


def split(items: Sequence[pytest.Item], mode: str) -> list[list[int]]:
    """Returns the indices of each group's tests. Every worker arrives at the same list."""
    groups: dict[int | str, list[int]] = {}
    for index, item in enumerate(items):
        name = GROUPINGS[mode](item)
        groups.setdefault(index if name is None else name, []).append(index)
    return list(groups.values())
