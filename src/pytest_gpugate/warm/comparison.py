"""Tells whether an import here and now would have met what the parent's import met."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from . import effects, frameworks, modules
from .measured import Measured
from .shared import Imported, Shared

# pytest puts hooks of its own into these, which no library's import depends on.
_PATCHED_BY_PYTEST = ("sys", "warnings", "pdb", "threading")


class _Change(NamedTuple):
    what: str
    mention: str = ""  # a pattern, if the change matters only to a source that has it


def _source_has(imported: Imported, pattern: str) -> bool:
    with contextlib.suppress(OSError):
        if imported.file.endswith(".py"):
            return bool(re.search(pattern.encode(), Path(imported.file).read_bytes()))
    return False


class Comparison:
    """For the imports that are about to be given out together."""

    def __init__(self, shared: Shared, needed: list[Imported]) -> None:
        self._shared = shared
        self._environment = dict(os.environ)
        self._path = effects.path_during(needed)
        self._finders = [finder for finder in sys.meta_path if finder not in shared.finders]
        self._has_moved = os.getcwd() != shared.folder
        coverage = frameworks.running_coverage()
        self._measured = Measured.by(coverage) if coverage not in (None, shared.coverage) else None
        present = {name for each in needed for name in each.needs} & sys.modules.keys()
        self._changed = {name: what for name in present if (what := self._changed_in(name))}

    def difference(self, imported: Imported) -> str | None:
        name = imported.name
        if variable := self._shared.changed_variable(imported, self._environment):
            return f"{name} reads {variable}, which is set for it"
        for (probe, path), result in imported.observed.items():
            if probe(path) != result:
                return f"{modules.Place(path)} is changed before {name} is imported"
        if any(sys.modules.get(n, m) is not m for n, m in imported.modules.items()) or (
            name in sys.modules and not imported.modules
        ):
            return f"sys.modules already has another {name}"
        for package, location in imported.looked_up.items():
            if modules.locate(package, self._path) != location:
                return f"sys.path leads to another {package}"
        if difference := self.changed_need(imported):
            return difference
        if not imported.modules:
            return None
        if imported.is_local and (difference := self._local_difference(imported)):
            return difference
        if self._measured and self._measured.has(name, imported.location):
            return f"coverage measures {name}"
        if self._is_claimed(imported):
            return f"an import hook claims {name}"
        if any(map(effects.is_error, imported.warnings)):
            return f"a warning of {name} may be an error"
        return None

    def changed_need(self, imported: Imported) -> str | None:
        for name in sorted(imported.needs & self._changed.keys()):
            for change in self._changed[name]:
                if not change.mention or _source_has(imported, change.mention):
                    return f"{change.what} is changed before {imported.name} is imported"
        return None

    def _local_difference(self, imported: Imported) -> str | None:
        if self._has_moved:
            return f"{imported.name} is imported in another folder"
        for name in sorted(imported.needs & self._shared.contents.keys()):
            if name in sys.modules and (key := self._shared.contents[name].added()):
                return f"{name}.{key} is set before {imported.name} is imported"
        return None

    def _changed_in(self, name: str) -> list[_Change]:
        contents = self._shared.contents.get(name)
        if contents is None:
            return []
        if sys.modules[name] is not contents.module:
            return [_Change(f"sys.modules[{name!r}]")]
        if name in _PATCHED_BY_PYTEST:
            return []
        settings = self._shared.settings
        if name in settings and frameworks.settings().get(name) != settings[name]:
            return [_Change(f"a default of {name}")]
        if name in self._shared.local_contents:
            return [_Change(f"{name}.{key}") for key in contents.changed()]
        if name.startswith("_"):  # no suite's doing; hypothesis has its plugin count in one
            return []
        # Mere use changes an installed module, as when PyTorch starts CUDA or loads its compiler.
        return [
            _Change(f"{name}.{key}", rf"\b{re.escape(key)}\b|from {name} import \*")
            for key in contents.changed()
        ]

    def _is_claimed(self, imported: Imported) -> bool:
        """pytest's hook only improves the messages of asserts, which a library can do without."""
        if not imported.is_local and "." in imported.name:
            return False
        loader = getattr(imported.module, "__dict__", {}).get("__loader__")
        folder = os.path.dirname(modules.home(imported.file))
        for finder in self._finders:
            if not imported.is_local and type(finder).__name__ == "AssertionRewritingHook":
                continue
            find = getattr(finder, "find_spec", None)
            spec = find(imported.name, [folder] if "." in imported.name else None) if find else None
            if spec is not None and type(spec.loader) is not type(loader):
                return True
        return False
