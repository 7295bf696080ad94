"""Which modules coverage.py may measure. Those are not shared, as their import would go unseen."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from .modules import is_installed, package_of


class Measured(NamedTuple):
    """Errs towards measured: it goes by whole packages, and ignores what is omitted."""

    sources: tuple[str, ...]
    patterns: tuple[str, ...]

    @classmethod
    def by(cls, coverage: Any, sources: Sequence[str] = ()) -> Measured:
        """`sources` take the place of the configured ones, as on pytest-cov's command line."""
        config = coverage.config
        more = [*config.source_pkgs, *getattr(config, "source_dirs", ())]
        return cls((*(sources or config.source or ()), *more), tuple(config.run_include or ()))

    def has(self, name: str, location: str) -> bool:
        """`location` is that of the module's top-level package."""
        if self.sources:
            return any(_source_has(source, name, location) for source in self.sources)
        return not is_installed(location) or any(
            fnmatch.fnmatch(location, pattern) or f"/{package_of(name)}/" in pattern
            for pattern in self.patterns
        )


def _source_has(source: str, name: str, location: str) -> bool:
    if not os.path.isdir(source):
        return package_of(source) == package_of(name)
    folder = os.path.realpath(source) + os.sep
    package = os.path.realpath(location).removesuffix("__init__.py")
    # coverage.py leaves out a virtual environment that merely lies in the folder.
    inside = package.startswith(folder) and is_installed(package) == is_installed(folder)
    return inside or folder.startswith(package)
